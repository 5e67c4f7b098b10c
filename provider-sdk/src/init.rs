//! Starting to trace.

use crate::backend::{BACKENDS, IN_PROCESS, SYSTEM};
use crate::link::{self, Introduction};
use crate::{fork, os, registry};
use fxtrace_ipc::control::{MAX_NAME_BYTES, TOKEN_VARIABLE};
use fxtrace_ipc::runtime_dir::RuntimeDir;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// How long a program that `trace record` launched waits to be told its categories.
const LAUNCHED_HANDSHAKE: Duration = Duration::from_secs(5);
/// How long any other program waits for a manager that seems to be there.
const BRIEF_HANDSHAKE: Duration = Duration::from_millis(50);
const MAX_TOKEN_BYTES: usize = 4096;

static SETTINGS: OnceLock<Settings> = OnceLock::new();

struct Settings {
    introduction: Introduction,
    /// The folder that the environment named, if the system backend is to be looked for at all.
    search: Option<Option<PathBuf>>,
}

/// Makes this process traceable, with the default [`Options`].
///
/// It never fails, and does nothing when repeated. It starts one thread, with all signals blocked,
/// that waits for a manager. If one is running, `init` waits briefly to learn what it records, so that
/// the very next event is not missed.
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
        let search = matches!(self.backend, Backend::System).then(RuntimeDir::named_by_environment);
        let introduction = introduce(self.name, self.buffer_bytes);
        let settings = SETTINGS.get_or_init(|| Settings { introduction, search });
        prepare_process();
        fork::cancel_reconnection();
        BACKENDS[SYSTEM].mark_unready();
        match self.backend {
            Backend::System => BACKENDS[SYSTEM].wait_until_ready(settings.start_search()),
            Backend::Connection(socket) => {
                link::start_on(SYSTEM, socket, settings.introduction.clone());
                BACKENDS[SYSTEM].wait_until_ready(BRIEF_HANDSHAKE);
            }
            Backend::InProcessOnly => {}
        }
    }
}

impl Settings {
    /// Starts the link thread, and returns how long it is worth waiting for.
    fn start_search(&'static self) -> Duration {
        let Some(named) = &self.search else { return Duration::ZERO };
        let has_socket = |dir: &RuntimeDir| dir.provider_socket().exists();
        let may_have_manager = RuntimeDir::candidates(named.as_deref()).iter().any(has_socket);
        if !link::start_search(named.as_deref(), &self.introduction) || !may_have_manager {
            Duration::ZERO
        } else if self.introduction.tokens.is_empty() {
            BRIEF_HANDSHAKE
        } else {
            LAUNCHED_HANDSHAKE
        }
    }
}

fn prepare_process() {
    os::library::keep_loaded();
    fork::install_handlers();
    crate::source::allow_threads();
}

fn introduce(name: Option<String>, buffer_bytes: u64) -> Introduction {
    let program = || {
        let path = std::env::args_os().next().unwrap_or_default();
        Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned()
    };
    let mut name = name.unwrap_or_else(program);
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
    let variable = |name| {
        fxtrace_ipc::process::trusted_variable(name).and_then(|text| text.into_string().ok())
    };
    Introduction {
        name,
        buffer_bytes,
        tokens: variable(TOKEN_VARIABLE)
            .filter(|it| it.len() <= MAX_TOKEN_BYTES)
            .unwrap_or_default(),
        may_use_tsc: variable("FXTRACE_CLOCK").is_none_or(|clock| clock != "clock_gettime"),
    }
}

/// Connects the second backend to the in-process manager at the other end of `socket`.
pub fn attach_in_process(socket: OwnedFd) {
    let known = SETTINGS.get().map(|settings| settings.introduction.clone());
    prepare_process();
    link::start_on(IN_PROCESS, socket, known.unwrap_or_else(|| introduce(None, 0)));
}

/// In a forked child: starts a link of its own, if its parent looked for the system's manager.
pub(crate) fn reconnect() {
    let patience = SETTINGS.get().map_or(Duration::ZERO, Settings::start_search);
    BACKENDS[SYSTEM].wait_until_ready(patience);
    BACKENDS[SYSTEM].mark_ready();
    registry::with_table(registry::Table::update_states);
}

/// In a forked child: holds an event until [`reconnect`] has learnt whether it is wanted.
pub(crate) fn wait_for_reconnection() {
    BACKENDS[SYSTEM].wait_until_ready(LAUNCHED_HANDSHAKE);
}
