//! The heap's tables.

use super::layout::{Page, name};
use crate::units::{count, counted, moment, percent};
use bytesize::ByteSize;
use fxtrace_analysis::report::{HeapProcess, HeapSite, HeapSummary};
use std::cmp::Reverse;

/// There are several tables of sites, so each is shorter than other tables.
const MAX_DEFAULT_SITES: usize = 10;
/// A process is said to have unexplained memory past this, if that is most of what it has.
const NOTABLE_UNEXPLAINED_BYTES: u64 = 16 << 20;
const MAX_UNEXPLAINED_PROCESSES: usize = 3;

fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

pub fn describe(page: &mut Page, heap: &HeapSummary, top: usize) {
    processes(page, heap, top);
    let rows = if top == super::DEFAULT_TOP { MAX_DEFAULT_SITES } else { top };
    let has_several_programs = heap.sites.iter().any(|site| site.program != heap.sites[0].program);
    let mut table = |title: &str,
                     columns: [&str; 3],
                     key: fn(&HeapSite) -> u64,
                     cells: &dyn Fn(&HeapSite) -> [String; 2]| {
        let mut sites: Vec<_> = heap.sites.iter().filter(|site| key(site) > 0).collect();
        sites.sort_by_key(|site| Reverse(key(site)));
        let total = sites.iter().map(|site| key(site)).fold(0, u64::saturating_add);
        let row = |site: &&HeapSite| {
            let [first, second] = cells(site);
            [percent(key(site), total), first, second, site_name(site, has_several_programs)]
        };
        if !sites.is_empty() {
            page.heading(title);
            page.table(
                [columns[0], columns[1], columns[2], "function"],
                sites.iter().map(row),
                rows,
            );
        }
    };
    let growth = |site: &HeapSite| site.growth_bytes_per_second.unwrap_or(0);
    table("Keeps growing", ["share", "growth", "at peak"], growth, &|site| {
        [format!("{}/s", size(growth(site))), size(site.peak_bytes)]
    });
    table("Live at the end", ["share", "live", "blocks"], |site| site.live_bytes, &|site| {
        [size(site.live_bytes), count(site.live_blocks)]
    });
    // If the end is about as high, this would be the same table again.
    if heap.processes.iter().any(|it| it.peak_bytes - it.peak_bytes / 10 > it.live_bytes) {
        table(
            "Live at the peak",
            ["share", "at peak", "at end"],
            |site| site.peak_bytes,
            &|site| [size(site.peak_bytes), size(site.live_bytes)],
        );
    }
    let allocated = |site: &HeapSite| [size(site.allocated_bytes), count(site.allocated_blocks)];
    table(
        "Most bytes allocated",
        ["share", "bytes", "blocks"],
        |site| site.allocated_bytes,
        &allocated,
    );
    table(
        "Most blocks allocated",
        ["share", "bytes", "blocks"],
        |site| site.allocated_blocks,
        &allocated,
    );
    spans(page, heap, rows);
}

fn processes(page: &mut Page, heap: &HeapSummary, top: usize) {
    page.heading(format!("Heap, estimated from {}", counted(heap.samples, "sample")));
    let rows = heap.processes.iter().map(|it| {
        [
            size(it.allocated_bytes),
            count(it.allocated_blocks),
            size(it.live_bytes),
            size(it.peak_bytes),
            moment(it.peak_at_ns),
            it.peak_resident_bytes.map_or("-".to_owned(), size),
            process_name(it),
        ]
    });
    page.table(
        ["allocated", "blocks", "live at end", "peak", "peak at", "peak resident", "process"],
        rows,
        top,
    );
    for process in heap.processes.iter().filter(|it| it.unknown_bytes > 0).take(top) {
        page.line(format!(
            "  {} of {} may or may not be live: records of frees were lost",
            size(process.unknown_bytes),
            process_name(process)
        ));
    }
    for line in heap.processes.iter().filter_map(unexplained).take(MAX_UNEXPLAINED_PROCESSES) {
        page.line(line);
    }
}

fn unexplained(process: &HeapProcess) -> Option<String> {
    let anonymous = process.peak_anonymous_bytes?;
    let rest = anonymous.saturating_sub(process.peak_bytes);
    (rest > NOTABLE_UNEXPLAINED_BYTES && rest > anonymous / 3).then(|| {
        format!(
            "  this explains {} of the {} of anonymous memory in {}; the rest is older than the recording, mapped directly, stacks, or kept by the allocator",
            percent(process.peak_bytes, anonymous),
            size(anonymous),
            process_name(process)
        )
    })
}

fn spans(page: &mut Page, heap: &HeapSummary, top: usize) {
    let total = heap.processes.iter().map(|it| it.allocated_bytes).fold(0, u64::saturating_add);
    let rows = heap.spans.iter().map(|span| {
        let each = span.allocated_bytes.checked_div(span.count).map_or("-".to_owned(), size);
        [
            percent(span.allocated_bytes, total),
            size(span.allocated_bytes),
            each,
            size(span.live_bytes),
            name(&span.name),
        ]
    });
    if !heap.spans.is_empty() {
        page.heading("Allocated inside spans");
        page.table(["share", "bytes", "each", "still live", "name"], rows, top);
    }
}

fn process_name(process: &HeapProcess) -> String {
    format!("{} ({})", name(&process.process), process.pid)
}

fn site_name(site: &HeapSite, with_program: bool) -> String {
    let details = [site.source.as_deref(), with_program.then_some(&*site.program)];
    details
        .into_iter()
        .flatten()
        .fold(name(&site.short_name), |text, detail| format!("{text}  {}", name(detail)))
}
