//! Finds, or starts, a new manager after one has died.

use crate::error::Error;
use crate::manager;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_manager::Connected;
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// A manager that keeps dying is replaced at most this often.
const SPACING: Duration = Duration::from_secs(1);
/// How long a service manager gets to restart the system's manager, before we start our own.
const SYSTEM_RESTART: Duration = Duration::from_secs(5);
const SYSTEM_RETRY: Duration = Duration::from_millis(50);

/// The work is done on a thread that is older than the profiler. The profiler follows whatever the
/// session's own thread starts, and would sample a new manager as a part of the command.
pub struct Reconnector {
    requests: Sender<()>,
    replies: Receiver<Result<Connected, fxtrace_manager::Error>>,
    count: u32,
    earliest: Instant,
}

impl Reconnector {
    /// `is_system` says whether the first manager serves every user.
    pub fn spawn(is_system: bool) -> io::Result<Self> {
        let ((requests, asked), (answer, replies)) = (mpsc::channel(), mpsc::channel());
        let _blocked = BlockedSignals::all();
        std::thread::Builder::new().name("fxtrace-connect".into()).spawn(move || {
            for () in asked {
                let system = is_system.then(await_system_manager).flatten();
                let _ = answer.send(system.map_or_else(manager::connect, Ok));
            }
        })?;
        Ok(Self { requests, replies, count: 0, earliest: Instant::now() })
    }

    /// Blocks. That keeps the session from reaping the process that starts the manager.
    pub fn connect(&mut self) -> Result<Connected, Error> {
        sleep(self.earliest.saturating_duration_since(Instant::now()));
        let _ = self.requests.send(());
        let manager = self.replies.recv().map_err(io::Error::other)??;
        (self.count, self.earliest) = (self.count + 1, Instant::now() + SPACING);
        Ok(manager)
    }

    /// How many new managers there have been.
    pub fn count(&self) -> u32 {
        self.count
    }
}

fn await_system_manager() -> Option<Connected> {
    let started = Instant::now();
    while started.elapsed() < SYSTEM_RESTART {
        match Connected::to_running() {
            Ok(manager) if manager.greeting.system => return Some(manager),
            _ => sleep(SYSTEM_RETRY),
        }
    }
    None
}
