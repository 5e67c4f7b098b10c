//! A thread that does something at regular times.

use fxtrace_ipc::process::BlockedSignals;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// The thread ends when this is dropped.
pub struct Periodic {
    _stop: mpsc::Sender<()>,
}

impl Periodic {
    /// The first call comes after `period`.
    pub fn spawn(
        name: &str,
        period: Duration,
        mut action: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (_stop, stopped) = mpsc::channel();
        let _blocked = BlockedSignals::all();
        std::thread::Builder::new().name(name.into()).spawn(move || {
            while stopped.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                action();
            }
        })?;
        Ok(Self { _stop })
    }
}
