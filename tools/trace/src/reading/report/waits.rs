//! Thread states, waits and stalls as text.

use super::layout::{Page, name, place};
use crate::units::{count, counted, duration, moment};
use fxtrace_analysis::report::{Report, ThreadTime, WaitDetail, WaitSummary};
use fxtrace_format::stacks::WaitClass;

const MAX_CALLERS: usize = 6;
const MAX_STALLS: usize = 5;
/// Beside other waits, the idle ones get only this many rows.
const IDLE_ROWS: usize = 3;

pub fn stalls(page: &mut Page, stalls: &[WaitSummary]) {
    if !stalls.is_empty() {
        page.heading("Stalls: async tasks that blocked their worker");
    }
    for stall in stalls.iter().take(MAX_STALLS) {
        page.line(format!("  {} was {}", place(&stall.place, None), blocked(&stall.wait, "")));
        page.line(format!(
            "    for {} from {}; {}, {} in all",
            duration(stall.max_ns),
            moment(stall.at_ns),
            counted(stall.count, "such wait"),
            duration(stall.total_ns)
        ));
        callers(page, 6, &stall.wait);
    }
    if stalls.len() > MAX_STALLS {
        page.line(format!("  and {} more (see --json)", stalls.len() - MAX_STALLS));
    }
}

pub fn callers(page: &mut Page, indent: usize, wait: &WaitDetail) {
    let functions = if wait.callers.is_empty() { &wait.stack } else { &wait.callers };
    page.rows(indent, functions.iter().take(MAX_CALLERS).map(|function| [name(function)]));
}

pub fn thread_tables(page: &mut Page, report: &Report, top: usize) {
    let row = |time: &ThreadTime, name: String| {
        let [running, runnable, blocked, idle] =
            [time.running_ns, time.runnable_ns, time.blocked_ns, time.idle_ns].map(duration);
        [
            running,
            runnable,
            blocked,
            if report.waits.is_empty() { "-".to_owned() } else { idle },
            name,
        ]
    };
    let columns = |last| ["running", "waiting for a CPU", "blocked", "of that idle", last];
    if !report.processes.is_empty() {
        let rows = report.processes.iter().map(|process| {
            let threads = counted(process.threads, "thread");
            row(&process.time, format!("{} ({}), {threads}", name(&process.process), process.pid))
        });
        page.heading(match report.quality.has_wakeups {
            true => "Time by state",
            false => {
                "Time by state (without wake-ups, the wait for a CPU after one counts as blocked)"
            }
        });
        page.table(columns("process"), rows, top);
    }
    if report.threads.len() > report.processes.len() {
        let rows =
            report.threads.iter().map(|thread| row(&thread.time, place(&thread.place, None)));
        page.line("");
        page.table(columns("thread"), rows, top);
    }
}

pub fn wait_tables(page: &mut Page, report: &Report, top: usize) {
    let (waits, unknown_ns) = (&report.waits, report.quality.blocked_without_stack_ns);
    let (busy, idle) = waits.split_at(waits.partition_point(|summary| !summary.wait.idle));
    let idle_rows = if busy.is_empty() { top } else { IDLE_ROWS.max(top / 4).min(top) };
    let mut rows: Vec<_> = busy.iter().map(wait_row).collect();
    if unknown_ns > 0 {
        let row = ["-".to_owned(), duration(unknown_ns), "-".to_owned(), "(no stack)".to_owned()];
        rows.insert(busy.partition_point(|summary| summary.total_ns >= unknown_ns), row);
    }
    let idle = idle.iter().map(wait_row).collect();
    for (title, rows, top) in
        [("Top waits", rows, top), ("Idle: threads that await work", idle, idle_rows)]
    {
        if !rows.is_empty() {
            page.heading(title);
            page.table(["count", "total", "max", "function and object"], rows.into_iter(), top);
        }
    }
}

fn wait_row(summary: &WaitSummary) -> [String; 4] {
    let function = summary.wait.function.as_deref().map_or("(no stack)".to_owned(), name);
    let (object, process) =
        (object(&summary.wait, &summary.wait.object), name(&summary.place.process));
    let unfinished =
        (summary.unfinished > 0).then(|| format!("  ({} unfinished)", count(summary.unfinished)));
    let text = format!("{function}{object}  {process}{}", unfinished.unwrap_or_default());
    [count(summary.count), duration(summary.total_ns), duration(summary.max_ns), text]
}

/// Such as `blocked in append_log: fsync of audit.bin`. A wait without a stack is said to be in `span`.
pub fn blocked(wait: &WaitDetail, span: &str) -> String {
    let place = match wait.function.as_deref().map_or(span, short_name) {
        "" => String::new(),
        function => format!(" in {}", name(function)),
    };
    let file_name = wait
        .object
        .rsplit('/')
        .next()
        .filter(|name| wait.class == WaitClass::File && !name.is_empty());
    format!("blocked{place}{}", object(wait, file_name.unwrap_or(&wait.object)))
}

/// What follows a function's name: `: fsync of audit.bin`, ` on a lock` or ` on a timer (nanosleep)`.
fn object(wait: &WaitDetail, object: &str) -> String {
    use WaitClass::{File, Lock, Pipe, Socket, Terminal};
    match (wait.class, wait.syscall.as_str(), object) {
        (_, "", "") => String::new(),
        (_, syscall, "") => format!(": {}", name(syscall)),
        (Lock, ..) | (_, "", _) => format!(" on {}", name(object)),
        (File | Pipe | Socket | Terminal, syscall, _) => {
            format!(": {} of {}", name(syscall), name(object))
        }
        (_, syscall, _) => format!(" on {} ({})", name(object), name(syscall)),
    }
}

/// A plain Rust or C++ path without its modules: `Journal::flush` for `app::store::Journal::flush`.
/// Any other name is left whole.
fn short_name(function: &str) -> &str {
    let path = function.trim_end_matches("::{{closure}}").trim_end_matches("::{closure#0}");
    if !path.chars().all(|c| c.is_alphanumeric() || "_:".contains(c)) {
        return function;
    }
    let mut rest = path;
    while let Some((module, inner)) = rest.split_once("::")
        && !module.starts_with(char::is_uppercase)
    {
        rest = inner;
    }
    rest
}
