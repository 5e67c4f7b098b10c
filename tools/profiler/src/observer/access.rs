//! Says why a process may not be observed, and what would allow it.

use crate::source::{Body, Event};
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use std::os::unix::fs::MetadataExt;

/// What decides whether one process may read another's registers and memory.
#[derive(Default)]
struct Circumstances {
    is_foreign: bool,
    is_descendant: bool,
    yama_scope: i64,
    /// Whether this process has a seccomp filter.
    is_filtered: bool,
}

/// The cause and the cure, once the kernel has refused us the process `pid`.
pub fn explain_denial(pid: u32) -> &'static str {
    let own_pid = std::process::id();
    // The files of a process that is not dumpable belong to root.
    let owner = std::fs::metadata(format!("/proc/{pid}/stat")).map(|file| file.uid());
    explain(&Circumstances {
        is_foreign: owner.is_ok_and(|owner| owner != rustix::process::geteuid().as_raw()),
        is_descendant: procfs::lineage(pid).any(|ancestor| ancestor == own_pid),
        yama_scope: procfs::kernel_setting("yama/ptrace_scope").unwrap_or(0),
        is_filtered: procfs::status_number(own_pid, "Seccomp").is_some_and(|mode| mode > 0),
    })
}

fn explain(circumstances: &Circumstances) -> &'static str {
    match circumstances {
        Circumstances { yama_scope: 3.., .. } => {
            "Yama lets nobody read a thread's stack (kernel.yama.ptrace_scope is 3); \
             set it to 1 in /etc/sysctl.d, and reboot"
        }
        Circumstances { is_foreign: true, .. } => {
            "the process is another user's, setuid or not dumpable; \
             run as root (Docker: --cap-add SYS_PTRACE)"
        }
        Circumstances { yama_scope: 2, .. } => {
            "Yama lets only root read a thread's stack (kernel.yama.ptrace_scope is 2); \
             run as root, or set `sudo sysctl kernel.yama.ptrace_scope=1`"
        }
        Circumstances { yama_scope: 1, is_descendant: false, .. } => {
            "Yama lets a user read the stacks of launched programs only (kernel.yama.ptrace_scope is 1); \
             launch the program with `trace record -- COMMAND`, run as root, \
             or set `sudo sysctl kernel.yama.ptrace_scope=0`"
        }
        Circumstances { is_filtered: true, .. } => {
            "a seccomp filter denies ptrace; allow it (Docker: --cap-add SYS_PTRACE), \
             or profile from the host with --pid"
        }
        _ => {
            "a security policy such as SELinux or AppArmor denies ptrace, or the process has \
             capabilities that this one lacks; allow ptrace in that policy, or run as root"
        }
    }
}

/// Says that the profile lacks `what` of the process `pid`, such as `the waiting stacks`.
pub fn missing(what: &str, pid: u32, cause: &str) -> Event {
    let what = format!("{what} of {} (pid {pid})", procfs::name(pid).unwrap_or_default());
    let body = Body::Missing(Box::new(Missing { pid: pid.into(), ..Missing::new(what, cause) }));
    Event { time_ns: trace_time_ns(), pid, tid: pid, cpu: 0, body }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_obstacle_is_named_with_its_cure() {
        for (is_foreign, is_descendant, yama_scope, is_filtered, cure) in [
            (false, false, 1, true, "ptrace_scope=0"),
            (false, true, 1, true, "seccomp"),
            (false, true, 2, false, "ptrace_scope=1"),
            (true, true, 3, false, "reboot"),
            (true, false, 1, false, "another user's"),
            (false, true, 0, false, "SELinux"),
        ] {
            let text =
                explain(&Circumstances { is_foreign, is_descendant, yama_scope, is_filtered });
            assert!(text.contains(cure), "{text}");
        }
    }
}
