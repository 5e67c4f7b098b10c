//! Writes a recording out as it happens: the streaming mode.

use crate::earlier_state::EarlierState;
use crate::item::{Item, Loss, Note, PendingLosses};
use crate::select;
use crate::sink::Sink;
use crate::tally::{DropCause, Tally};
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::{Completeness, Missing, Origin};
use fxtrace_format::record::split_records;
use fxtrace_format::writer::{OpenSpans, Provider, Run, shared_span_words};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Large enough to make a system call and a wake-up cheap, and small enough to stay in the cache.
const BATCH_BYTES: usize = 1 << 20;
/// An output that takes batches at once needs no wake-up, so they can stay in a nearer cache.
const DIRECT_BATCH_BYTES: usize = 96 << 10;
/// Under a size limit, this much stays free for the records that close the trace.
const CLOSING_BYTES: u64 = 512;

/// The sizes that bound a [`Stream`], before any compression.
#[derive(Clone, Copy, Debug)]
pub struct StreamLimits {
    /// How much may await the output before events are dropped or held back.
    pub queue_bytes: usize,
    /// How much may await the output before even events that should be held back are dropped.
    pub ceiling_bytes: usize,
    /// The size at which the stream ends.
    pub max_bytes: Option<u64>,
    /// The size at which the stream goes on in a new output.
    pub rotate_bytes: Option<u64>,
}

/// A thread whose latest runs were dropped.
struct Gap {
    open_before: OpenSpans,
    /// The thread's state now.
    after: Run<'static>,
    events: u64,
    last_ns: u64,
}

/// Turns a recording's items into a trace, and queues that for a [`Sink`].
pub struct Stream {
    writer: TraceWriter,
    sink: Sink,
    /// The last batch, if the output took it at once.
    returned_batch: Option<Vec<u64>>,
    limits: StreamLimits,
    origin: fn() -> Origin,
    /// The size of the outputs before this one.
    earlier_bytes: u64,
    /// The size of what this output had to repeat from the earlier ones.
    opening_bytes: u64,
    rotations: u64,
    earlier: EarlierState,
    gaps: FxHashMap<(u32, u64), Gap>,
    pending_losses: PendingLosses,
    /// Providers that left during a gap.
    departed: Vec<Arc<Provider>>,
    is_at_max_size: bool,
    /// What the trace last said of its own end.
    completeness: Completeness,
    /// The time of the latest record that was written.
    last_ns: u64,
    /// What every file of the recording lacks.
    missing: Vec<Arc<Missing>>,
}

impl Stream {
    /// Starts the trace. `origin` is asked at the start of each output.
    pub fn new(sink: Sink, limits: StreamLimits, origin: fn() -> Origin) -> Self {
        let mut stream = Self {
            writer: TraceWriter::new(Some(&origin())),
            sink,
            returned_batch: None,
            limits,
            origin,
            earlier_bytes: 0,
            opening_bytes: 0,
            rotations: 0,
            earlier: EarlierState::default(),
            gaps: FxHashMap::default(),
            pending_losses: PendingLosses::default(),
            departed: Vec::new(),
            is_at_max_size: false,
            completeness: Completeness::Complete,
            last_ns: 0,
            missing: Vec::new(),
        };
        stream.mark(Completeness::Growing);
        stream.send();
        stream
    }

    /// The sink.
    pub fn sink(&self) -> &Sink {
        &self.sink
    }

    /// Whether the output is so far behind that more would be dropped.
    pub fn is_backed_up(&self) -> bool {
        // Resuming only at half keeps a slow output's trace from being all gaps.
        let is_in_gap = !self.gaps.is_empty() || !self.pending_losses.is_empty();
        self.sink.queued_bytes() > self.limits.queue_bytes >> u8::from(is_in_gap)
    }

    /// Whether the output is so far behind that nothing more is queued for any reason.
    pub fn is_at_ceiling(&self) -> bool {
        self.sink.queued_bytes() > self.limits.ceiling_bytes
    }

    /// Whether the stream has reached its maximum size, and takes no more.
    pub fn is_at_max_size(&self) -> bool {
        self.is_at_max_size
    }

    /// How often the stream has gone on in a new output.
    pub fn rotations(&self) -> u64 {
        self.rotations
    }

    pub(crate) fn push(&mut self, item: Item, may_drop: bool, tally: &mut Tally) {
        if self.is_at_max_size {
            return;
        }
        match item {
            Item::Run(run) if (may_drop && self.is_backed_up()) || self.is_at_ceiling() => {
                self.drop_run(run, tally)
            }
            Item::Loss(loss) if self.is_backed_up() => self.pending_losses.add(loss),
            item => {
                self.close_gaps(tally);
                self.write(item, tally);
            }
        }
        let batch_bytes =
            if self.returned_batch.is_some() { DIRECT_BATCH_BYTES } else { BATCH_BYTES };
        if self.writer.pending_bytes() >= batch_bytes.min(self.limits.queue_bytes / 4) {
            self.send();
        }
    }

    /// Passes everything to the sink. Gaps stay open while the output is behind.
    pub(crate) fn flush(&mut self, tally: &mut Tally) {
        if !self.is_backed_up() {
            self.close_gaps(tally);
        }
        self.send();
    }

    /// Writes `notes`, and says that the trace may end here. Unless `is_final`, a gap prevents that.
    pub(crate) fn complete(&mut self, notes: Vec<Note>, is_final: bool, tally: &mut Tally) {
        if is_final || !self.is_backed_up() {
            self.close_gaps(tally);
            notes.into_iter().for_each(|note| self.push(Item::Note(note), false, tally));
            self.mark(Completeness::Complete);
        }
        self.send();
    }

