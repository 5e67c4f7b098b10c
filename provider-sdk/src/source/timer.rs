//! Work that a thread repeats between its waits for something else.

use std::time::{Duration, Instant};

/// When the work is next due, if it ever is. By default it is due at once.
pub(crate) struct Timer(Option<Instant>);

impl Default for Timer {
    fn default() -> Self {
        Self(Some(Instant::now()))
    }
}

impl Timer {
    pub const NEVER: Self = Self(None);

    /// Does `work` if it is due, which gives the next delay. Says how long it is until it is due again.
    pub fn run(&mut self, work: impl FnOnce() -> Option<Duration>) -> Duration {
        if self.left().is_zero() {
            self.0 = work().and_then(|delay| Instant::now().checked_add(delay));
        }
        self.left()
    }

    fn left(&self) -> Duration {
        self.0.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()))
    }
}
