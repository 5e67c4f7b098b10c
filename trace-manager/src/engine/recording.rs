//! One recording's state.

use super::categories::CategoryLog;
use super::consumers::Consumers;
use super::membership::Member;
use super::outputs::{Progress, Saving};
use super::provider::Provider;
use super::rounds::Round;
use super::{Asker, ConnectionId, Peer};
use crate::protocol::{Cause, Config, Ending, Event, State, Summary};
use fxtrace_forwarder::{Feed, Output, Recorder, Sink, SinkReport, Store, Stream};
use fxtrace_ipc::procfs;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// Providers stop waiting for an output that has taken nothing for this long.
const STALL: Duration = Duration::from_secs(1);
/// An output that nobody waits for is given up after this long without progress.
const ORPHAN_STALL: Duration = Duration::from_secs(5);
/// A feed's turn, in batches, and what is read at a flush: more than its socket can hold.
const FEED_TURN: usize = 64;
const FEED_FLUSH: usize = 4096;
/// A feed that holds this many batches at once would fill its socket between slow ticks.
const BUSY_FEED: usize = 10;
const BUSY_FEED_FOR: Duration = Duration::from_secs(1);
const MAX_PROBLEMS: usize = 32;

pub(super) struct Recording {
    pub id: u32,
    pub owner: ConnectionId,
    pub peer: Peer,
    pub config: Config,
    pub state: State,
    /// Set as soon as it is bound to end.
    pub ending: Option<Ending>,
    pub recorder: Recorder,
    pub members: BTreeMap<ConnectionId, Member>,
    pub feed: Option<Feed>,
    pub rounds: Vec<Round>,
    /// Flushes that wait for the sink, by barrier, each with its late providers.
    pub flushes: Vec<(u64, Asker, Vec<String>)>,
    pub snapshots: Vec<Saving>,
    pub terminators: Vec<Asker>,
    /// How many outputs it has been given.
    pub outputs: u64,
    /// A buffered recording's output, and then the sink that writes to it in the end.
    pub final_output: Option<Output>,
    pub final_sink: Option<Sink>,
    pub report: Option<SinkReport>,
    pub cleared_at: Instant,
    pub cleared_at_rotation: u64,
    pub lost_waiting: bool,
    pub output_replaced: bool,
    pub matched_sources: BTreeSet<String>,
    pub notes: Vec<String>,
    /// The triggers that have fired since the last marked snapshot. They mark the last output.
    pub unsaved_causes: Vec<Cause>,
    categories: CategoryLog,
    problems: Vec<String>,
    progress: Progress,
    feed_busy_until: Instant,
    is_stalled: bool,
    running_since: Option<Instant>,
    earlier_duration: Duration,
}

impl Recording {
    pub fn new(
        id: u32,
        owner: ConnectionId,
        peer: Peer,
        config: Config,
        recorder: Recorder,
    ) -> Self {
        let categories = CategoryLog::new(recorder.selection().categories.clone());
        Self {
            id,
            owner,
            peer,
            config,
            state: State::Configured,
            ending: None,
            recorder,
            members: BTreeMap::new(),
            feed: None,
            rounds: Vec::new(),
            flushes: Vec::new(),
            snapshots: Vec::new(),
            terminators: Vec::new(),
            outputs: 0,
            final_output: None,
            final_sink: None,
            report: None,
            cleared_at: Instant::now(),
            cleared_at_rotation: 0,
            lost_waiting: false,
            output_replaced: false,
            matched_sources: BTreeSet::new(),
            notes: Vec::new(),
            unsaved_causes: Vec::new(),
            categories,
            problems: Vec::new(),
            progress: Progress::new(),
            feed_busy_until: Instant::now(),
            is_stalled: false,
            running_since: None,
            earlier_duration: Duration::ZERO,
        }
    }

    /// Whether new providers join it.
    pub fn is_live(&self) -> bool {
        matches!(self.state, State::Starting | State::Running)
    }

    /// Whether it has nothing to read but a trickle from its feed, and awaits nothing.
    pub fn is_quiet(&self, now: Instant) -> bool {
        let is_reading = !self.members.is_empty() || now < self.feed_busy_until;
        self.state == State::Running && self.rounds.is_empty() && !is_reading
    }

    /// Whether events still enter it.
    pub fn takes_events(&self) -> bool {
        self.is_live() || self.state == State::Stopping
    }

    /// Whether it takes the events of this process, which has these tokens.
    pub fn wants(&self, process: Peer, tokens: &str) -> bool {
        let Config { pids, token, .. } = &self.config;
        let has_token = token.as_ref().is_some_and(|token| tokens.split(',').any(|it| it == token));
        let is_root = |pid| pids.contains(&pid) || (token.is_some() && pid == self.peer.pid);
        let takes_all = pids.is_empty() && token.is_none();
        self.peer.may_trace(process.uid)
            && (takes_all
                || has_token
                || (process.pid != 0 && procfs::lineage(process.pid).any(is_root)))
    }

    pub fn enter(&mut self, state: State, consumers: &mut Consumers) {
        match state {
            State::Starting => self.running_since = Some(Instant::now()),
            State::Stopping => {
                self.earlier_duration +=
                    self.running_since.take().map_or(Duration::ZERO, |it| it.elapsed())
            }
            _ => {}
        }
        self.state = state;
        self.tell(consumers, Event::State { recording: self.id, state });
    }

    /// Tells the owner, and the watchers that may know of it.
    pub fn tell(&self, consumers: &mut Consumers, event: Event) {
        consumers.tell(Some(self.owner), |peer| peer.may_control(self.peer), &event);
    }

