//! The engine's loop: it takes inputs, reads providers and feeds, and sleeps.

use super::inbox::Input;
use super::provider::{Presence, Provider};
use super::recording::Recording;
use super::state::Engine;
use crate::protocol::Ending;
use fxtrace_ipc::control::SourceStep;
use fxtrace_ipc::futex;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

/// How often quiet threads are read during a recording, and so how soon a live consumer sees them.
const TICK: Duration = Duration::from_millis(20);
/// The same while the recordings only fill buffers, which are brought up to date before each snapshot.
const BUFFER_TICK: Duration = Duration::from_millis(100);
/// The same while no recording has a provider, as when a program without the SDK is profiled.
const QUIET_TICK: Duration = Duration::from_millis(250);
/// Providers can write to the doorbell, so even an idle manager does not rely on it alone.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// A new manager holds requests for at most this long while waiting programs connect.
const CONNECT_WAIT: Duration = Duration::from_millis(500);
/// How often a recording looks for programs that made a page and could not connect.
const SEARCH_PERIOD: Duration = Duration::from_millis(250);
const INPUTS_PER_TURN: usize = 256;

impl Engine {
    /// Runs until shut down, or idle for long enough.
    pub fn run(mut self) {
        let doorbell = self.inbox.doorbell.clone();
        let (mut last_tick, mut last_needed) = (Instant::now(), Instant::now());
        self.find_pages();
        loop {
            // Pairs with the swaps of whoever wakes the engine.
            doorbell.get().swap(0, Acquire);
            self.calibrate();
            let mut has_more = self.take_inputs();
            self.maps_requests.answer(self.providers.values());
            let now = Instant::now();
            let is_tick = now >= last_tick + TICK;
            if is_tick {
                last_tick = now;
            }
            if now - self.searched_at >= SEARCH_PERIOD
                && self.recordings.values().any(|it| it.status.is_live())
            {
                self.find_pages();
            }
            let mut next_turn = last_tick + BUFFER_TICK;
            has_more |= self.read_providers(is_tick, &mut next_turn);
            has_more |= self.update_recordings(is_tick);

            let is_busy = !self.recordings.is_empty() || !self.held_inputs.is_empty();
            if is_busy || !self.consumers.is_empty() {
                last_needed = now;
            }
            let is_unneeded =
                self.settings.idle_exit.is_some_and(|limit| now - last_needed >= limit);
            if is_unneeded || (self.is_stopping && self.recordings.is_empty()) {
                return self.providers.values_mut().for_each(Provider::release);
            }
            if !has_more {
                let wake_at = match self.tick_period(now) {
                    _ if !is_busy => now + IDLE_TICK,
                    QUIET_TICK => now + QUIET_TICK,
                    period => next_turn.min(last_tick + period),
                };
                futex::wait(doorbell.get(), 0, wake_at.saturating_duration_since(Instant::now()));
            }
        }
    }

    /// The longest that the recordings can be left alone. Waking is most of what an idle one costs.
    fn tick_period(&self, now: Instant) -> Duration {
        let period_of = |recording: &Recording| {
            let can_wait = |id| self.providers.get(id).is_none_or(|it| it.can_wait(now));
            if !recording.awaits_nothing(now) || !self.held_inputs.is_empty() {
                TICK
            } else if recording.members.is_empty() {
                QUIET_TICK
            } else if recording.recorder.only_buffers()
                && recording.members.ids().iter().all(can_wait)
            {
                BUFFER_TICK
            } else {
                TICK
            }
        };
        self.recordings.values().map(period_of).min().unwrap_or(TICK)
    }

    /// Returns whether more are waiting.
    fn take_inputs(&mut self) -> bool {
        let inputs: Vec<_> = self.inputs.try_iter().take(INPUTS_PER_TURN).collect();
        let has_more = inputs.len() == INPUTS_PER_TURN;
        for input in inputs {
            match input {
                Input::Request { .. } | Input::ConsumerLeft(_) => self.held_inputs.push_back(input),
                _ => self.handle(input),
            }
        }
        if self.settings.expected_providers == 0 || self.started.elapsed() >= CONNECT_WAIT {
            while let Some(input) = self.held_inputs.pop_front() {
                self.handle(input);
            }
        }
        has_more
    }

