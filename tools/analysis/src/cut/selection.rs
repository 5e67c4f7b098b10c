//! What to keep, and what that means in one trace.

use crate::error::{Error, Result};
use crate::processes::ProcessTable;
use crate::timeline::Outline;
use fxtrace_format::categories::CategoryFilter;
use fxtrace_format::conventions::OWN_CATEGORY;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::StringRef;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

/// How many categories a refusal lists.
const MAX_LISTED: usize = 20;

/// A moment in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Nanoseconds after its first timestamp.
    AfterStart(u64),
    /// Nanoseconds before its last.
    BeforeEnd(u64),
    /// Nanoseconds since the Unix epoch.
    WallClock(u64),
}

/// What to keep of the input's scope. The default is everything.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The start of the window.
    pub from: Option<Moment>,
    /// The end of the window.
    pub to: Option<Moment>,
    /// Applies to events. Samples and thread states have no category, and stay.
    pub categories: Option<CategoryFilter>,
}

impl Selection {
    /// The window on the trace's clock. Any window fits an empty trace.
    pub(super) fn window(&self, outline: &Outline) -> Result<RangeInclusive<u64>> {
        let time = &outline.time;
        let resolve = |moment| match moment {
            Moment::AfterStart(nanos) => Ok(time.start.saturating_add(nanos)),
            Moment::BeforeEnd(nanos) => Ok(time.end.saturating_sub(nanos)),
            Moment::WallClock(nanos) => match &outline.process_table.origin {
                Some(origin) => {
                    Ok(nanos.saturating_add(origin.boottime_ns).saturating_sub(origin.realtime_ns))
                }
                None => Err(Error::Refused(
                    "this trace does not say what wall-clock time it was recorded at".to_owned(),
                )),
            },
        };
        let (from, to) =
            (self.from.map_or(Ok(0), resolve)?, self.to.map_or(Ok(u64::MAX), resolve)?);
        let lasts = Duration::from_nanos(time.end - time.start);
        if outline.is_empty {
            Ok(from..=to)
        } else if from > time.end || to < time.start {
            Err(Error::Refused(format!("that time is outside the trace, which lasts {lasts:.3?}")))
        } else if from > to {
            Err(Error::Refused("the window ends before it starts".to_owned()))
        } else {
            Ok(from..=to)
        }
    }
}

/// Applies a filter to events, and notices if it takes none.
pub(super) struct Categories<'a> {
    filter: &'a CategoryFilter,
    process_table: &'a ProcessTable,
    /// Whether the filter takes each interned category, by pid and serial.
    verdicts: FxHashMap<(u64, u64), bool>,
    /// The first few categories that the filter refused.
    refused: BTreeSet<String>,
    has_taken_any: bool,
}

impl<'a> Categories<'a> {
    pub fn new(filter: &'a CategoryFilter, process_table: &'a ProcessTable) -> Self {
        let (verdicts, refused) = Default::default();
        Self { filter, process_table, verdicts, refused, has_taken_any: false }
    }

    pub fn takes(&mut self, category: StringRef, tables: &Tables, pid: u64) -> bool {
        let mut judge = || {
            let provider = tables.provider_name();
            // Once written again, a trace has one provider, and only processes tell programs apart.
            let program = match &*provider {
                "" | OWN_CATEGORY => self.process_table.process_name(pid),
                provider => provider,
            };
            let is_taken = self.filter.matches(program.as_bytes(), tables.bytes(category));
            if is_taken {
                self.has_taken_any |= tables.bytes(category) != OWN_CATEGORY.as_bytes();
            } else if self.refused.len() < MAX_LISTED {
                self.refused.insert(tables.text(category).into_owned());
            }
            is_taken
        };
        match tables.serial(category) {
            Some(serial) => *self.verdicts.entry((pid, serial)).or_insert_with(judge),
            None => judge(),
        }
    }

    /// Refuses a filter that asked for categories and met only others, as a misspelt one does.
    pub fn finish(self) -> Result<()> {
        let Self { filter, refused, has_taken_any, .. } = self;
        if has_taken_any || refused.is_empty() || filter.patterns().all(|pattern| pattern.excludes)
        {
            return Ok(());
        }
        let known = Vec::from_iter(refused).join(", ");
        Err(Error::Refused(format!(
            "no event is in a category that `{filter}` takes; the trace has {known}"
        )))
    }
}