    fn mark(&mut self, completeness: Completeness) {
        if std::mem::replace(&mut self.completeness, completeness) != completeness {
            self.writer.write_completeness(completeness);
        }
    }

    /// Says that a provider will write no more.
    pub(crate) fn dismiss(&mut self, provider: &Arc<Provider>) {
        let has_gap = self.gaps.keys().any(|(id, _)| *id == provider.id);
        if has_gap || self.pending_losses.iter().any(|loss| loss.provider.id == provider.id) {
            self.departed.push(provider.without_strings());
        } else {
            self.writer.forget(provider);
        }
        self.earlier.forget(provider);
    }

    fn write(&mut self, item: Item, tally: &mut Tally) {
        if self.is_at_max_size {
            return;
        }
        let (fixed, per_word, words) = match &item {
            Item::Run(run) => {
                let (fixed, per_word) = self.writer.bytes_needed(run);
                (fixed, per_word, run.records.len() as u64)
            }
            other => (other.bytes() as u64, 1, 0),
        };
        let size = self.writer.total_bytes();
        let is_too_large = |limit| size + fixed + per_word * words > limit;
        if self.limits.rotate_bytes.is_some_and(is_too_large) && size > 2 * self.opening_bytes {
            self.rotate();
        }
        let used = self.earlier_bytes + self.writer.total_bytes() + CLOSING_BYTES;
        if let Some(max) =
            self.limits.max_bytes.filter(|max| used + fixed + per_word * words > *max)
        {
            self.is_at_max_size = true;
            if let (Item::Run(run), Some(room)) = (&item, max.checked_sub(used + fixed)) {
                self.put(Item::Run(select::prefix(run, (room / per_word) as usize)), tally);
            }
            let missing = Missing::new("the rest of the recording", "it reached its maximum size");
            return self.writer.write_missing(&missing, self.last_ns);
        }
        self.put(item, tally);
    }

    fn put(&mut self, item: Item, tally: &mut Tally) {
        self.mark(Completeness::Growing);
        item.write(&mut self.writer);
        self.last_ns = self.last_ns.max(item.last_ns());
        match &item {
            Item::Run(run) => tally.of(&run.provider).add_run(run),
            Item::Note(Note::Missing(it, _)) if it.until_ns.is_none() => {
                self.missing.push(it.clone())
            }
            _ => {}
        }
        if self.limits.rotate_bytes.is_some() {
            self.earlier.absorb(&item);
        }
    }

    fn rotate(&mut self) {
        self.mark(Completeness::Complete);
        self.send();
        self.sink.next_output();
        self.earlier_bytes += self.writer.total_bytes();
        self.rotations += 1;
        self.writer = TraceWriter::new(Some(&(self.origin)()));
        self.mark(Completeness::Growing);
        self.send();
        self.missing.iter().for_each(|missing| self.writer.write_missing(missing, self.last_ns));
        self.earlier.items().iter().for_each(|item| item.write(&mut self.writer));
        self.opening_bytes = self.writer.total_bytes();
    }

    fn drop_run(&mut self, run: Run, tally: &mut Tally) {
        tally.add_dropped(&run.provider, DropCause::SlowOutput, run.summary.events);
        let key = (run.provider.id, run.tid);
        let (open_before, events) = self
            .gaps
            .remove(&key)
            .map_or((run.open_before.clone(), 0), |it| (it.open_before, it.events));
        let events = events + run.summary.events;
        let gap = Gap { open_before, after: run.after(), events, last_ns: run.summary.last_ns };
        // With no span open on either side there is nothing to repair, and brief threads cost no memory.
        if gap.open_before.is_empty() && (run.open_after.is_empty() || run.is_last) {
            self.pending_losses.add(gap.loss(0));
            self.writer.forget_thread(&run.provider, run.tid);
        } else {
            self.gaps.insert(key, gap);
        }
    }

    fn close_gaps(&mut self, tally: &mut Tally) {
        if self.is_at_max_size || (self.gaps.is_empty() && self.pending_losses.is_empty()) {
            return;
        }
        for gap in std::mem::take(&mut self.gaps).into_values() {
            // A span that began in the gap and is still open gets into the trace after all.
            let open = &gap.after.open_after;
            let begun = split_records(&open[shared_span_words(&gap.open_before, open)..]);
            let recovered = gap.events.min(select::summarize(begun).events);
            tally.recover(&gap.after.provider, DropCause::SlowOutput, recovered);
            self.pending_losses.add(gap.loss(recovered));
            self.write(Item::Run(gap.after), tally);
        }
        for loss in std::mem::take(&mut self.pending_losses).iter() {
            self.write(Item::Loss(loss.clone()), tally);
        }
        std::mem::take(&mut self.departed).iter().for_each(|provider| self.dismiss(provider));
    }

    fn send(&mut self) {
        if self.writer.pending_bytes() > 0 {
            let spare = self.returned_batch.take().unwrap_or_else(|| self.sink.spare_batch());
            self.returned_batch = self.sink.write(self.writer.take(spare), self.last_ns);
        }
    }
}

impl Gap {
    fn loss(&self, recovered: u64) -> Loss {
        Loss {
            provider: self.after.provider.clone(),
            time_ns: self.last_ns,
            count: self.events - recovered,
            cause: DropCause::SlowOutput,
        }
    }
}