    fn handle(&mut self, input: Input) {
        if matches!(input, Input::ProviderConnected(_) | Input::ProviderRefused { .. }) {
            self.settings.expected_providers = self.settings.expected_providers.saturating_sub(1);
        }
        match input {
            Input::ProviderConnected(arrival) => self.hear_hello(*arrival),
            Input::ProviderRefused { peer, reason } => self.refuse_provider(peer, reason),
            Input::ProcessExited(pid) => self.note_exit(pid),
            Input::ConsumerJoined { id, peer, outbox } => self.consumers.add(id, peer, outbox),
            Input::Request { from, asker, request, descriptor } => {
                self.answer(from, asker, request, descriptor)
            }
            Input::ConsumerLeft(id) => {
                self.consumers.remove(id);
                self.terminate_where(Ending::OwnerGone, |it| {
                    it.owner == id && !it.status.is_kept()
                });
            }
            Input::Sink { recording, event } => self.hear_sink(recording, event),
            Input::SnapshotWritten { recording, snapshot, event } => {
                self.hear_snapshot(recording, snapshot, event)
            }
            Input::Shutdown => {
                self.is_stopping = true;
                self.terminate_where(Ending::ManagerStopping, |_| true);
            }
        }
    }

    /// Gives each provider one turn. Returns whether any has more to read, and brings `next_turn`
    /// forward if a counter is due before it.
    fn read_providers(&mut self, is_tick: bool, next_turn: &mut Instant) -> bool {
        let mut has_more = false;
        for id in self.providers_where(|_| true) {
            let is_recorded = self.recordings.values().any(|it| it.members.contains(id));
            if is_tick {
                self.inspect(id, is_recorded);
            }
            self.read_mail(id);
            *next_turn = self.sample_counters(id).map_or(*next_turn, |due| due.min(*next_turn));
            let Some(provider) = self.providers.get_mut(&id) else { continue };
            let mut recordings = self.recordings.values().filter(|it| it.members.contains(id));
            if provider.waits && recordings.any(|recording| recording.holds_back_providers()) {
                if is_tick {
                    provider.drain.show_progress();
                }
            } else if matches!(provider.presence, Presence::Gone(_)) {
                self.remove_program(id);
            } else if is_recorded {
                let mark = provider.drain.mark();
                if provider.drain.is_falling_behind() {
                    self.recordings.values_mut().for_each(|it| it.recorder.put_off_packing());
                }
                has_more |= self.read_turn(id, mark, is_tick);
            }
        }
        has_more
    }

    /// Does each recording's regular work. Returns whether a feed has more to read.
    fn update_recordings(&mut self, is_tick: bool) -> bool {
        let mut has_more = false;
        for id in self.recordings_where(|_| true) {
            let Some(recording) = self.recordings.get_mut(&id) else { continue };
            has_more |= recording.read_feeds(false);
            if is_tick {
                recording.recorder.flush();
                recording.watch_outputs();
            }
            recording.announce_notices(&mut self.consumers);
            let is_kept_too_long = recording.status.is_kept_too_long();
            let stream = recording.recorder.stream();
            let is_at_max_size = stream.is_some_and(|stream| stream.is_at_max_size());
            let rotations = stream.map_or(0, |stream| stream.rotations());
            if recording.sources.take_clear_if_due(recording.config.mode, rotations) {
                self.call_sources(id, SourceStep::ClearIncrementalState);
            }
            self.finish_pending(id);
            if is_at_max_size {
                self.terminate(id, Ending::MaxSize);
            } else if is_kept_too_long {
                self.terminate(id, Ending::OwnerGone);
            }
        }
        self.consumers.report_missed();
        has_more
    }
}
