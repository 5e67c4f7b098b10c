//! The sentences of a summary: everything that did not go as asked, with its cause and its cure.

use crate::text::listed;
use crate::units::count;
use fxtrace_manager::protocol::{DropCause, Drops, Ending, Summary, Trigger, WhenFull};

pub const LOST_WAITING: &str = "another recording that drops events shares a program with this one, so that program will not wait";
const NOBODY_JOINED: &str = "no program joined the recording: a program must call fxtrace::init(), or fxtrace::subscriber(..) if it uses the tracing crate, or be profiled with --sample; trace doctor says more";

const MAX_NEAR_MATCHES: usize = 3;
/// The Jaro-Winkler similarity from which a name is offered.
const NEAR: f64 = 0.7;

pub fn of(summary: &Summary) -> Vec<String> {
    let (total, mut remarks) = (summary.total(), summary.notes.clone());
    if summary.providers.is_empty() && summary.notes.is_empty() && summary.missing.is_empty() {
        remarks.push(NOBODY_JOINED.to_owned());
    }
    remarks.extend(unmatched(summary));
    remarks.extend(crate::hidden_spans::of_summary(summary));
    remarks.extend(summary.problems.iter().chain(&summary.missing).cloned());
    if !summary.redacted_keys.is_empty() {
        let keys = listed(summary.redacted_keys.iter().cloned());
        let cure = if summary.config.redact.is_empty() { "; --no-redact records them" } else { "" };
        remarks.push(format!("masked secrets in {keys}{cure}"));
    }
    let unwritten_bytes = if summary.buffer_kept { 0 } else { summary.unwritten_bytes };
    let counts = [
        (total.malformed, "malformed records, each of which cost the rest of its chunk"),
        (total.waits, "waits for the trace buffer, shown as slices; --when-full drop avoids them"),
        (total.overwritten, "older events were overwritten in the circular buffer"),
        (unwritten_bytes, "bytes of the events counted above could not be written"),
    ];
    let counts = counts.iter().filter(|(number, _)| *number > 0);
    remarks.extend(counts.map(|(number, what)| format!("{} {what}", count(*number))));
    remarks.extend(crate::buffer::buffer_use(summary));
    remarks.extend(summary.drops.iter().map(|drops| dropped(drops, summary)));
    remarks.extend(summary.lost_waiting.then(|| LOST_WAITING.to_owned()));
    remarks.extend((summary.ending != Some(Ending::Requested)).then(|| why_it_ended(Ok(summary))));
    if summary.buffer_kept {
        let name = summary.config.name.clone().unwrap_or_else(|| summary.owner_pid.to_string());
        remarks.push(format!(
            "the manager keeps the buffer for a day: save it with `trace stop {} -o FILE`, or discard it with -o /dev/null",
            shell_words::quote(&name)
        ));
    }
    remarks
}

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

/// What was asked for in vain.
fn unmatched(summary: &Summary) -> impl Iterator<Item = String> {
    let patterns = summary.unmatched_categories.iter();
    let categories =
        patterns.filter(|it| !it.starts_with(fxtrace_profiler::SELF_CATEGORY)).map(|pattern| {
            let typed = pattern.trim_start_matches('-').trim_end_matches('*');
            let typed = typed.rsplit_once('/').map_or(typed, |(_, category)| category);
            format!(
                "no category matched '{pattern}'{}",
                suggestion(typed, &summary.known_categories)
            )
        });
    let sources = summary
        .unmatched_data_sources
        .iter()
        .map(|name| format!("no program has a data source called '{name}'; trace list shows them"));
    let triggers = summary.unmatched_triggers.iter().filter_map(|trigger| {
        let (noun, name) = match trigger {
            Trigger::Span { name, fields, .. }
                if !fields.is_empty() && summary.known_names.contains(name) =>
            {
                return Some(format!(
                    "the trigger {trigger} matched nothing: no '{name}' had {fields}"
                ));
            }
            Trigger::Span { name, .. } => ("recorded span", name),
            Trigger::Alert(name) if name != "*" => ("alert", name),
            _ => return None,
        };
        let suggestion = suggestion(name, &summary.known_names);
        Some(format!(
            "the trigger {trigger} matched nothing: no {noun} was called '{name}'{suggestion}"
        ))
    });
    categories.chain(sources).chain(triggers)
}

/// Advises only what would help against this cause, and is not in force already.
fn dropped(drops: &Drops, summary: &Summary) -> String {
    let could_wait = summary.config.when_full == WhenFull::Drop;
    let advice = match drops.cause {
        DropCause::ProviderBufferFull if could_wait => {
            "; try --when-full wait, a larger --provider-buffer-size or fewer --categories"
        }
        DropCause::ProviderBufferFull if summary.lost_waiting => {
            "; try a larger --provider-buffer-size or fewer --categories"
        }
        DropCause::ProviderBufferFull => {
            ", and the output or the manager stalled for longer than a program waits; try a faster output or a larger --buffer-size"
        }
        DropCause::SlowOutput if could_wait => {
            "; try --when-full wait, a faster output or a larger --buffer-size"
        }
        DropCause::SlowOutput => "; try a faster output or a larger --buffer-size",
        DropCause::RecordingBufferFull => {
            "; try a larger --buffer-size, or another --buffering-mode"
        }
        DropCause::Unread => "; try a smaller --provider-buffer-size",
        DropCause::NoMemory => "; raise its limit, such as ulimit -v",
        DropCause::TooDeep => {
            "; look for a span that never ends, or leave out a recursive one with --categories"
        }
        DropCause::Reentered | DropCause::TooManyThreads | DropCause::Malformed => "",
    };
    format!("{} events were dropped: {}{advice}", count(drops.count), drops.cause.words())
}

/// The end of a sentence, which offers the `known` names that are near to what the user `typed`.
fn suggestion(typed: &str, known: &[String]) -> String {
    let typed = &typed.to_lowercase();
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
