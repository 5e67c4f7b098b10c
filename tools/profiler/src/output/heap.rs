//! Pairs sampled allocations with their frees, and writes both.
//!
//! A free can come before its allocation: it may be on a thread that was read first, or the allocation
//! may await its names. A block whose free may have been lost is written as freed at an unknown time,
//! so that it never passes for a leak.

use super::counters::LiveCounters;
use crate::heap_totals::HeapTotals;
use crate::source::{HeapChange, SampledBlock};
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::heap::HEAP_ENDED;
use fxtrace_format::stacks::{Block, Frame, Kind, Sample, Stack};
use fxtrace_ipc::heap::{BlockId, LIBRARY_NAME};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How long a free, or the end of a program, waits for allocations that came before it. Most of the frees
/// that wait in vain are of blocks from before the recording, or of a parent's.
const PATIENCE_NS: u64 = 60_000_000_000;
const MAX_TRIMMED_STACKS: usize = 1 << 16;

#[derive(Default)]
pub struct Heaps {
    by_provider: FxHashMap<u32, Heap>,
    output: HeapOutput,
    /// By the address of the whole stack. Holding that stack keeps its address taken.
    trimmed: FxHashMap<usize, [Stack; 2]>,
    blocks: u64,
    now_ns: u64,
    swept_ns: u64,
}

#[derive(Default)]
struct HeapOutput {
    counters: LiveCounters,
    totals: HeapTotals,
}

#[derive(Default)]
struct Heap {
    /// Known from its first allocation until its end is written.
    pid: Option<u32>,
    live: FxHashMap<BlockId, Sample>,
    /// The time of each free whose allocation has not come, and when the free came.
    early_frees: FxHashMap<BlockId, (u64, u64)>,
    delayed_ns: u64,
    caught_up_ns: u64,
    /// The frees of blocks that were allocated before this time may be lost.
    unknown_before_ns: u64,
    /// When the program ended, and when that news came.
    ended: Option<(u64, u64)>,
}

impl Heaps {
    pub fn totals(&self) -> HeapTotals {
        self.output.totals
    }

    pub fn begin_batch(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
    }

    pub fn allocate(&mut self, mut sample: Sample, block: SampledBlock, writer: &mut TraceWriter) {
        self.blocks += 1;
        sample.block =
            Some(Box::new(Block { id: self.blocks, size: block.size, ..Block::default() }));
        sample.stack = self.trim(sample.stack);
        self.output.write(&sample, writer);
        let (heap, time_ns) = (self.by_provider.entry(block.provider).or_default(), sample.time_ns);
        heap.pid = Some(sample.pid);
        if let Some((freed_ns, _)) = heap.early_frees.remove(&block.id) {
            self.output.free(&sample, freed_ns, writer);
        } else if time_ns < heap.unknown_before_ns {
            self.output.give_up(&sample, heap.unknown_before_ns, writer);
        } else if let Some(same_id) = heap.live.insert(block.id, sample) {
            self.output.give_up(&same_id, time_ns, writer);
        }
    }

    pub fn change(
        &mut self,
        provider: u32,
        time_ns: u64,
        change: HeapChange,
        writer: &mut TraceWriter,
    ) {
        let heap = self.by_provider.entry(provider).or_default();
        match change {
            HeapChange::Freed(id) => match heap.live.remove(&id) {
                Some(sample) => self.output.free(&sample, time_ns, writer),
                None => _ = heap.early_frees.insert(id, (time_ns, self.now_ns)),
            },
            HeapChange::FreesDelayed => heap.delayed_ns = heap.delayed_ns.max(time_ns),
            HeapChange::CaughtUp => heap.caught_up_ns = heap.caught_up_ns.max(time_ns),
            HeapChange::FreesLost => heap.give_up_before(time_ns, &mut self.output, writer),
            HeapChange::Ended => heap.ended = Some((time_ns, self.now_ns)),
        }
    }

    /// A flush completes a file, whose live heap must be right. `holds_samples` says that some
    /// allocations may come much later.
    pub fn end_batch(&mut self, is_flush: bool, holds_samples: bool, writer: &mut TraceWriter) {
        for heap in self.by_provider.values_mut() {
            if (is_flush || heap.ended.is_some()) && heap.delayed_ns > heap.caught_up_ns {
                let delayed_ns = std::mem::take(&mut heap.delayed_ns);
                heap.give_up_before(delayed_ns, &mut self.output, writer);
            }
        }
        self.output.counters.write_changes(writer);
        for heap in self.by_provider.values_mut() {
            if let Some((ended_ns, _)) = heap.ended
                && let Some(pid) = heap.pid.take()
            {
                let _ = writer.write_note(pid.into(), ended_ns, HEAP_ENDED, &[]);
                let live = std::mem::take(&mut heap.live).into_values().map(|it| it.weight);
                self.output.counters.forget(pid, live.fold(0, u64::saturating_add));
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

    fn trim(&mut self, stack: Stack) -> Stack {
        if self.trimmed.len() >= MAX_TRIMMED_STACKS {
            self.trimmed.clear();
        }
        let [_, trimmed] = self.trimmed.entry(Arc::as_ptr(&stack).addr()).or_insert_with(|| {
            let trimmed = without_sampler(&stack);
            [stack, trimmed]
        });
        trimmed.clone()
    }
}

/// Leaves out the frames of the preloaded library, and those from `fxtrace::Heap` to the leaf.
fn without_sampler(stack: &Stack) -> Stack {
    let is_wrapper = |frame: &Frame| {
        frame.function.trim_start_matches('<').starts_with("fxtrace::heap::")
            || frame.file.ends_with("src/heap/allocator.rs")
    };
    let others = stack.iter().filter(|frame| !frame.module.path.contains(LIBRARY_NAME));
    others.take_while(|frame| !is_wrapper(frame)).cloned().collect()
}

impl Heap {
    fn give_up_before(&mut self, time_ns: u64, output: &mut HeapOutput, writer: &mut TraceWriter) {
        self.unknown_before_ns = self.unknown_before_ns.max(time_ns);
        for (_, sample) in self.live.extract_if(|_, it| it.time_ns <= time_ns) {
            output.give_up(&sample, time_ns, writer);
        }
    }
}

impl HeapOutput {
    fn write(&mut self, sample: &Sample, writer: &mut TraceWriter) {
        writer.write_sample(sample);
        self.totals.add(sample);
        self.counters.count(sample, writer);
    }

    fn free(&mut self, allocation: &Sample, time_ns: u64, writer: &mut TraceWriter) {
        self.write(&allocation.of_same_block(Kind::Free, time_ns), writer);
    }

    fn give_up(&mut self, allocation: &Sample, time_ns: u64, writer: &mut TraceWriter) {
        self.write(&allocation.unknown_free(time_ns), writer);
    }
}
