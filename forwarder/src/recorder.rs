//! One recording's share of what the providers write.

use crate::drain::{Drain, Drained};
use crate::feed::{Feed, FeedBatch, FeedError};
use crate::item::{Item, Loss};
use crate::names::Names;
use crate::ring::Ring;
use crate::select;
use crate::sink::Sink;
use crate::stream::Stream;
use crate::tally::{ProviderCounts, Tally};
use crate::watch::{self, Notice, SpanTrigger, SpanWatch};
use fxtrace_format::categories::{CategoryFilter, Level};
use fxtrace_format::record::{EventHeader, split_records};
use fxtrace_format::writer::{Provider, Run};
use fxtrace_ipc::buffer::names::OWN_CATEGORY_INDEX;
use fxtrace_ipc::buffer::{Dropped, MAX_RECORDINGS};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;

/// What a recording takes.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Its categories.
    pub categories: CategoryFilter,
    /// Its most verbose level.
    pub level: Level,
    /// The spans that it watches.
    pub span_triggers: Vec<SpanTrigger>,
}

/// Where a recording's events go.
#[allow(missing_docs, reason = "each is described at its type")]
pub enum Store {
    Stream(Box<Stream>),
    Ring(Box<Ring>),
}

#[derive(Default)]
struct Member {
    /// By string index.
    wants: Vec<bool>,
    known_categories: usize,
    watch: SpanWatch,
}

impl Member {
    fn learn_categories(&mut self, names: &Names, selection: &Selection) {
        let known = std::mem::replace(&mut self.known_categories, names.categories().len());
        if known == self.known_categories {
            return;
        }
        for category in names.categories().skip(known) {
            self.wants.resize(usize::from(category.index), false);
            let is_selected =
                selection.categories.matches(names.provider().name.as_bytes(), category.text);
            self.wants.push(is_selected && category.level <= selection.level);
        }
    }

    fn wants(&self, category: u16) -> bool {
        category <= OWN_CATEGORY_INDEX || self.wants.get(usize::from(category)) == Some(&true)
    }
}

/// Selects, counts and stores one recording's events.
pub struct Recorder {
    id: u32,
    selection: Selection,
    store: Store,
    members: FxHashMap<u32, Member>,
    tally: Tally,
    notices: Vec<Notice>,
}

impl Recorder {
    /// A recorder for the recording that providers know by `id`.
    pub fn new(id: u32, selection: Selection, store: Store) -> Self {
        Self {
            id,
            selection,
            store,
            members: FxHashMap::default(),
            tally: Tally::default(),
            notices: Vec::new(),
        }
    }

    /// What it takes.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// What became of each provider's events.
    pub fn counts(&self) -> &[ProviderCounts] {
        &self.tally.rows
    }

    /// Starts taking a provider's events, beginning with its open spans.
    pub fn admit(&mut self, drain: &Drain) {
        self.tally.of(drain.names().provider());
        self.members.insert(drain.names().provider().id, Member::default());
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

    /// Stops taking a provider's events. `has_left` says that there will never be more.
    pub fn dismiss(&mut self, provider: &Arc<Provider>, has_left: bool) {
        self.members.remove(&provider.id);
        match &mut self.store {
            Store::Stream(stream) if has_left => stream.dismiss(provider),
            Store::Ring(ring) if has_left => ring.dismiss(provider),
            _ => {}
        }
    }

    /// Takes its part of `drained`. Unless it `may_drop`, a backed-up stream queues it up to its ceiling.
    pub fn take(&mut self, names: &Names, drained: &Drained, may_drop: bool) {
        let provider = names.provider();
        let Some(member) = self.members.get_mut(&provider.id) else { return };
        member.learn_categories(names, &self.selection);
        let loss = |time_ns, count, cause| {
            Item::Loss(Loss { provider: provider.clone(), time_ns, count, cause })
        };
        let item = match *drained {
            Drained::Run { addressee: Some(other), .. } if other != self.id => return,
            Drained::Run { run, addressee, categories, waits, has_alerts } => {
                self.tally.of(provider).waits += waits;
                if has_alerts {
                    self.notices.extend(watch::alerts(run, names));
                }
                let open = split_records(&run.open_before)
                    .map(|begin| EventHeader::from_bits(begin[0]).category());
                let run = match addressee.is_some()
                    || categories.iter().copied().chain(open).all(|it| member.wants(it))
                {
                    true => Run { records: Cow::Borrowed(&run.records), ..run.clone() },
                    false => select::by_category(run, |category| member.wants(category)),
                };
                if !self.selection.span_triggers.is_empty() {
                    member.watch.observe(
                        &run,
                        names,
                        &self.selection.span_triggers,
                        &mut self.notices,
                    );
                }
                let says_nothing =
                    run.records.is_empty() && run.open_before.is_empty() && !run.is_last;
                if says_nothing {
                    return;
                }
                Item::Run(run)
            }
            Drained::Dropped { whose: Dropped::Category(category), .. }
                if !member.wants(category) =>
            {
                return;
            }
            Drained::Dropped { whose: Dropped::Addressed(id), .. }
                if id != self.id % MAX_RECORDINGS as u32 =>
            {
                return;
            }
            Drained::Dropped { count, time_ns, .. } => {
                self.tally.of(provider).add_dropped(count);
                loss(time_ns, count, "the program could not write them")
            }
            Drained::Malformed { time_ns } => {
                self.tally.of(provider).malformed += 1;
                self.tally.of(provider).add_dropped(1);
                loss(time_ns, 1, "a malformed record, which cost the rest of its chunk too")
            }
        };
        self.push(item, may_drop);
    }

    /// Takes a batch from the consumer's feed. Returns whether there may be more at once.
    pub fn take_feed(&mut self, feed: &mut Feed) -> Result<bool, FeedError> {
        let mut batch = FeedBatch::default();
        let result = feed.read(&mut batch);
        if batch.bytes > 0 {
            self.push(Item::Feed(Arc::new(batch)), false);
        }
        result
    }

    /// Fires for the provider's spans that were still open at `time_ns`, up to which it has been read.
    pub fn check_open_spans(&mut self, provider: &Provider, time_ns: u64) {
        if let Some(member) = self.members.get_mut(&provider.id) {
            member.watch.check_open(provider.pid, time_ns, &mut self.notices);
        }
    }

    /// The alerts and slow spans since the last call.
    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Passes what a stream holds to its sink. `is_final` also closes its gaps, however far behind it is.
    pub fn flush(&mut self, is_final: bool) {
        if let Store::Stream(stream) = &mut self.store {
            stream.flush(is_final, &mut self.tally);
        }
    }

    /// Empties a ring, and its counts.
    pub fn clear(&mut self) {
        if let Store::Ring(ring) = &mut self.store {
            ring.clear();
            self.tally = Tally::default();
        }
    }

    /// The stream, unless the recording keeps a buffer.
    pub fn stream(&self) -> Option<&Stream> {
        match &self.store {
            Store::Stream(stream) => Some(stream),
            Store::Ring(_) => None,
        }
    }

    /// A stream's sink.
    pub fn sink(&self) -> Option<&Sink> {
        match &self.store {
            Store::Stream(stream) => Some(stream.sink()),
            Store::Ring(_) => None,
        }
    }

    fn push(&mut self, item: Item, may_drop: bool) {
        match &mut self.store {
            Store::Stream(stream) => stream.push(item, may_drop, &mut self.tally),
            Store::Ring(ring) => ring.push(item, &mut self.tally),
        }
    }
}
