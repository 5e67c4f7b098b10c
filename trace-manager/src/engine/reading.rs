//! The engine's regular work: reading providers and feeds, and passing on what they held.

use super::provider::Presence;
use super::{ConnectionId, Engine};
use crate::protocol::{BufferingMode, Cause, Ending, Event, Trigger};
use fxtrace_forwarder::{Notice, Store};
use fxtrace_ipc::control::{SourceStep, ToProvider};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The most that one provider may hold up the engine for. A buffer with every chunk full takes under
/// 140 turns, but a span that ends out of order costs as much as all the spans around it.
const MAX_TURNS: usize = 160;
/// How often data sources are asked to repeat their state in circular mode.
const CLEAR_PERIOD: Duration = Duration::from_secs(2);

impl Engine {
    /// Gives each provider one turn. Returns whether any has more to read.
    pub(super) fn read_providers(&mut self, is_tick: bool) -> bool {
        let mut has_more = false;
        for id in self.providers_where(|_| true) {
            let Some(provider) = self.providers.get_mut(&id) else { continue };
            provider.fail_overdue_maps_requests();
            let has_mail = &provider.drain.header().has_mail;
            if has_mail.load(Relaxed) != 0 {
                has_mail.store(0, Relaxed);
                provider.send(&ToProvider::SendMail);
            }
            let mut recordings =
                self.recordings.values().filter(|it| it.members.contains_key(&id)).peekable();
            let is_recorded = recordings.peek().is_some();
            if provider.waits && recordings.any(|recording| recording.holds_back_providers()) {
                if is_tick {
                    provider.drain.show_progress();
                }
            } else if matches!(provider.presence, Presence::Gone(_)) {
                self.remove_provider(id);
            } else if is_recorded {
                let mark = provider.drain.mark();
                has_more |= self.read_turn(id, mark, is_tick);
            }
        }
        has_more
    }

    /// Reads everything that a provider has written so far, however far behind its recordings are.
    /// Returns false if that was too much.
    pub(super) fn read_fully(&mut self, id: ConnectionId) -> bool {
        self.calibrate();
        let mark = self.providers.get(&id).map(|provider| provider.drain.mark());
        mark.is_none_or(|mark| (0..MAX_TURNS).any(|_| !self.read_turn(id, mark, false)))
    }

    /// Counts what [`Self::read_fully`] left as dropped, in the recordings that `will_miss_it`.
    pub(super) fn count_unread(&mut self, id: ConnectionId, will_miss_it: impl Fn(u32) -> bool) {
        let Some(provider) = self.providers.get_mut(&id) else { return };
        provider.drain.count_unread(
            &mut self.checker,
            self.calibration.now_ns(),
            |names, drained| {
                for recording in self.recordings.values_mut().filter(|it| will_miss_it(it.id)) {
                    recording.recorder.take(names, &drained, false);
                }
            },
        );
    }

    fn read_turn(&mut self, id: ConnectionId, mark: u64, checks_open_spans: bool) -> bool {
        let Some(provider) = self.providers.get_mut(&id) else { return false };
        let waits = provider.waits;
        let has_more =
            provider.drain.read(mark, &mut self.checker, &self.calibration, |names, drained| {
                for recording in self.recordings.values_mut() {
                    let may_drop = !waits || recording.is_stalled();
                    recording.recorder.take(names, &drained, may_drop);
                }
            });
        if checks_open_spans && !has_more {
            for recording in self.recordings.values_mut() {
                recording.recorder.check_open_spans(provider.identity(), self.calibration.now_ns());
            }
        }
        has_more
    }

    /// Returns whether a feed has more to read.
    pub(super) fn tend_recordings(&mut self, is_tick: bool) -> bool {
        let mut has_more = false;
        for id in self.recordings_where(|_| true) {
            let Some(recording) = self.recordings.get_mut(&id) else { continue };
            has_more |= recording.read_feed(false);
            if is_tick {
                recording.recorder.flush(false);
                recording.watch_output();
            }
            self.announce_notices(id);
            self.clear_incremental_state_if_due(id);
            self.finish_rounds(id);
            if self
                .recordings
                .get(&id)
                .and_then(|it| it.stream())
                .is_some_and(|stream| stream.is_at_max_size())
            {
                self.terminate(id, Ending::MaxSize);
            }
        }
        self.consumers.report_missed();
        has_more
    }

    pub(super) fn announce_notices(&mut self, id: u32) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        let mut causes: Vec<Cause> = Vec::new();
        for notice in recording.recorder.take_notices() {
            let cause = match notice {
                Notice::Alert { name, pid, time_ns } => {
                    let is_awaited = |it: &Trigger| matches!(it, Trigger::Alert(awaited) if *awaited == name || awaited == "*");
                    // A name that no trigger could have, such as an empty one, fires as `alert:*`.
                    let named = |it: &Trigger| {
                        format!("alert:{name}").parse().unwrap_or_else(|_| it.clone())
                    };
                    let trigger =
                        recording.config.triggers.iter().find(|it| is_awaited(it)).map(named);
                    let alert = Event::Alert { recording: id, name, pid, time_ns };
                    self.consumers.tell(None, |peer| peer.may_control(recording.peer), &alert);
                    trigger.map(|trigger| Cause { trigger, pid, time_ns, begin_ns: None })
                }
                Notice::SlowSpan { trigger, pid, begin_ns, time_ns } => {
                    let trigger = recording
                        .config
                        .span_triggers()
                        .nth(trigger)
                        .map(|(trigger, _)| trigger.clone());
                    trigger.map(|trigger| Cause { trigger, pid, time_ns, begin_ns: Some(begin_ns) })
                }
            };
            // A burst is told of once a turn.
            let is_new = |cause: &Cause| {
                causes.len() < 64 && causes.iter().all(|known| known.trigger != cause.trigger)
            };
            let cause = cause.filter(is_new);
            causes.extend(cause);
        }
        for cause in causes {
            recording.fire(&mut self.consumers, cause);
        }
    }

    fn clear_incremental_state_if_due(&mut self, id: u32) {
        let Some(recording) = self.recordings.get_mut(&id) else { return };
        let is_due = match recording.recorder.store() {
            Store::Stream(stream) => {
                std::mem::replace(&mut recording.cleared_at_rotation, stream.rotations())
                    != stream.rotations()
            }
            Store::Ring(_) => {
                recording.config.mode == BufferingMode::Circular
                    && recording.cleared_at.elapsed() >= CLEAR_PERIOD
            }
        };
        if is_due {
            recording.cleared_at = Instant::now();
            self.call_sources(id, SourceStep::ClearIncrementalState);
        }
    }
}
