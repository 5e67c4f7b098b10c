//! Profiles as text.

use super::layout::{Page, name, place};
use crate::units::{count, counted, duration, percent};
use bytesize::ByteSize;
use fxtrace_analysis::report::{
    Call, FunctionDetail, FunctionSummary, ProfileSummary, Related, Report,
};
use fxtrace_format::stacks::{Kind, Kinds};

/// If a name fits more functions, the others are only listed.
const MAX_DETAILED: usize = 3;
/// Deeper calls are indented no further, and numbered instead.
const MAX_INDENT: usize = 20;

/// A weight in its `unit`.
pub fn amount(weight: u64, unit: &str) -> String {
    match unit {
        "nanoseconds" => duration(weight),
        "bytes" => ByteSize(weight).to_string(),
        _ => count(weight),
    }
}

/// What a profile of this `kind` measures, in words.
pub fn measure(kind: &str, unit: &str) -> String {
    match unit {
        _ if is_cpu_time(kind) => "CPU time".to_owned(),
        "nanoseconds" => format!("{kind} time"),
        "bytes" => format!("{kind} bytes"),
        _ => kind.to_owned(),
    }
}

fn is_cpu_time(kind: &str) -> bool {
    Kind::named(kind).is_some_and(|kind| Kinds::CPU_TIME.contains(kind))
}

pub fn describe(page: &mut Page, report: &Report, top: usize) {
    for profile in &report.profiles {
        if !profile.details.is_empty() {
            details(page, profile, top);
            continue;
        }
        places(page, profile, top);
        let of_kind = report.functions.iter().filter(|function| function.kind == profile.kind);
        let leaves: Vec<_> = of_kind.filter(|function| function.self_weight > 0).collect();
        functions(page, &leaves, profile, top);
        calls(page, profile);
    }
}

fn places(page: &mut Page, profile: &ProfileSummary, top: usize) {
    let row = |weight, name| [percent(weight, profile.weight), amount(weight, profile.unit), name];
    if profile.threads.len() < 2 {
        return;
    }
    page.heading(format!("Totals of {}", measure(profile.kind, profile.unit)));
    let rows = profile.processes.iter().map(|process| {
        let pids = match &process.pids[..] {
            [pid] => pid.to_string(),
            pids => counted(pids.len() as u64, "process"),
        };
        row(process.weight, format!("{} ({pids})", name(&process.process)))
    });
    page.table(["share", "total", "process"], rows, top);
    if profile.threads.len() > profile.processes.len() {
        let rows =
            profile.threads.iter().map(|thread| row(thread.weight, place(&thread.place, None)));
        page.line("");
        page.table(["share", "total", "thread"], rows, top);
    }
}

fn functions(
    page: &mut Page,
    functions: &[&FunctionSummary],
    profile: &ProfileSummary,
    top: usize,
) {
    let rows = functions.iter().map(|function| {
        let [own, total] =
            [function.self_weight, function.total_weight].map(|part| percent(part, profile.weight));
        [own, total, format!("{}  {}", name(&function.short_name), function.module)]
    });
    let (kind, samples) = (profile.kind, counted(profile.samples, "sample"));
    page.heading(match is_cpu_time(kind) {
        true => format!("Hottest functions by self time, of {samples}"),
        false => format!(
            "Functions by self {}, of {} in {samples}",
            measure(kind, profile.unit),
            amount(profile.weight, profile.unit)
        ),
    });
    page.table(["self", "total", "function"], rows, top);
}

fn calls(page: &mut Page, profile: &ProfileSummary) {
    let rows = profile.calls.iter().map(|call| {
        let &Call { depth, total_weight, self_weight, skipped, .. } = call;
        let own =
            if self_weight == 0 { String::new() } else { percent(self_weight, profile.weight) };
        let indent = match depth {
            ..=MAX_INDENT => "  ".repeat(depth),
            _ => format!("{depth:>width$} ", width = MAX_INDENT * 2),
        };
        let gap = if skipped == 0 { "" } else { "... " };
        [percent(total_weight, profile.weight), own, format!("{indent}{gap}{}", name(&call.name))]
    });
    page.heading(format!(
        "Call tree of {}, without runtimes and light calls (see --function)",
        measure(profile.kind, profile.unit)
    ));
    page.table(["total", "self", "function"], rows, usize::MAX);
}

fn details(page: &mut Page, profile: &ProfileSummary, top: usize) {
    let share = |weight| percent(weight, profile.weight);
    let (detailed, others) = profile.details.split_at(profile.details.len().min(MAX_DETAILED));
    for FunctionDetail { function, module, self_weight, total_weight, callers, callees, lines } in
        detailed
    {
        page.heading(format!("{function}  {module}"));
        page.line(format!(
            "  {} of {} ({}), and {} in its own code",
            share(*total_weight),
            measure(profile.kind, profile.unit),
            amount(*total_weight, profile.unit),
            share(*self_weight)
        ));
        for (title, related) in [("called by", callers), ("calls", callees)] {
            let row = |it: &Related| [share(it.weight), name(&it.short_name)];
            if !related.is_empty() {
                page.line("");
                page.table(["total", title], related.iter().map(row), top);
            }
        }
        page.line("");
        let rows = lines.iter().map(|it| {
            [share(it.total_weight), share(it.self_weight), format!("{}:{}", it.file, it.line)]
        });
        match lines.is_empty() {
            true => page.line("  no source lines: those take debug info (see trace symbolize)"),
            false => page.table(["total", "self", "line"], rows, top),
        }
    }
    if !others.is_empty() {
        page.heading("Other functions that fit the name");
        let rows = others.iter().map(|it| [share(it.total_weight), name(&it.function)]);
        page.table(["total", "function"], rows, top);
    }
}
