//! Where a recording is in its life, why it ends, and how long it has run.

use crate::protocol::{Ending, State};
use std::time::{Duration, Instant};

/// How long a buffer that could not be written waits for another try.
const KEEP_FOR: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Default)]
pub(crate) struct Status {
    state: State,
    /// Set as soon as the recording is bound to end.
    ending: Option<Ending>,
    running_since: Option<Instant>,
    earlier_duration: Duration,
    kept_since: Option<Instant>,
}

impl Status {
    pub fn state(&self) -> State {
        self.state
    }

    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }

    /// Whether new providers join the recording.
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Starting | State::Running)
    }

    /// Whether events still enter the recording.
    pub fn takes_events(&self) -> bool {
        self.is_live() || self.state == State::Stopping
    }

    /// Whether nobody is left to give up on a stalled output.
    pub fn is_unattended(&self) -> bool {
        matches!(self.ending, Some(Ending::OwnerGone | Ending::ManagerStopping))
    }

    pub fn duration(&self) -> Duration {
        self.earlier_duration + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The first reason holds, except that any other replaces a request, and a failure replaces any.
    pub fn end_for(&mut self, ending: Ending) {
        if ending.is_failure() || matches!(self.ending, None | Some(Ending::Requested)) {
            self.ending = Some(ending);
        }
    }

    /// Whether the recording stays only so that its buffer can be written again.
    pub fn is_kept(&self) -> bool {
        self.kept_since.is_some()
    }

    pub fn is_kept_too_long(&self) -> bool {
        self.kept_since.is_some_and(|since| since.elapsed() >= KEEP_FOR)
    }

    pub fn keep(&mut self) {
        self.kept_since = Some(Instant::now());
    }

    /// Forgets the failure that had the buffer kept, because there is a new output to try.
    pub fn retry(&mut self) {
        if self.kept_since.take().is_some() {
            self.ending = None;
        }
    }

    pub(super) fn enter(&mut self, state: State) {
        self.state = state;
        self.kept_since.take_if(|_| state != State::Stopped);
        self.earlier_duration = self.duration();
        self.running_since = self.is_live().then(Instant::now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ending_is_the_one_that_the_user_most_needs_to_know() {
        let mut status = Status::default();
        for (given, kept) in [
            (Ending::Requested, Ending::Requested),
            (Ending::OwnerGone, Ending::OwnerGone),
            (Ending::Requested, Ending::OwnerGone),
            (Ending::DiskAlmostFull, Ending::DiskAlmostFull),
            (Ending::ManagerStopping, Ending::DiskAlmostFull),
        ] {
            status.end_for(given);
            assert_eq!(status.ending(), Some(&kept));
        }
    }

    #[test]
    fn the_duration_stands_still_from_a_stop_until_the_next_start() {
        let mut status = Status::default();
        for state in [State::Starting, State::Running, State::Stopping] {
            status.enter(state);
        }
        let stopped_at = status.duration();
        assert!(status.takes_events() && !status.is_live());
        status.enter(State::Stopped);
        assert_eq!(status.duration(), stopped_at);
        status.enter(State::Starting);
        assert!(status.duration() >= stopped_at);
    }
}
