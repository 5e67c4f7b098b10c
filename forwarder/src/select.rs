//! What a recording takes, and how a run is cut down to that.

use crate::names::Names;
use crate::watch::SpanTrigger;
use fxtrace_format::categories::{CategoryFilter, Level};
use fxtrace_format::conventions::{CONTINUED_ARGUMENT, OWN_CATEGORY_INDEX};
use fxtrace_format::record::{AnyRefs, Event, EventHeader, EventKind, split_records};
use fxtrace_format::redact::Redactor;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{OpenSpans, Run, RunSummary};

/// What a recording takes.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The categories to record.
    pub categories: CategoryFilter,
    /// The most verbose level to record.
    pub level: Level,
    /// The spans to watch.
    pub span_triggers: Vec<SpanTrigger>,
    /// The values to mask.
    pub redactor: Redactor,
}

/// Which of one provider's categories a recording takes.
#[derive(Default)]
pub(crate) struct WantedCategories {
    /// By string index.
    wants: Vec<bool>,
    known_categories: usize,
}

impl WantedCategories {
    pub fn learn(&mut self, names: &Names, selection: &Selection) {
        let known = std::mem::replace(&mut self.known_categories, names.categories().len());
        if known == self.known_categories {
            return;
        }
        for category in names.categories().skip(known) {
            self.wants.resize(usize::from(category.index), false);
            let is_selected =
                selection.categories.matches(names.provider().name.as_bytes(), category.text);
            self.wants.push(is_selected && category.level <= selection.level);
        }
    }

    pub fn has(&self, category: u16) -> bool {
        category <= OWN_CATEGORY_INDEX || self.wants.get(usize::from(category)) == Some(&true)
    }
}

/// The events, and open spans, of the categories that `is_wanted`.
pub(crate) fn by_category(run: &Run, is_wanted: impl Fn(u16) -> bool) -> Run<'static> {
    let is_kept = |record: &&[u64]| is_wanted(EventHeader::from_bits(record[0]).category());
    let spans = |all: &OpenSpans| split_records(all).filter(is_kept).flatten().copied().collect();
    let (open_before, open_after) = (spans(&run.open_before), spans(&run.open_after));
    Run {
        open_before,
        open_after,
        is_last: run.is_last,
        ..gather(run, split_records(&run.records).filter(is_kept))
    }
}

/// The first events, up to `max_words`.
pub(crate) fn prefix(run: &Run, max_words: usize) -> Run<'static> {
    let mut words = 0;
    let kept = split_records(&run.records).take_while(|record| {
        words += record.len();
        words <= max_words
    });
    let prefix = gather(run, kept);
    let mut open: Vec<_> = split_records(&run.open_before).collect();
    for record in split_records(&prefix.records) {
        match EventHeader::from_bits(record[0]).kind() {
            Some(EventKind::Begin) => open.push(record),
            Some(EventKind::End) => _ = open.pop(),
            _ => {}
        }
    }
    let open_after = open.concat().into();
    Run { open_after, ..prefix }
}

fn gather<'a>(run: &Run, kept: impl Iterator<Item = &'a [u64]>) -> Run<'static> {
    let mut records = Vec::with_capacity(run.records.len());
    let summary = summarize(kept.inspect(|record| records.extend_from_slice(record)));
    let RunSummary { has_text, has_only_unique_ids, .. } = run.summary;
    let summary = RunSummary { has_text, has_only_unique_ids, ..summary };
    Run { records: records.into(), summary, ..run.before() }
}

/// What checked records hold.
pub(crate) fn summarize<'a>(records: impl Iterator<Item = &'a [u64]>) -> RunSummary {
    let mut summary = RunSummary::default();
    for record in records {
        let header = EventHeader::from_bits(record[0]);
        match header.kind() {
            // The span was counted at its first begin.
            kind @ Some(EventKind::Begin) if header.arguments() == 1 && is_continued(record) => {
                summary.last_slice = kind;
            }
            Some(kind) => summary.add(kind, header, false),
            None => {}
        }
        summary.last_ns = summary.last_ns.max(record[1]);
    }
    summary
}

fn is_continued(begin: &[u64]) -> bool {
    // The key is inline, so most begins are too short to have it.
    size_of_val(begin) >= 3 * WORD_BYTES + CONTINUED_ARGUMENT.len()
        && matches!(Event::decode(begin, &AnyRefs), Ok(Some(begin))
        if begin.arguments.iter().any(|it| it.name == CONTINUED_ARGUMENT.into()))
}
