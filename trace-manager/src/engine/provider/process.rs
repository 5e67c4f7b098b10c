//! What the kernel says of a provider's process.

use crate::os;
use fxtrace_ipc::{THREAD_NAME, procfs};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// The status of a Rust program whose main thread panicked.
const PANIC_STATUS: i32 = 101;

#[derive(Clone)]
pub(crate) struct Process {
    /// 0 if the process is outside the manager's pid namespace.
    pub pid: u32,
    pub pidfd: Option<Arc<OwnedFd>>,
}

/// Which of a process's threads have added a seccomp filter since `init`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct NewFilters {
    pub on_program: bool,
    pub on_sdk_thread: bool,
}

impl Process {
    pub fn open(pid: u32) -> Self {
        let pidfd = Pid::from_raw(pid.cast_signed())
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        Self { pid, pidfd: pidfd.map(Arc::new) }
    }

    pub fn has_exited(&self) -> bool {
        self.pidfd.as_ref().is_some_and(|pidfd| os::is_readable(pidfd, Duration::ZERO))
    }

    /// Whether a process that has exited crashed, if the kernel still says how it ended.
    pub fn has_crashed(&self) -> Option<bool> {
        let pidfd = self.pidfd.as_ref()?.as_fd();
        let status = procfs::zombie_status(self.pid).or_else(|| os::reaped_status(pidfd))?;
        // The signals that ask a service to stop are the ones that systemd calls clean too.
        let clean_signals = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE];
        Some(
            status
                .signal()
                .map_or(status.code() == Some(PANIC_STATUS), |it| !clean_signals.contains(&it)),
        )
    }

    /// Looks at the first `most_threads` threads. The process had `known` filters at `init`.
    pub fn new_filters(&self, known: u32, most_threads: usize) -> NewFilters {
        let mut found = NewFilters::default();
        let has_more =
            |tid: &u32| procfs::status_number(*tid, "Seccomp_filters").is_some_and(|it| it > known);
        for tid in procfs::threads(self.pid).into_iter().take(most_threads).filter(has_more) {
            found.on_program = true;
            found.on_sdk_thread |=
                procfs::thread_name(self.pid, tid).is_some_and(|it| it == THREAD_NAME.to_bytes());
        }
        found
    }

    /// Whether the process can reach neither the manager's abstract socket nor the one at `path`.
    pub fn is_cut_off_from(&self, path: &Path) -> bool {
        let identity = |path: String| fs::metadata(path).map(|file| (file.dev(), file.ino()));
        let (pid, path) = (self.pid, path.display());
        let (theirs, ours) =
            (identity(format!("/proc/{pid}/ns/net")), identity("/proc/self/ns/net".to_owned()));
        theirs.is_ok_and(|theirs| ours.is_ok_and(|ours| theirs != ours))
            && (identity(format!("/proc/{pid}/root{path}")).ok() != identity(path.to_string()).ok()
                || self.user() != Some(rustix::process::geteuid().as_raw()))
    }

    /// The effective user.
    pub fn user(&self) -> Option<u32> {
        procfs::status(self.pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
    }
}
