//! Pairs sampled allocations with their frees, and writes both.
//!
//! A free can come before its allocation: it may be on a thread that was read first, or the allocation
//! may await its names. A block whose free may have been lost is written as freed at an unknown time,
//! so that it never passes for a leak.

use crate::source::{HeapChange, SampledBlock};
use crate::summary::Summary;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::conventions::heap::{HEAP_COUNTER, HEAP_ENDED, LIVE};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, Record, Thread, Value};
use fxtrace_format::stacks::{Block, Frame, Kind, Sample, Stack};
use fxtrace_ipc::heap::{BlockId, LIBRARY_NAME};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A process's counter gets at most one value in this time.
const COUNTER_PERIOD_NS: u64 = 1_000_000;
/// How long a free, or the end of a program, waits for allocations that came before it. Most of the frees
/// that wait in vain are of blocks from before the recording, or of a parent's.
const PATIENCE_NS: u64 = 60_000_000_000;
const MAX_TRIMMED_STACKS: usize = 1 << 16;

#[derive(Default)]
pub struct Heaps {
    by_provider: FxHashMap<u32, Heap>,
    /// By the address of the whole stack. Holding that stack keeps its address taken.
    trimmed: FxHashMap<usize, [Stack; 2]>,
    blocks: u64,
    now_ns: u64,
    swept_ns: u64,
}

#[derive(Default)]
struct Heap {
    /// 0 until its first allocation.
    pid: u32,
    live: FxHashMap<BlockId, Sample>,
    live_bytes: u64,
    /// The time of each free whose allocation has not come, and when the free came.
    early_frees: FxHashMap<BlockId, (u64, u64)>,
    delayed_ns: u64,
    caught_up_ns: u64,
    /// The frees of blocks that were allocated before this time may be lost.
    unknown_before_ns: u64,
    changed_ns: u64,
    /// The time of the oldest change that the counter does not show.
    uncounted_since_ns: Option<u64>,
    /// When the program ended, and when that news came.
    ended: Option<(u64, u64)>,
    is_end_written: bool,
}

