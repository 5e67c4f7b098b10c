//! Why profiling could not start.

use fxtrace_format::stacks::Kind;
use std::io;

/// Why profiling could not start. Each message names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(
        "perf events are denied because kernel.perf_event_paranoid is {0}; \
         allow them with `sudo sysctl kernel.perf_event_paranoid=2`"
    )]
    Paranoid(i64),
    #[error(
        "perf events are denied because kernel.perf_event_paranoid is {0}; \
         for --all, run as root or set `sudo sysctl kernel.perf_event_paranoid=0`"
    )]
    ParanoidForAll(i64),
    #[error(
        "perf events are denied by a seccomp filter, as in most containers; allow perf_event_open \
         (Docker: --cap-add PERFMON), or profile from the host with --pid"
    )]
    Seccomp,
    #[error(
        "perf events are denied by a security policy such as SELinux or AppArmor ({0}); \
         allow perf_event_open in that policy"
    )]
    Policy(io::Error),
    #[error("this kernel has no perf events; use one built with CONFIG_PERF_EVENTS")]
    NoPerfEvents,
    #[error(
        "there is no locked memory left for perf's rings; raise `ulimit -l` or \
         kernel.perf_event_mlock_kb, or stop another profiler"
    )]
    LockedMemory,
    #[error(
        "--all needs privilege; run as root or with CAP_PERFMON, \
         or set `sudo sysctl kernel.perf_event_paranoid=0`"
    )]
    AllNeedsPrivilege,
    #[error(
        "process {0} may not be profiled: it is another user's, or not dumpable; \
         run as that user, as root or with CAP_PERFMON"
    )]
    ProcessDenied(u32),
    #[error("there is no process {0}")]
    NoSuchProcess(u32),
    #[error(
        "this machine has no counter that samples {0}: {1}; virtual machines often have no \
         hardware counters, so use cpu-clock or page-faults"
    )]
    NoSuchCounter(Kind, io::Error),
    #[error("the kernel refused to sample {0}: {1}")]
    CounterRefused(Kind, io::Error),
    #[error(
        "the rate must be from 1 to {limit} Hz, not {hz}; \
         kernel.perf_event_max_sample_rate sets the limit"
    )]
    BadRate { hz: u32, limit: i64 },
    #[error("the profiler could not {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    /// Whether profiling is refused here, as opposed to having been asked for wrongly.
    pub fn is_denial(&self) -> bool {
        use Error::*;
        matches!(
            self,
            Paranoid(_)
                | ParanoidForAll(_)
                | Seccomp
                | Policy(_)
                | NoPerfEvents
                | LockedMemory
                | ProcessDenied(_)
        )
    }

    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }
}
