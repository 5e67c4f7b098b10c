//! One recording's share of what providers and feeds write.
//!
//! A run is cut down to the wanted categories, given the trace's ids, cleared of secrets, watched for
//! triggers, and then stored.

use crate::drain::{Drain, Drained};
use crate::feed::{Feed, FeedError};
use crate::flows::{Delivery, FlowEvent, FlowQueue};
use crate::item::{Item, Loss, Note};
use crate::lifetimes::Lifetimes;
use crate::names::Names;
use crate::process::Process;
use crate::raw_stacks::StackOutlet;
use crate::ring::BufferUse;
use crate::secrets::{MaskedKeys, Secrets};
use crate::select::{self, Selection, WantedCategories};
use crate::snapshot::Snapshot;
use crate::store::Store;
use crate::stream::Stream;
use crate::tally::{DropCause, Drops, ProviderCounts, Tally};
use crate::watch::{self, Notice, SpanTriggers, SpanWatch};
use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_format::conventions::{Missing, Origin};
use fxtrace_format::fields::FieldFilter;
use fxtrace_format::record::{EventHeader, split_records};
use fxtrace_format::writer::{Provider, Run};
use fxtrace_ipc::buffer::{Dropped, MAX_RECORDINGS};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

const MAX_MISSING: usize = 64;

/// A provider whose events the recording takes.
struct Member {
    wanted: WantedCategories,
    process: Process,
    secrets: Secrets,
    watch: SpanWatch,
    /// Every event that the provider wrote before this time has been taken.
    read_until_ns: u64,
}

/// Selects, counts and stores one recording's events.
pub struct Recorder {
    id: u32,
    selection: Selection,
    store: Store,
    members: FxHashMap<u32, Member>,
    lifetimes: Lifetimes,
    flows: FlowQueue,
    tally: Tally,
    triggers: SpanTriggers,
    notices: Vec<Notice>,
    masked_keys: MaskedKeys,
    missing: Vec<Missing>,
    /// Where raw stacks go, if the owner has asked for any.
    pub stack_outlet: Option<StackOutlet>,
}

impl Recorder {
    /// A recorder for the recording that providers know by `id`.
    pub fn new(id: u32, selection: Selection, store: Store) -> Self {
        let triggers = SpanTriggers::new(&selection.span_triggers);
        let (members, lifetimes, flows, tally, notices, masked_keys, missing) = Default::default();
        Self {
            id,
            selection,
            store,
            members,
            lifetimes,
            flows,
            tally,
            triggers,
            notices,
            masked_keys,
            missing,
            stack_outlet: None,
        }
    }

    /// What the recording takes.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The stream, unless the recording keeps a buffer.
    pub fn stream(&self) -> Option<&Stream> {
        match &self.store {
            Store::Stream(stream) => Some(stream),
            Store::Ring(_) => None,
        }
    }

    /// Whether the recording keeps a buffer, and has no work put off for [`Self::flush`].
    pub fn only_buffers(&self) -> bool {
        matches!(&self.store, Store::Ring(ring) if ring.is_caught_up())
    }

    /// What the buffer holds now, unless the recording streams. This copies no events.
    pub fn snapshot(&self, origin: Origin) -> Option<Snapshot> {
        match &self.store {
            Store::Stream(_) => None,
            Store::Ring(ring) => Some(ring.snapshot(origin)),
        }
    }

    /// How much the buffer holds, unless the recording streams. The recording has run for `recorded`,
    /// and `now_ns` is `None` if it has stopped.
    pub fn buffer_use(&self, recorded: Duration, now_ns: Option<u64>) -> Option<BufferUse> {
        match &self.store {
            Store::Stream(_) => None,
            Store::Ring(ring) => Some(ring.usage(recorded, now_ns)),
        }
    }

    /// Has a buffer compress nothing for a while, since a provider [is falling behind](Drain::is_falling_behind).
    pub fn put_off_packing(&mut self) {
        if let Store::Ring(ring) = &mut self.store {
            ring.put_off_packing();
        }
    }

    /// What became of each provider's events.
    pub fn counts(&self) -> &[ProviderCounts] {
        self.tally.rows()
    }

    /// The dropped events, by cause.
    pub fn drops(&self) -> Vec<Drops> {
        self.tally.drops()
    }

    /// What else the recording lacks.
    pub fn missing(&self) -> &[Missing] {
        &self.missing
    }

    /// The keys whose values have been masked.
    pub fn masked_keys(&self) -> Vec<String> {
        self.masked_keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
    }

    /// Whether any span has had the `name` and `fields` of a span trigger.
    pub fn has_watched(&self, name: &str, fields: &FieldFilter) -> bool {
        self.triggers.has_matched(name, fields)
    }

    /// The names that spans had while a trigger had met none.
    pub fn span_names(&self) -> impl Iterator<Item = String> {
        self.triggers.seen_names()
    }

