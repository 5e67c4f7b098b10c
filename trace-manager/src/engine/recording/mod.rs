//! One recording: its settings, and parts that each guard their own state.

mod categories;
mod feeds;
mod instances;
mod members;
mod outputs;
mod pending;
mod problems;
mod status;
mod triggers;

pub(super) use instances::InstanceId;
pub(super) use outputs::Waiter;
pub(super) use pending::{Action, Awaited, Party};

use super::connection::{ConnectionId, Peer};
use super::consumers::Consumers;
use super::provider::Provider;
use crate::protocol::{Cause, Config, Event, State, Summary};
use fxtrace_format::conventions::Missing;
use fxtrace_forwarder::{Notice, Recorder, Stream};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::heap::ALLOC_KIND;
use fxtrace_ipc::procfs;
use std::collections::BTreeMap;
use std::time::Instant;

pub(super) struct Recording {
    pub id: u32,
    /// The connection that configured the recording, and who is at its other end.
    pub owner: ConnectionId,
    pub peer: Peer,
    pub config: Config,
    pub recorder: Recorder,
    pub status: status::Status,
    pub members: members::Members,
    pub sources: instances::Instances,
    pub feeds: feeds::Feeds,
    pub pending: pending::PendingRequests,
    pub outputs: outputs::Outputs,
    pub triggers: triggers::Triggers,
    pub problems: problems::Problems,
}

impl Recording {
    pub fn new(
        id: u32,
        owner: ConnectionId,
        peer: Peer,
        config: Config,
        recorder: Recorder,
    ) -> Self {
        let members = members::Members::new(recorder.selection().categories.clone());
        let sources = instances::Instances::new();
        let (status, feeds, pending, outputs, triggers, problems) = Default::default();
        Self {
            id,
            owner,
            peer,
            config,
            recorder,
            status,
            members,
            sources,
            feeds,
            pending,
            outputs,
            triggers,
            problems,
        }
    }

    /// Whether no request is under way, and the feeds bring a trickle at most.
    pub fn awaits_nothing(&self, now: Instant) -> bool {
        (self.status.state() == State::Running || self.status.is_kept())
            && self.pending.is_empty()
            && !self.feeds.is_busy(now)
    }

