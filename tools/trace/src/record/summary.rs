//! What users are told of a recording.

use crate::line;
use crate::text::printable;
use crate::units::{count, counted};
use bytesize::ByteSize;
use fxtrace_manager::BufferingMode;
use fxtrace_manager::protocol::{Counts, Ending, ProviderCounts, Summary};
use fxtrace_session::{Outcome, Written};
use std::collections::BTreeMap;

pub const LOST_WAITING: &str = "another recording that drops events shares a program with this one, so that program will not wait";

/// Past this many providers, those of one name share a row.
const MAX_ROWS: usize = 20;
const MAX_LISTED: usize = 8;
const MAX_NEAR_MATCHES: usize = 3;
/// The Jaro-Winkler similarity from which a name is offered.
const NEAR: f64 = 0.7;

pub fn why_it_ended(result: Result<&Summary, &String>) -> String {
    let reason = match result.map(|summary| &summary.ending) {
        Err(error) => return format!("the recording ended: {error}"),
        Ok(Some(Ending::WriteError { message })) => message,
        Ok(Some(Ending::MaxSize)) => "it reached --max-size",
        Ok(Some(Ending::DiskAlmostFull)) => "the disk is almost full",
        Ok(Some(Ending::ReceiverGone)) => "the receiver closed its end",
        Ok(Some(Ending::ManagerStopping)) => "the manager was stopped",
        Ok(Some(Ending::OwnerGone)) => "the process that owned it has gone",
        Ok(Some(Ending::Requested) | None) => "it was asked to",
    };
    format!("the recording ended: {reason}")
}

pub fn resumed(destination: &str) -> String {
    format!(
        "the manager died; recording goes on with a new one, to {destination}, where the gap is marked"
    )
}

/// The text of the status line.
pub fn progress(summary: &Summary) -> String {
    let total = summary.total();
    format!(
        " recording {:.0}s: {} events, {}, {} dropped, from {} ",
        summary.duration_ms as f64 / 1000.0,
        count(total.events),
        ByteSize(total.bytes.max(summary.written_bytes)),
        count(total.dropped),
        counted(summary.providers.len() as u64, "program"),
    )
}

/// The lines that end `trace record`.
pub fn of_outcome(outcome: &Outcome) -> String {
    let mut text = match &outcome.summary {
        Ok(summary) => of_summary(summary),
        Err(error) => line(why_it_ended(Err(error))),
    };
    if outcome.resumes > 0 && outcome.summary.is_ok() {
        let times = counted(outcome.resumes.into(), "time");
        text += &line(format!("the manager died {times}; these counts start at the last"));
    }
    if !outcome.survivors.is_empty() {
        let survivors = outcome.survivors.iter().map(|(pid, name)| format!("{name} (pid {pid})"));
        text += &line(format!("still running, and no longer recorded: {}", listed(survivors)));
    }
    text + &of_written(&outcome.written)
}

/// The table of providers, and everything that did not go as asked.
fn of_summary(summary: &Summary) -> String {
    let (total, mut remarks) = (summary.total(), summary.notes.clone());
    if summary.providers.is_empty() && summary.notes.is_empty() {
        remarks.push(
            "no program joined the recording: a program must call fxtrace::init(), or be profiled with --sample; trace doctor says more".to_owned(),
        );
    }
    for pattern in summary
        .unmatched_categories
        .iter()
        .filter(|it| !it.starts_with(fxtrace_profiler::SELF_CATEGORY))
    {
        remarks.push(format!(
            "no category matched '{pattern}'{}",
            suggestion(pattern, &summary.known_categories)
        ));
    }
    remarks.extend(summary.unmatched_data_sources.iter().map(|name| {
        format!("no program has a data source called '{name}'; trace list shows them")
    }));
    remarks.extend(summary.problems.iter().cloned());
    let counts = [
        (total.malformed, "malformed records, each of which cost the rest of its chunk"),
        (total.waits, "waits for the trace buffer, shown as slices; --when-full drop avoids them"),
        (total.overwritten, "older events were overwritten in the circular buffer"),
        (summary.unwritten_bytes, "bytes of the events counted above could not be written"),
    ];
    remarks.extend(
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(number, what)| format!("{} {what}", count(*number))),
    );
    if total.dropped > 0 {
        let cure = match summary.config.mode {
            BufferingMode::Oneshot => "a larger --buffer-size",
            _ => "fewer --categories, larger buffers or --when-full wait",
        };
        remarks.push(format!(
            "{} events were dropped, and each gap is marked in the trace; try {cure}",
            count(total.dropped)
        ));
    }
    remarks.extend(summary.lost_waiting.then(|| LOST_WAITING.to_owned()));
    remarks.extend((summary.ending != Some(Ending::Requested)).then(|| why_it_ended(Ok(summary))));
    if summary.buffer_kept {
        let name = summary.config.name.clone().unwrap_or_else(|| summary.owner_pid.to_string());
        remarks.push(format!(
            "the manager keeps the buffer for a day: save it with `trace stop {} -o FILE`, or discard it with -o /dev/null",
            shell_words::quote(&name)
        ));
    }
    table(&summary.providers) + &remarks.iter().map(line).collect::<String>()
}