    /// The trace's pid for the process that the kernel called `pid` at `time_ns`.
    pub fn trace_pid(&mut self, pid: u64, time_ns: u64) -> u64 {
        self.lifetimes.at(pid, time_ns)
    }

    /// Starts taking a provider's events, beginning with its open spans. `comm` is the kernel's name for
    /// its program.
    pub fn admit(&mut self, drain: &Drain, comm: Option<String>, now_ns: u64) {
        let provider = drain.names().provider();
        let process = Process::new(provider.clone(), comm, now_ns);
        let (wanted, secrets, watch) = Default::default();
        self.members
            .insert(provider.id, Member { wanted, process, secrets, watch, read_until_ns: now_ns });
        for run in drain.open_spans() {
            let opening = Drained::Run {
                run: &run,
                addressee: None,
                categories: &[],
                waits: 0,
                has_alerts: false,
            };
            self.take(drain.names(), &opening, false);
        }
    }

    /// Gives a provider a row in the counts, even if it never writes.
    pub fn show_in_counts(&mut self, provider: &Provider) {
        self.tally.of(provider);
    }

    /// Stops taking a provider's events. `ended_ns` says when its process exited or called `exec`, if
    /// that is why. Its open spans then end there, marked as unfinished.
    pub fn dismiss(&mut self, provider: &Arc<Provider>, ended_ns: Option<u64>) {
        let member = self.members.remove(&provider.id);
        self.stack_outlet.iter_mut().for_each(|outlet| outlet.dismiss(provider, ended_ns));
        let Some(ended_ns) = ended_ns else { return };
        let departure = Delivery::Departure(
            member.as_ref().map_or(provider, |it| it.process.provider()).clone(),
        );
        if let Some(mut member) = member {
            member.watch.check_open(provider.pid, ended_ns, &mut self.notices);
            for run in member.process.end(ended_ns, &mut self.lifetimes) {
                self.deliver(Delivery::Run { run, may_drop: false }, Vec::new());
            }
        }
        self.deliver(departure, Vec::new());
    }

    /// Takes the recording's part of `drained`. Unless it `may_drop`, a stream that is backed up queues
    /// the events, up to its ceiling.
    pub fn take(&mut self, names: &Names, drained: &Drained, may_drop: bool) {
        let provider = names.provider();
        let Some(member) = self.members.get_mut(&provider.id) else { return };
        member.wanted.learn(names, &self.selection);
        let (time_ns, count, cause) = match *drained {
            Drained::Run { addressee: Some(other), .. } if other != self.id => return,
            Drained::Run { run, addressee, categories, waits, has_alerts } => {
                self.tally.of(provider).waits += waits;
                if has_alerts {
                    self.notices.extend(watch::alerts(run, names));
                }
                let open = split_records(&run.open_before)
                    .map(|begin| EventHeader::from_bits(begin[0]).category());
                let wants_all = addressee.is_some()
                    || categories.iter().copied().chain(open).all(|it| member.wanted.has(it));
                let mut selected = match wants_all {
                    true => Run { records: Cow::Borrowed(&run.records), ..run.clone() },
                    false => select::by_category(run, |category| member.wanted.has(category)),
                };
                selected.summary.last_ns = run.summary.last_ns;
                self.take_run(selected, names, may_drop);
                let outlet = self.stack_outlet.as_mut().filter(|_| !wants_all);
                if let Some(count @ 1..) = outlet.map(|outlet| outlet.take(run, names, may_drop)) {
                    let (whose, cause) = (Dropped::Category(0), DropCause::SlowOutput);
                    self.take(
                        names,
                        &Drained::Dropped { whose, count, cause, time_ns: run.summary.last_ns },
                        may_drop,
                    );
                }
                return;
            }
            Drained::Dropped { whose: Dropped::Category(category), .. }
                if !member.wanted.has(category)
                    && self.stack_outlet.as_ref().is_none_or(|it| !it.wants(names, category)) =>
            {
                return;
            }
            Drained::Dropped { whose: Dropped::Addressed(id), .. }
                if id != self.id % MAX_RECORDINGS as u32 =>
            {
                return;
            }
            Drained::Dropped { count, time_ns, cause, .. } => (time_ns, count, cause),
            Drained::Malformed { time_ns } => {
                self.tally.of(provider).malformed += 1;
                (time_ns, 1, DropCause::Malformed)
            }
        };
        if let Some(outlet) = &mut self.stack_outlet {
            outlet.note_drop(names, drained, cause, time_ns);
        }
        self.tally.add_dropped(provider, cause, count);
        member.process.note_drop(time_ns);
        let provider = member.process.identify(time_ns, &mut self.lifetimes);
        self.store.push(
            Item::Loss(Loss { provider, time_ns, count, cause }),
            may_drop,
            &mut self.tally,
        );
    }

