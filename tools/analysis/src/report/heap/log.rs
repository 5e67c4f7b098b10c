//! Keeps what the first pass sees of the heap: a few words for each sampled block.

use super::sites::Sites;
use crate::timeline::ResolvedEvent;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::conventions::heap::{ANONYMOUS, HEAP_COUNTER, MEMORY_COUNTER, RESIDENT};
use fxtrace_format::stacks::{Kind, Sample};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub(super) const NEVER: u64 = u64::MAX;

pub(super) struct LoggedBlock {
    /// 0 for a block from before the file.
    pub allocated_ns: u64,
    pub freed_ns: u64,
    pub bytes: u64,
    pub blocks: f32,
    pub tid: u32,
    /// Its number in [`Sites`], and that of the line that allocated it.
    pub site: u32,
    pub line: u32,
}

impl LoggedBlock {
    pub fn is_live_at(&self, time_ns: u64) -> bool {
        self.allocated_ns <= time_ns && time_ns < self.freed_ns
    }
}

#[derive(Default)]
pub(super) struct ProcessLog {
    pub blocks: Vec<LoggedBlock>,
    /// The times of its first and last heap samples.
    pub first_ns: u64,
    pub last_ns: u64,
    pub unknown_bytes: u64,
}

#[derive(Default)]
pub struct HeapLog {
    pub(super) processes: BTreeMap<u32, ProcessLog>,
    pub(super) sites: Sites,
    /// By pid: the highest resident memory, and the highest anonymous part.
    pub(super) memory: FxHashMap<u64, [u64; 2]>,
    /// By id and time of allocation: each live block's process, and its place there.
    live: FxHashMap<(u64, u64), (u32, usize)>,
}

impl HeapLog {
    pub fn add(&mut self, sample: &Sample) {
        let (Some(block), time_ns) = (&sample.block, sample.time_ns) else { return };
        let key = (block.id, sample.allocated_ns());
        let live = self.live.remove(&key);
        let pid = live.map_or(sample.pid, |(pid, _)| pid);
        let process = self
            .processes
            .entry(pid)
            .or_insert(ProcessLog { first_ns: time_ns, ..Default::default() });
        (process.first_ns, process.last_ns) =
            (process.first_ns.min(time_ns), process.last_ns.max(time_ns));
        if let Some(earlier) = live.map(|(_, index)| &mut process.blocks[index]) {
            earlier.freed_ns = time_ns.clamp(earlier.allocated_ns, NEVER - 1);
            let unknown_bytes = if block.is_unknown { earlier.bytes } else { 0 };
            process.unknown_bytes = process.unknown_bytes.saturating_add(unknown_bytes);
        }
        if sample.kind != Kind::Free {
            let (site, line) = self.sites.number(&sample.stack);
            self.live.insert(key, (pid, process.blocks.len()));
            process.blocks.push(LoggedBlock {
                allocated_ns: if sample.kind == Kind::Alloc {
                    time_ns.clamp(1, NEVER - 1)
                } else {
                    0
                },
                freed_ns: NEVER,
                bytes: sample.weight,
                blocks: sample.blocks() as f32,
                tid: sample.tid,
                site,
                line,
            });
        }
    }

    /// Takes a counter, and says whether it is one of a heap profile's, which have no other use in a report.
    #[inline]
    pub fn add_counter(
        &mut self,
        ResolvedEvent { event, tables, thread, .. }: &ResolvedEvent,
    ) -> bool {
        if tables.bytes(event.category) != OWN_CATEGORY.as_bytes() {
            return false;
        }
        if tables.bytes(event.name) == MEMORY_COUNTER.as_bytes() {
            for (highest, series) in
                self.memory.entry(thread.pid).or_default().iter_mut().zip([RESIDENT, ANONYMOUS])
            {
                let value = tables.argument(event.arguments, series).and_then(|it| it.as_u64());
                *highest = value.unwrap_or(0).max(*highest);
            }
            return true;
        }
        tables.bytes(event.name) == HEAP_COUNTER.as_bytes()
    }
}
