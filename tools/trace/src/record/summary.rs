//! What users are told of a recording.

use super::remarks::{self, why_it_ended};
use crate::console::line;
use crate::text::{listed, printable};
use crate::units::{count, counted};
use bytesize::ByteSize;
use fxtrace_manager::protocol::{Counts, ProviderCounts, Summary};
use fxtrace_session::{Outcome, Unhandled, Written};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Past this many providers, those of one name share a row.
const MAX_ROWS: usize = 20;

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
        Ok(summary) => {
            // Under --heap every launched process is a provider, and most have no events to write.
            let is_news = |it: &&ProviderCounts| {
                !summary.has_heap || it.counts.events + it.counts.dropped > 0
            };
            let providers: Vec<_> = summary.providers.iter().filter(is_news).cloned().collect();
            table(&providers) + &remarks::of(summary).iter().map(line).collect::<String>()
        }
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
    text + &of_unhandled(&outcome.unhandled) + &of_written(&outcome.written)
}

fn of_unhandled(Unhandled { waiting, failed }: &Unhandled) -> String {
    let sentence = |start: &str, files: Vec<&PathBuf>| match files.is_empty() {
        true => String::new(),
        false => {
            line(format!("{start} {}", listed(files.iter().map(|it| it.display().to_string()))))
        }
    };
    sentence("kept, since --on-file failed on them:", failed.iter().collect())
        + &sentence("--on-file goes on by itself with", waiting.iter().collect())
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
