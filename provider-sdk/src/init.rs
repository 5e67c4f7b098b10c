//! Starting to trace.

use crate::link::{self, Settings, listener};
use crate::states::{IN_PROCESS, SYSTEM};
use fxtrace_ipc::runtime_dir::RuntimeDir;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Makes this process traceable, with the default [`Options`].
///
/// It never fails, and does nothing when repeated. It starts no thread and keeps no descriptor. If a
/// manager is running, `init` waits briefly to learn what it records, so that the very next event is
/// not missed. Call it before the program adds a seccomp filter.
pub fn init() {
    Options::new().init();
}

/// Where a process's events go, besides any in-process manager from `fxtrace-manager`.
#[derive(Debug, Default)]
pub enum Backend {
    /// The manager that `trace` uses, whenever there is one.
    #[default]
    System,
    /// A manager at the other end of this connected `SOCK_SEQPACKET` socket, for a process that cannot
    /// reach the runtime folder. Tracing ends with the connection, and forked children are not traced.
    Connection(OwnedFd),
    /// Nowhere else.
    InProcessOnly,
}

/// Settings for [`init`].
///
/// ```
/// fxtrace::Options::new().name("indexer").buffer_size(8 << 20).init();
/// ```
#[derive(Debug, Default)]
#[must_use = "options do nothing until `init` is called"]
pub struct Options {
    name: Option<String>,
    buffer_bytes: u64,
    backend: Backend,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The provider's name, in traces and in `provider/category` patterns. By default the program's.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// How many bytes of events may await the manager before writers wait or drop: 256 KiB to 256 MiB,
    /// and 32 MiB by default. A recording's `--provider-buffer-size` overrides it.
    pub fn buffer_size(self, bytes: u64) -> Self {
        Self { buffer_bytes: bytes, ..self }
    }

    /// Which manager to use.
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Does what [`init`] does. Only the first call in a process counts.
    pub fn init(self) {
        static STARTED: AtomicBool = AtomicBool::new(false);
        if cfg!(feature = "disabled") || STARTED.swap(true, Relaxed) {
            return;
        }
        #[cfg(feature = "heap")]
        crate::heap::find_preloaded_library();
        let folders = match self.backend {
            Backend::System => {
                RuntimeDir::candidates(RuntimeDir::named_by_environment().as_deref())
            }
            Backend::Connection(_) | Backend::InProcessOnly => Vec::new(),
        };
        let settings =
            SETTINGS.get_or_init(|| Settings::new(self.name, self.buffer_bytes, folders));
        match self.backend {
            Backend::System => link::join(settings),
            Backend::Connection(socket) => link::join_on(SYSTEM, settings, socket),
            Backend::InProcessOnly => {}
        }
        listener::start_if_wanted();
        #[cfg(feature = "tracing")]
        crate::os::fork::at_exit(crate::layer_presence::report_at_exit);
    }
}

/// Makes this process a provider of a second manager, at the other end of this connected
/// `SOCK_SEQPACKET` socket. `fxtrace_manager::in_process` calls it once, for the manager that it runs.
pub fn attach_in_process(socket: OwnedFd) {
    static DEFAULTS: OnceLock<Settings> = OnceLock::new();
    let defaults = || DEFAULTS.get_or_init(|| Settings::new(None, 0, Vec::new()));
    link::join_on(IN_PROCESS, SETTINGS.get().unwrap_or_else(defaults), socket);
    listener::start();
}