    /// Takes a batch from one of the consumer's feeds. Returns whether there may be more at once.
    pub fn take_feed(&mut self, feed: &mut Feed) -> Result<bool, FeedError> {
        let (batch, missing, result) = feed.read(&mut self.lifetimes);
        missing.into_iter().for_each(|(missing, time_ns)| self.note_missing(missing, time_ns));
        if batch.bytes > 0 {
            let time_ns = batch.last_ns;
            self.store.push(Item::Feed(Arc::new(batch)), false, &mut self.tally);
            if matches!(&self.store, Store::Ring(ring) if ring.is_full()) {
                let cause = DropCause::RecordingBufferFull.words();
                self.note_missing(Missing::new("the later samples and switches", cause), time_ns);
            }
        }
        result
    }

    /// Has every file of the recording say what it lacks. `missing` has the kernel's pid.
    pub fn note_missing(&mut self, mut missing: Missing, now_ns: u64) {
        if self.missing.len() >= MAX_MISSING && !self.missing.contains(&missing) {
            missing = Missing::new("more than it can list", "there were too many such notes");
        }
        if !self.missing.contains(&missing) {
            self.missing.push(missing.clone());
            missing.pid = self.lifetimes.at(missing.pid, now_ns);
            self.store.push(
                Item::Note(Note::Missing(missing.into(), now_ns)),
                false,
                &mut self.tally,
            );
        }
    }

    /// Says that a provider has been read up to `time_ns`, and fires for its spans that were open then.
    pub fn note_read(&mut self, provider: &Provider, time_ns: u64) {
        if let Some(member) = self.members.get_mut(&provider.id) {
            member.read_until_ns = time_ns;
            member.watch.check_open(provider.pid, time_ns, &mut self.notices);
        }
    }

    /// The alerts and slow spans since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Stores the runs that need wait no longer, and passes on raw stacks and what a stream holds.
    pub fn flush(&mut self) {
        self.stack_outlet.iter_mut().for_each(StackOutlet::flush);
        if !self.flows.is_empty() {
            self.release_flows(self.members.values().map(|it| it.read_until_ns).min());
        }
        match &mut self.store {
            Store::Stream(stream) => stream.flush(&mut self.tally),
            Store::Ring(ring) => ring.catch_up(),
        }
    }

    /// Makes the trace complete as of `time_ns`, for a flush, a snapshot or a stop. `is_final` also closes
    /// a stream's gaps, however far behind its output is.
    pub fn complete(&mut self, time_ns: u64, is_final: bool) {
        self.release_flows(None);
        let note = |Member { process, read_until_ns, .. }: &Member| {
            let Provider { name, pid, .. } = &**process.provider();
            if *read_until_ns >= time_ns {
                return process.has_open_spans().then_some(Note::StillOpen { pid: *pid, time_ns });
            }
            // A stream gets these events later, and a stop counts them as dropped.
            let what = format!("the latest events of {name} (pid {})", kernel_id(*pid));
            let missing = Missing { pid: *pid, ..Missing::new(what, DropCause::Unread.words()) };
            (self.stream().is_none() && !is_final).then(|| Note::Missing(missing.into(), time_ns))
        };
        let notes = self.members.values().filter_map(note).collect();
        match &mut self.store {
            Store::Stream(stream) => stream.complete(notes, is_final, &mut self.tally),
            Store::Ring(ring) => ring.set_closing_notes(notes, time_ns),
        }
    }

    /// Empties a buffer, and its counts.
    pub fn clear(&mut self) {
        if let Store::Ring(ring) = &mut self.store {
            ring.clear();
            self.tally = Tally::default();
        }
    }

    fn take_run(&mut self, mut run: Run, names: &Names, may_drop: bool) {
        let Some(member) = self.members.get_mut(&run.provider.id) else { return };
        if !member.process.identify_run(&mut run, &mut self.lifetimes) {
            return;
        }
        member.secrets.mask(&mut run, names, &self.selection.redactor, &mut self.masked_keys);
        let flows = self.flows.separate(&mut run);
        member.process.follow_spans(&mut run);
        if !self.triggers.is_empty() {
            member.watch.observe(&run, names, &mut self.triggers, &mut self.notices);
        }
        self.deliver(Delivery::Run { run, may_drop }, flows);
    }

    fn deliver(&mut self, delivery: Delivery, flows: Vec<FlowEvent>) {
        match self.flows.add(delivery, flows, self.members.len() == 1) {
            Some(delivery) => self.store.deliver(delivery, &mut self.tally),
            None if self.flows.is_full() => self.release_flows(None),
            None => {}
        }
    }

    /// Stores the queued runs up to `time_ns`, or all of them.
    fn release_flows(&mut self, time_ns: Option<u64>) {
        while let Some(delivery) = self.flows.next(time_ns.unwrap_or(u64::MAX)) {
            self.store.deliver(delivery, &mut self.tally);
        }
    }
}
