//! What a recording is made of.

use crate::feed_batch::FeedBatch;
use crate::tally::DropCause;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Missing, STILL_OPEN};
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
    pub cause: DropCause,
}

impl Loss {
    /// Adds a later loss of the same provider and cause.
    fn merge(&mut self, later: &Self) {
        self.count = self.count.saturating_add(later.count);
        self.time_ns = self.time_ns.max(later.time_ns);
    }

    pub fn write(&self, writer: &mut TraceWriter) {
        writer.write_loss(&self.provider, self.time_ns, self.count, self.cause.words());
    }
}

/// Losses that cannot be written yet, by provider and cause.
#[derive(Default)]
pub(crate) struct PendingLosses(FxHashMap<(u32, DropCause), Loss>);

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

/// An instant from tracing itself.
#[derive(Clone)]
pub(crate) enum Note {
    Missing(Arc<Missing>, u64),
    StillOpen { pid: u64, time_ns: u64 },
}

impl Note {
    /// More than a note takes in a file, with its definitions but without its texts.
    const BYTES: usize = 256;

    pub fn write(&self, writer: &mut TraceWriter) {
        match *self {
            Self::Missing(ref missing, time_ns) => writer.write_missing(missing, time_ns),
            Self::StillOpen { pid, time_ns } => {
                _ = writer.write_note(pid, time_ns, STILL_OPEN, &[])
            }
        }
    }
}

pub(crate) enum Item<'a> {
    Run(Run<'a>),
    Loss(Loss),
    Feed(Arc<FeedBatch>),
    Note(Note),
}

impl Item<'_> {
    pub fn write(&self, writer: &mut TraceWriter) {
        match self {
            Self::Run(run) => writer.write_run(run),
            Self::Loss(loss) => loss.write(writer),
            Self::Feed(batch) => batch.write(writer),
            Self::Note(note) => note.write(writer),
        }
    }

    /// The time of the item's latest record, or 0.
    pub fn last_ns(&self) -> u64 {
        match self {
            Self::Run(run) => run.summary.last_ns,
            Self::Loss(loss) => loss.time_ns,
            Self::Feed(batch) => batch.last_ns,
            Self::Note(Note::Missing(_, time_ns) | Note::StillOpen { time_ns, .. }) => *time_ns,
        }
    }

    /// `None` for what does not come from a provider.
    pub fn provider(&self) -> Option<&Arc<Provider>> {
        match self {
            Self::Run(Run { provider, .. }) | Self::Loss(Loss { provider, .. }) => Some(provider),
            Self::Feed(_) | Self::Note(_) => None,
        }
    }

    /// About how much memory the item takes when stored, which is at least its size in a file.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Run(run) => (run.records.len() + run.open_after.len()) * WORD_BYTES,
                Self::Loss(_) => 0,
                Self::Feed(batch) => batch.bytes,
                Self::Note(Note::Missing(it, _)) => Note::BYTES + it.what.len() + it.cause.len(),
                Self::Note(Note::StillOpen { .. }) => Note::BYTES,
            }
    }

    pub fn into_stored(self) -> Item<'static> {
        match self {
            Self::Run(run) => Item::Run(run.to_stored()),
            Self::Loss(loss) => Item::Loss(loss),
            Self::Feed(batch) => Item::Feed(batch),
            Self::Note(note) => Item::Note(note),
        }
    }
}
