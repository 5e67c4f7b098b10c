//! Sums up the logged blocks by process and by site.

use super::contents::{HeapProcess, HeapSite, HeapSummary};
use super::growth::History;
use super::log::{HeapLog, LoggedBlock, NEVER, ProcessLog};
use super::spans::SpanBytes;
use crate::error::Result;
use crate::timeline::{Outline, Timeline};
use fxtrace_format::stacks::{Kind, Kinds};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Default)]
struct Amount {
    bytes: u64,
    blocks: f64,
}

impl Amount {
    fn add_if(&mut self, is_counted: bool, block: &LoggedBlock) {
        if is_counted {
            self.bytes = self.bytes.saturating_add(block.bytes);
            self.blocks += f64::from(block.blocks);
        }
    }
}

#[derive(Default)]
struct Sums {
    samples: u64,
    allocated: Amount,
    live: Amount,
    at_peak: Amount,
    growth: Option<u64>,
    /// The bytes of each line.
    lines: BTreeMap<u32, u64>,
}

impl Sums {
    fn add(&mut self, block: &LoggedBlock, peak_ns: u64) {
        self.samples += 1;
        self.allocated.add_if(block.allocated_ns != 0, block);
        self.live.add_if(block.freed_ns == NEVER, block);
        self.at_peak.add_if(block.is_live_at(peak_ns), block);
        let of_line = self.lines.entry(block.line).or_default();
        *of_line = of_line.saturating_add(block.bytes);
    }
}

impl HeapLog {
    /// `None` if the trace has no heap samples. A trace with spans is read once more, if it can be.
    pub fn finish(self, timeline: &mut Timeline, outline: &Outline) -> Result<Option<HeapSummary>> {
        if self.processes.is_empty() {
            return Ok(None);
        }
        let mut spans = Vec::new();
        if outline.has_thread_spans && timeline.input().is_rereadable() {
            let (bytes, outline) = timeline.replay(SpanBytes::new(&self), Default::default())?;
            spans = bytes.finish(&outline.names);
        }
        let (mut by_site, mut processes) = (BTreeMap::new(), Vec::new());
        for (&pid, log) in &self.processes {
            let program = outline.process_table.process_label(pid.into());
            let (peak_ns, whole) = (peak_time(log), &mut Sums::default());
            let sites = by_site.entry(program.clone()).or_default();
            add_process(log, peak_ns, whole, sites);
            let memory = self.memory.get(&pid.into());
            processes.push(HeapProcess {
                process: program,
                pid: outline.process_table.kernel_id(pid.into()),
                allocated_bytes: whole.allocated.bytes,
                allocated_blocks: whole.allocated.blocks.round() as u64,
                live_bytes: whole.live.bytes,
                peak_bytes: whole.at_peak.bytes,
                peak_at_ns: peak_ns.max(log.first_ns).saturating_sub(outline.time.start),
                unknown_bytes: log.unknown_bytes,
                peak_resident_bytes: memory.map(|[resident, _]| *resident),
                peak_anonymous_bytes: memory.map(|[_, anonymous]| *anonymous),
            });
        }
        processes.sort_by_key(|process| Reverse(process.peak_bytes));
        let samples = outline.samples_of(Kinds::of(Kind::Alloc).with(Kind::Retained));
        Ok(Some(HeapSummary { samples, processes, sites: self.site_rows(by_site), spans }))
    }

    fn site_rows(&self, by_program: BTreeMap<String, BTreeMap<u32, Sums>>) -> Vec<HeapSite> {
        let (short_names, mut rows) = (self.sites.short_names(), Vec::new());
        for (program, sites) in by_program {
            rows.extend(sites.into_iter().map(|(site, sums)| {
                let (function, called_from) = self.sites.sites.values[site as usize].clone();
                let line = sums.lines.iter().max_by_key(|(_, bytes)| **bytes);
                HeapSite {
                    program: program.clone(),
                    function,
                    called_from,
                    short_name: short_names[site as usize].clone(),
                    source: line
                        .and_then(|(line, _)| self.sites.lines.values[*line as usize].clone()),
                    samples: sums.samples,
                    allocated_bytes: sums.allocated.bytes,
                    allocated_blocks: sums.allocated.blocks.round() as u64,
                    live_bytes: sums.live.bytes,
                    live_blocks: sums.live.blocks.round() as u64,
                    peak_bytes: sums.at_peak.bytes,
                    growth_bytes_per_second: sums.growth,
                }
            }));
        }
        rows.sort_by_key(|site| Reverse((site.allocated_bytes, site.live_bytes)));
        rows
    }
}

fn add_process(log: &ProcessLog, peak_ns: u64, whole: &mut Sums, sites: &mut BTreeMap<u32, Sums>) {
    let (time, mut histories) = (log.first_ns..log.last_ns, FxHashMap::<u32, History>::default());
    for block in &log.blocks {
        whole.add(block, peak_ns);
        sites.entry(block.site).or_default().add(block, peak_ns);
        histories.entry(block.site).or_default().add(block, &time);
    }
    for (site, history) in histories {
        if let Some(rate) = history.growth(&time) {
            let growth = sites.entry(site).or_default().growth.get_or_insert(0);
            *growth = growth.saturating_add(rate);
        }
    }
}

/// The first moment at which the most bytes were live.
fn peak_time(log: &ProcessLog) -> u64 {
    let sorted = |time_of: fn(&LoggedBlock) -> u64| {
        let mut changes: Vec<_> =
            log.blocks.iter().map(|block| (time_of(block), block.bytes)).collect();
        changes.sort_by_key(|(time, _)| *time);
        changes.into_iter()
    };
    let mut frees = sorted(|block| block.freed_ns).peekable();
    let (mut live, mut peak) = (0i128, (0, 0));
    for (time, bytes) in sorted(|block| block.allocated_ns) {
        live += i128::from(bytes);
        while let Some((_, freed)) = frees.next_if(|(freed_ns, _)| *freed_ns <= time) {
            live -= i128::from(freed);
        }
        if live > peak.0 {
            peak = (live, time);
        }
    }
    peak.1
}
