//! How an instance's callbacks are confirmed to the manager.

use crate::link::listener::Outbox;
use crate::write::Track;
use fxtrace_ipc::control::ToManager;
use std::sync::{Arc, Mutex, PoisonError};

/// Confirms a request when dropped, so that a panic or a dead instance still answers.
pub(super) struct Confirmation {
    serial: u64,
    succeeded: bool,
    outbox: Outbox,
}

impl Confirmation {
    pub fn new(serial: u64, outbox: Outbox) -> Self {
        Self { serial, succeeded: false, outbox }
    }

    pub fn succeed(mut self) {
        self.succeeded = true;
    }
}

impl Drop for Confirmation {
    fn drop(&mut self) {
        self.outbox.send(&ToManager::Confirm { serial: self.serial, failed: !self.succeeded });
    }
}

/// Holds a recording's stop until an instance has written its last events. It may be sent to another
/// thread, and finishes when its last clone is dropped.
#[derive(Clone)]
pub struct StopToken(Arc<Stopping>);

struct Stopping {
    track: Track,
    confirmation: Mutex<Option<Confirmation>>,
}

impl StopToken {
    pub(super) fn new(track: Track, confirmation: Option<Confirmation>) -> Self {
        Self(Arc::new(Stopping { track, confirmation: Mutex::new(confirmation) }))
    }

    /// Lets the stop go on. Finishing again does nothing.
    pub fn finish(&self) {
        self.0.finish();
    }
}

impl Stopping {
    fn finish(&self) {
        self.track.close();
        let confirmation = self.confirmation.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(confirmation) = confirmation.filter(|_| !std::thread::panicking()) {
            confirmation.succeed();
        }
    }
}

impl Drop for Stopping {
    fn drop(&mut self) {
        self.finish();
    }
}