/// The line that says where the trace is.
pub fn of_written(written: &Written) -> String {
    let files = match written {
        Written::Files(files) => files,
        Written::Spared(file) => {
            return line(format!("nothing was recorded, so {} is left as it was", file.display()));
        }
        Written::Bytes { count, destination } => {
            return line(format!("wrote {} to {destination}", ByteSize(*count)));
        }
    };
    let size =
        ByteSize(files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum());
    match files.as_slice() {
        [] => String::new(),
        [file] => line(format!(
            "wrote {} ({size}); view it with trace open, or at https://ui.perfetto.dev",
            file.display()
        )),
        _ => line(format!(
            "wrote {} files ({size}): {}",
            files.len(),
            listed(files.iter().map(|file| file.display().to_string()))
        )),
    }
}

fn table(providers: &[ProviderCounts]) -> String {
    let mut rows: Vec<_> =
        providers.iter().map(|it| (it.name.as_str(), it.pid.to_string(), it.counts)).collect();
    if rows.len() > MAX_ROWS {
        let mut by_name: BTreeMap<&str, Vec<&ProviderCounts>> = BTreeMap::new();
        providers
            .iter()
            .for_each(|provider| by_name.entry(&provider.name).or_default().push(provider));
        let row = |(name, same): (_, Vec<&ProviderCounts>)| match same.as_slice() {
            [only] => (name, only.pid.to_string(), only.counts),
            _ => {
                (name, format!("({})", same.len()), same.iter().map(|it| it.counts).sum::<Counts>())
            }
        };
        rows = by_name.into_iter().map(row).collect();
    }
    let width = rows
        .iter()
        .map(|(name, ..)| printable(name).chars().count())
        .max()
        .unwrap_or(0)
        .clamp("provider".len(), 40);
    let format = |[name, pid, events, bytes, dropped]: [&str; 5]| {
        format!("  {name:width$} {pid:>8} {events:>14} {bytes:>11} {dropped:>12}\n")
    };
    let heading =
        (!rows.is_empty()).then(|| format(["provider", "pid", "events", "bytes", "dropped"]));
    let lines = rows.iter().map(|(name, pid, counts)| {
        let [events, dropped] = [counts.events, counts.dropped].map(count);
        format([&printable(name), pid, &events, &ByteSize(counts.bytes).to_string(), &dropped])
    });
    heading.into_iter().chain(lines).collect()
}

fn suggestion(pattern: &str, known: &[String]) -> String {
    let typed = pattern.trim_start_matches('-').trim_end_matches('*').to_lowercase();
    let typed = typed.rsplit_once('/').map_or(typed.as_str(), |(_, category)| category);
    // Two letters that are swapped have no similarity, but are one edit apart.
    let score = |name: &str| {
        if strsim::damerau_levenshtein(typed, name) <= 1 {
            1.0
        } else {
            strsim::jaro_winkler(typed, name)
        }
    };
    let mut near: Vec<_> = known
        .iter()
        .map(|name| (score(&name.to_lowercase()), name))
        .filter(|(score, _)| *score >= NEAR)
        .collect();
    near.sort_by(|first, second| second.0.total_cmp(&first.0));
    match (near.is_empty(), known.is_empty()) {
        (false, _) => format!(
            "; did you mean {}?",
            listed(near.iter().take(MAX_NEAR_MATCHES).map(|(_, name)| format!("'{name}'")))
        ),
        (true, false) => format!("; there are {}", listed(known.iter().cloned())),
        (true, true) => String::new(),
    }
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items
        .len()
        .checked_sub(MAX_LISTED)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    items.take(MAX_LISTED).chain(more).collect::<Vec<_>>().join(", ")
}
