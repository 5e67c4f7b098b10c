//! What a recording is made of.

use crate::feed::FeedBatch;
use fxtrace_format::TraceWriter;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, Run};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A full buffer or a stalled output remembers this many losses, and adds the rest to one of them.
const MAX_PENDING_LOSSES: usize = 4096;

/// Events of a provider that are not in the recording.
#[derive(Clone)]
pub(crate) struct Loss {
    pub provider: Arc<Provider>,
    pub time_ns: u64,
    pub count: u64,
    pub cause: &'static str,
}

impl Loss {
    /// Adds a later loss of the same provider and cause.
    fn merge(&mut self, later: &Self) {
        self.count = self.count.saturating_add(later.count);
        self.time_ns = self.time_ns.max(later.time_ns);
    }

    pub fn write(&self, writer: &mut TraceWriter) {
        writer.write_loss(&self.provider, self.time_ns, self.count, self.cause);
    }
}

/// Losses that cannot be written yet, by provider and cause.
#[derive(Default)]
pub(crate) struct PendingLosses(FxHashMap<(u32, &'static str), Loss>);

impl PendingLosses {
    pub fn add(&mut self, loss: Loss) {
        let (key, is_crowded) =
            ((loss.provider.id, loss.cause), self.0.len() >= MAX_PENDING_LOSSES);
        match self.0.get_mut(&key) {
            Some(pending) => pending.merge(&loss),
            None if is_crowded => self.0.values_mut().take(1).for_each(|it| it.merge(&loss)),
            None if loss.count == 0 => {}
            None => {
                _ = self.0.insert(key, Loss { provider: loss.provider.without_strings(), ..loss })
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Loss> {
        self.0.values()
    }
}

pub(crate) enum Item<'a> {
    Run(Run<'a>),
    Loss(Loss),
    Feed(Arc<FeedBatch>),
}

impl Item<'_> {
    pub fn write(&self, writer: &mut TraceWriter) {
        match self {
            Self::Run(run) => writer.write_run(run),
            Self::Loss(loss) => loss.write(writer),
            Self::Feed(batch) => batch.write(writer),
        }
    }

    /// `None` for the consumer's own feed.
    pub fn provider(&self) -> Option<&Arc<Provider>> {
        match self {
            Self::Run(Run { provider, .. }) | Self::Loss(Loss { provider, .. }) => Some(provider),
            Self::Feed(_) => None,
        }
    }

    /// About how much memory it takes when stored, and at least how much it takes in a file.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Run(run) => (run.records.len() + run.open_after.len()) * WORD_BYTES,
                Self::Loss(_) => 0,
                Self::Feed(batch) => batch.bytes,
            }
    }

    pub fn into_stored(self) -> Item<'static> {
        match self {
            Self::Run(run) => Item::Run(run.to_stored()),
            Self::Loss(loss) => Item::Loss(loss),
            Self::Feed(batch) => Item::Feed(batch),
        }
    }
}