    /// Whether the recording takes the events of this process, which has these tokens.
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
        self.status.enter(state);
        self.tell(consumers, Event::State { recording: self.id, state });
    }

    /// Tells the owner, and the watchers that may know of the recording.
    pub fn tell(&self, consumers: &mut Consumers, event: Event) {
        consumers.tell(Some(self.owner), |peer| peer.may_control(self.peer), &event);
    }

    pub fn tell_owner(&self, consumers: &mut Consumers, event: Event) {
        consumers.tell(Some(self.owner), |_| false, &event);
    }

    pub fn fire(&mut self, consumers: &mut Consumers, cause: Cause) {
        self.triggers.note_fired(&cause);
        self.tell(consumers, Event::Triggered { recording: self.id, cause });
    }

    /// Passes on the alerts since the last call, and fires the triggers that are due.
    pub fn announce_notices(&mut self, consumers: &mut Consumers) {
        let notices = self.recorder.take_notices();
        let causes = self.triggers.causes(&self.config, &notices);
        for notice in notices {
            if let Notice::Alert { name, pid, time_ns } = notice {
                let alert = Event::Alert { recording: self.id, name, pid, time_ns };
                consumers.tell(None, |peer| peer.may_control(self.peer), &alert);
            }
        }
        causes.into_iter().for_each(|cause| self.fire(consumers, cause));
    }

    /// Notes a problem that leaves something out of the trace, in the summary and in every file.
    pub fn note_missing(&mut self, missing: Missing) {
        self.problems.add(missing.to_string());
        self.recorder.note_missing(missing, trace_time_ns());
    }

    pub fn note_unread(&mut self, provider: &Provider, occasion: &str) {
        self.problems.add(format!(
            "{} held more than can be read at once, so its last events before the {occasion} were left unread; try a smaller --provider-buffer-size",
            provider.label()
        ));
    }

    /// Stops taking a provider's events. `ended_ns` is when its program ended, if that is why.
    /// Returns whether the provider was a member.
    pub fn dismiss(
        &mut self,
        id: ConnectionId,
        provider: &Provider,
        ended_ns: Option<u64>,
    ) -> bool {
        self.recorder.dismiss(provider.identity(), ended_ns);
        self.sources.remove_provider(id);
        self.members.remove(id, provider, self.recorder.selection())
    }

    /// Whether the output is behind, but alive, so that providers that wait for room should.
    pub fn holds_back_providers(&self) -> bool {
        let is_behind = self.recorder.stream().is_some_and(Stream::is_backed_up);
        let is_owner_behind = self.recorder.stack_outlet.as_ref().is_some_and(|it| it.is_behind());
        (is_owner_behind || is_behind && !self.outputs.is_stalled())
            && self.status.ending().is_none()
    }

    pub fn watch_outputs(&mut self) {
        self.outputs.watch(self.recorder.stream(), &self.status);
    }

    /// Reads the feeds for a turn, or `to_the_end` of what has arrived. Returns whether there is more.
    pub fn read_feeds(&mut self, to_the_end: bool) -> bool {
        let is_awaited = to_the_end || self.pending.awaits_feed();
        // An unread feed blocks its writer, which counts what it loses.
        let is_full = if is_awaited { Stream::is_at_ceiling } else { Stream::is_backed_up };
        if !self.status.takes_events() || self.recorder.stream().is_some_and(is_full) {
            return false;
        }
        let mut failed = Vec::new();
        let has_more = self.feeds.read(&mut self.recorder, to_the_end, &mut failed);
        for error in failed {
            let cause = format!("the feed was closed: {error}");
            self.note_missing(Missing::new("the later samples and switches", cause));
        }
        has_more
    }

    /// Gives the last summary to the owner, the watchers, and whoever asked for the end.
    pub fn announce_end(
        &mut self,
        providers: &BTreeMap<ConnectionId, Provider>,
        consumers: &mut Consumers,
    ) {
        let summary = self.summary(providers);
        self.tell(
            consumers,
            Event::Terminated { recording: self.id, summary: summary.clone().into() },
        );
        self.outputs.take_terminate_askers().into_iter().for_each(|asker| asker.reply(&summary));
    }

    pub fn summary(&self, providers: &BTreeMap<ConnectionId, Provider>) -> Summary {
        let categories = self.members.categories(|id| Some(providers.get(id)?.drain.names()));
        let sources = self.config.data_sources.iter().map(|source| &source.name);
        let stream = self.recorder.stream();
        let (written_bytes, unwritten_bytes) = self.outputs.bytes(stream);
        let (unmatched_triggers, known_names) =
            self.triggers.unmatched(&self.config, &self.recorder);
        let (problems, missing) = (self.problems.list(), self.recorder.missing().iter());
        let missing = missing.map(Missing::to_string).filter(|it| !problems.contains(it)).collect();
        Summary {
            recording: self.id,
            state: self.status.state(),
            ending: self.status.ending().cloned(),
            config: Config { token: None, ..self.config.clone() },
            owner_pid: self.peer.pid,
            duration_ms: self.status.duration().as_millis() as u64,
            providers: self.recorder.counts().to_vec(),
            written_bytes,
            rotations: stream.map_or(0, Stream::rotations),
            unwritten_bytes,
            output_replaced: self.outputs.was_replaced(),
            known_categories: categories.known(),
            unmatched_categories: categories.unmatched(),
            unmatched_data_sources: sources
                .filter(|it| !self.sources.has_started(it))
                .cloned()
                .collect(),
            lost_waiting: self.members.lost_waiting(),
            problems,
            notes: self.feeds.notes().to_vec(),
            has_heap: self.recorder.stack_outlet.as_ref().is_some_and(|it| it.has_kind(ALLOC_KIND)),
            drops: self.recorder.drops(),
            missing,
            unmatched_triggers,
            known_names,
            redacted_keys: self.recorder.masked_keys(),
            buffer: self
                .recorder
                .buffer_use(self.status.duration(), self.status.takes_events().then(trace_time_ns)),
            buffer_kept: self.status.is_kept(),
            hidden_spans: self.members.hidden_spans(providers, self.recorder.selection()),
        }
    }
}