impl Heaps {
    pub fn begin_batch(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    pub fn allocate(
        &mut self,
        mut sample: Sample,
        SampledBlock { provider, id, size }: SampledBlock,
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        self.blocks += 1;
        sample.block = Some(Box::new(Block { id: self.blocks, size, ..Block::default() }));
        sample.stack = self.trim(sample.stack);
        writer.write_sample(&sample);
        summary.heap.add(&sample);
        let (heap, time_ns) = (self.by_provider.entry(provider).or_default(), sample.time_ns);
        (heap.pid, heap.is_end_written) = (sample.pid, false);
        heap.note_change(time_ns, writer);
        heap.live_bytes = heap.live_bytes.wrapping_add(sample.weight);
        if let Some((freed_ns, _)) = heap.early_frees.remove(&id) {
            heap.free(&sample, freed_ns, false, writer, summary);
        } else if time_ns < heap.unknown_before_ns {
            heap.free(&sample, heap.unknown_before_ns, true, writer, summary);
        } else if let Some(same_id) = heap.live.insert(id, sample) {
            heap.free(&same_id, time_ns, true, writer, summary);
        }
    }

    pub fn change(
        &mut self,
        (provider, time_ns, change): (u32, u64, HeapChange),
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        let heap = self.by_provider.entry(provider).or_default();
        match change {
            HeapChange::Freed(id) => match heap.live.remove(&id) {
                Some(sample) => heap.free(&sample, time_ns, false, writer, summary),
                None => _ = heap.early_frees.insert(id, (time_ns, self.now_ns)),
            },
            HeapChange::FreesDelayed => heap.delayed_ns = heap.delayed_ns.max(time_ns),
            HeapChange::CaughtUp => heap.caught_up_ns = heap.caught_up_ns.max(time_ns),
            HeapChange::FreesLost => heap.give_up_before(time_ns, writer, summary),
            HeapChange::Ended => heap.ended = Some((time_ns, self.now_ns)),
        }
    }

    /// A flush completes a file, whose live heap must be right. `holds_samples` says that some
    /// allocations may come much later.
    pub fn end_batch(
        &mut self,
        (is_flush, holds_samples): (bool, bool),
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        for heap in self.by_provider.values_mut().filter(|it| !it.is_end_written) {
            if (is_flush || heap.ended.is_some()) && heap.delayed_ns > heap.caught_up_ns {
                let delayed_ns = std::mem::take(&mut heap.delayed_ns);
                heap.give_up_before(delayed_ns, writer, summary);
            }
            heap.write_counter(writer);
            if let Some((ended_ns, _)) = heap.ended.filter(|_| heap.pid != 0) {
                let _ = writer.write_note(heap.pid.into(), ended_ns, HEAP_ENDED, &[]);
                (heap.live, heap.is_end_written) = (FxHashMap::default(), true);
            }
        }
        if !holds_samples && self.now_ns >= self.swept_ns + PATIENCE_NS / 8 {
            self.swept_ns = self.now_ns;
            let is_recent = |(_, came_ns): (u64, u64)| self.now_ns < came_ns + PATIENCE_NS;
            self.by_provider.retain(|_, heap| {
                heap.early_frees.retain(|_, free| is_recent(*free));
                heap.ended.is_none_or(is_recent)
            });
        }
    }

    /// Leaves out the frames that took the sample.
    fn trim(&mut self, stack: Stack) -> Stack {
        if self.trimmed.len() >= MAX_TRIMMED_STACKS {
            self.trimmed.clear();
        }
        let [_, trimmed] = self.trimmed.entry(Arc::as_ptr(&stack).addr()).or_insert_with(|| {
            let trimmed = stack[..program_frames(&stack)].into();
            [stack, trimmed]
        });
        trimmed.clone()
    }
}

/// How many frames, from the root, are the program's. The preloaded `malloc` counts as one of them.
fn program_frames(stack: &[Arc<Frame>]) -> usize {
    let is_preloaded = |frame: &Arc<Frame>| frame.module.path.contains(LIBRARY_NAME);
    let preloaded = stack.iter().rev().take_while(|frame| is_preloaded(frame)).count();
    let is_sampler = |frame: &Arc<Frame>| {
        frame.function.trim_start_matches('<').starts_with("fxtrace::heap::")
            || frame.file.ends_with("src/heap/allocator.rs")
    };
    match preloaded {
        0 => stack.iter().position(is_sampler).filter(|count| *count > 0).unwrap_or(stack.len()),
        _ => stack.len() - preloaded + 1,
    }
}

impl Heap {
    fn free(
        &mut self,
        allocation: &Sample,
        time_ns: u64,
        is_unknown: bool,
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        let mut free = allocation.of_same_block(Kind::Free, time_ns);
        free.block.iter_mut().for_each(|block| block.is_unknown = is_unknown);
        writer.write_sample(&free);
        summary.heap.add(&free);
        self.note_change(free.time_ns, writer);
        self.live_bytes = self.live_bytes.wrapping_sub(free.weight);
    }

    fn give_up_before(&mut self, time_ns: u64, writer: &mut TraceWriter, summary: &mut Summary) {
        self.unknown_before_ns = self.unknown_before_ns.max(time_ns);
        let unknown: Vec<_> = self.live.extract_if(|_, it| it.time_ns <= time_ns).collect();
        unknown.iter().for_each(|(_, sample)| self.free(sample, time_ns, true, writer, summary));
    }

    /// Comes before the change to `live_bytes`.
    fn note_change(&mut self, time_ns: u64, writer: &mut TraceWriter) {
        if self.uncounted_since_ns.is_some_and(|it| time_ns.saturating_sub(it) >= COUNTER_PERIOD_NS)
        {
            self.write_counter(writer);
        }
        self.changed_ns = self.changed_ns.max(time_ns);
        self.uncounted_since_ns.get_or_insert(self.changed_ns);
    }

    fn write_counter(&mut self, writer: &mut TraceWriter) {
        if self.uncounted_since_ns.take().is_some() {
            write_counter(
                writer,
                self.pid,
                self.changed_ns,
                HEAP_COUNTER,
                &[(LIVE, self.live_bytes)],
            );
        }
    }
}

pub fn write_counter(
    writer: &mut TraceWriter,
    pid: u32,
    time_ns: u64,
    name: &str,
    series: &[(&str, u64)],
) {
    let main_thread = Thread { pid: pid.into(), tid: pid.into() };
    let arguments: Vec<_> =
        series.iter().map(|(name, value)| Argument::new(name, Value::U64(*value))).collect();
    let counter = Event::new(EventKind::Counter, time_ns, main_thread, OWN_CATEGORY, name);
    let written = writer
        .write_inline(&Record::Event(Event { arguments: Arguments::new(&arguments), ..counter }));
    debug_assert!(written.is_ok());
}
