//! Finds out what perf events may do here, by trying.

use super::attributes::idle_event;
use super::sys;
use crate::error::Error;
use fxtrace_ipc::procfs;
use perf_event_open_sys::bindings::PERF_FORMAT_LOST;
use std::{fmt, io};

/// What this process may profile. It displays as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Whether time in the kernel is sampled.
    pub kernel_stacks: bool,
    /// Whether every process may be profiled at once.
    pub whole_machine: bool,
    /// Whether events give build ids and a total of their lost records, as from Linux 6.0 on.
    pub(super) recent_kernel: bool,
}

/// Whether perf events work here, and if not, the cause and the cure.
pub fn diagnose() -> Result<Access, Error> {
    sys::open_event(idle_event(), 0, -1).map_err(|error| {
        let seccomp_mode = procfs::status_number(std::process::id(), "Seccomp");
        let paranoia = procfs::kernel_setting("perf_event_paranoid");
        explain_refusal(error, paranoia, seccomp_mode.is_some_and(|mode| mode > 0))
    })?;
    let (mut with_kernel, mut with_totals) = (idle_event(), idle_event());
    with_kernel.set_exclude_kernel(0);
    with_totals.read_format = PERF_FORMAT_LOST.into();
    let cpus = procfs::online_cpus().map_err(Error::system("list the CPUs"))?;
    Ok(Access {
        kernel_stacks: sys::open_event(with_kernel, 0, -1).is_ok(),
        whole_machine: sys::open_event(idle_event(), -1, cpus[0].into()).is_ok(),
        recent_kernel: sys::open_event(with_totals, 0, -1).is_ok(),
    })
}

fn explain_refusal(error: io::Error, paranoia: Option<i64>, is_filtered: bool) -> Error {
    match (error.raw_os_error(), paranoia) {
        (Some(libc::EACCES), Some(level @ 3..)) => Error::Paranoid(level),
        (Some(libc::ENOSYS), None) => Error::NoPerfEvents,
        (Some(libc::EPERM | libc::EACCES | libc::ENOSYS), _) if is_filtered => Error::Seccomp,
        (Some(libc::EPERM | libc::EACCES), _) => Error::Policy(error),
        _ => Error::system("open a perf event")(error),
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match (self.kernel_stacks, self.whole_machine) {
            (true, true) => "perf events work, with kernel stacks and --all",
            (true, false) => {
                "perf events work, with kernel stacks; \
                 --all needs root, CAP_PERFMON or kernel.perf_event_paranoid=0"
            }
            (false, _) => {
                "perf events work for your own programs' user code; time in system calls needs \
                 root, CAP_PERFMON or kernel.perf_event_paranoid=1, and --all needs 0"
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_its_cause_and_its_cure() {
        for (errno, paranoia, is_filtered, cure) in [
            (libc::EACCES, Some(4), true, "sysctl kernel.perf_event_paranoid=2"),
            (libc::EPERM, Some(3), true, "--cap-add PERFMON"),
            (libc::EACCES, Some(2), false, "SELinux"),
            (libc::ENOSYS, None, true, "CONFIG_PERF_EVENTS"),
        ] {
            let error = explain_refusal(io::Error::from_raw_os_error(errno), paranoia, is_filtered);
            assert!(error.is_denial() && error.to_string().contains(cure), "{error}");
        }
    }
}