    pub fn tell_owner(&self, consumers: &mut Consumers, event: Event) {
        consumers.tell(Some(self.owner), |_| false, &event);
    }

    pub fn fire(&mut self, consumers: &mut Consumers, cause: Cause) {
        cause.clone().add_to(&mut self.unsaved_causes);
        self.tell(consumers, Event::Triggered { recording: self.id, cause });
    }

    pub fn note_problem(&mut self, problem: String) {
        let problem = match self.problems.len() < MAX_PROBLEMS || self.problems.contains(&problem) {
            true => problem,
            false => "there were more problems than these, which may have cost events".to_owned(),
        };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn note_unread(&mut self, provider: &Provider, occasion: &str) {
        self.note_problem(format!(
            "{} held more than can be read at once, so its last events before the {occasion} were left unread; try a smaller --provider-buffer-size",
            provider.label()
        ));
    }

    /// Stops taking a provider's events. Returns whether it had been.
    pub fn dismiss(&mut self, id: ConnectionId, provider: &Provider, has_left: bool) -> bool {
        self.recorder.dismiss(provider.identity(), has_left);
        self.members.remove(&id).inspect(|_| self.categories.add(provider.drain.names())).is_some()
    }

    pub fn stream(&self) -> Option<&Stream> {
        match self.recorder.store() {
            Store::Stream(stream) => Some(stream),
            Store::Ring(_) => None,
        }
    }

    /// The sink that writes to its output, until that has finished.
    pub fn sink(&self) -> Option<&Sink> {
        self.stream()
            .map(Stream::sink)
            .or(self.final_sink.as_ref())
            .filter(|_| self.report.is_none())
    }

    /// Whether its output is behind, but alive, so that providers that wait should.
    pub fn holds_back_providers(&self) -> bool {
        !self.is_stalled && self.ending.is_none() && self.stream().is_some_and(Stream::is_backed_up)
    }

    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Notices stalled outputs, and gives up on those that nobody waits for.
    pub fn watch_output(&mut self) {
        let is_orphan = matches!(self.ending, Some(Ending::OwnerGone | Ending::ManagerStopping));
        let has_work =
            self.state == State::Terminating || self.stream().is_some_and(Stream::is_backed_up);
        if let Some(sink) = self.recorder.sink().or(self.final_sink.as_ref()) {
            let stalled_for = self.progress.update(sink, has_work);
            self.is_stalled = stalled_for >= STALL;
            if is_orphan && stalled_for >= ORPHAN_STALL {
                sink.abort();
            }
        }
        for saving in &mut self.snapshots {
            if saving.progress.update(&saving.sink, true) >= ORPHAN_STALL && self.ending.is_some() {
                saving.sink.abort();
            }
        }
    }

    /// Reads its feed: for a turn, or `to_the_end` of what has arrived. Returns whether there is more.
    pub fn read_feed(&mut self, to_the_end: bool) -> bool {
        let is_awaited = to_the_end || self.rounds.iter().any(Round::awaits_feed);
        // An unread feed blocks its writer, which counts what it loses.
        let is_full = if is_awaited { Stream::is_at_ceiling } else { Stream::is_backed_up };
        let has_room = !self.stream().is_some_and(is_full);
        let is_open = self.takes_events();
        let Some(feed) = self.feed.as_mut().filter(|_| is_open && has_room) else {
            return false;
        };
        for batch in 0..if to_the_end { FEED_FLUSH } else { FEED_TURN } {
            if batch == BUSY_FEED {
                self.feed_busy_until = Instant::now() + BUSY_FEED_FOR;
            }
            match self.recorder.take_feed(feed) {
                Ok(true) => {}
                Ok(false) => return false,
                Err(error) => {
                    self.feed = None;
                    self.note_problem(format!("the feed was closed: {error}"));
                    return false;
                }
            }
        }
        true
    }

    pub fn summary(&self, providers: &BTreeMap<ConnectionId, Provider>) -> Summary {
        let mut categories = self.categories.clone();
        self.members
            .keys()
            .filter_map(|id| providers.get(id))
            .for_each(|it| categories.add(it.drain.names()));
        let duration = self.earlier_duration
            + self.running_since.map_or(Duration::ZERO, |since| since.elapsed());
        let sources = self.config.data_sources.iter().map(|source| &source.name);
        let live_bytes = self.sink().map_or(0, Sink::written_bytes);
        Summary {
            recording: self.id,
            state: self.state,
            ending: self.ending.clone(),
            config: Config { token: None, ..self.config.clone() },
            owner_pid: self.peer.pid,
            duration_ms: duration.as_millis() as u64,
            providers: self.recorder.counts().to_vec(),
            written_bytes: self.report.as_ref().map_or(live_bytes, |report| report.written_bytes),
            rotations: self.stream().map_or(0, Stream::rotations),
            unwritten_bytes: self.report.as_ref().map_or(0, |report| report.unwritten_bytes),
            output_replaced: self.output_replaced,
            known_categories: categories.known(),
            unmatched_categories: categories.unmatched(),
            unmatched_data_sources: sources
                .filter(|name| !self.matched_sources.contains(*name))
                .cloned()
                .collect(),
            lost_waiting: self.lost_waiting,
            problems: self.problems.clone(),
            notes: self.notes.clone(),
            drops: Vec::new(),
            missing: Vec::new(),
            unmatched_triggers: Vec::new(),
            known_names: Vec::new(),
            redacted_keys: Vec::new(),
            buffer_kept: false,
        }
    }
}
