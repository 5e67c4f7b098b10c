//! Which of the program's spans a recording may not get, and why.

use super::callsite::{self, Callsite};
use crate::layer_presence::LAYER_CAME_LATE;
use fxtrace_format::categories::Level;
use fxtrace_ipc::control::HiddenBy;
use tracing_core::{LevelFilter, dispatcher};

const MAX_ENTRIES: usize = 200;

/// The spans of one target and level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct HiddenSpans {
    pub cause: HiddenBy,
    pub level: Level,
    pub target: &'static str,
    /// The name of one of the spans.
    pub name: &'static str,
}

/// What some recording might not get. It has the least verbose spans of each cause first.
pub(super) fn hidden_spans() -> Vec<HiddenSpans> {
    let everywhere = |cause, level| HiddenSpans { cause, level, target: "", name: "" };
    if !dispatcher::has_been_set() {
        return vec![everywhere(HiddenBy::NoLayer, Level::Error)];
    }
    let had_earlier_subscriber = LAYER_CAME_LATE.get() == Some(&true);
    let of_site = |callsite: &Callsite| {
        let (metadata, level) = (callsite.metadata, callsite::level(callsite.metadata));
        let cause = match callsite.is_filtered_out()? {
            // A site that ran under the earlier subscriber is also registered without a span.
            true => (!had_earlier_subscriber).then_some(HiddenBy::Filter)?,
            false => HiddenBy::Level,
        };
        Some(HiddenSpans { cause, level, target: metadata.target(), name: metadata.name() })
    };
    let first_level_off = match LevelFilter::current() {
        LevelFilter::OFF => Some(Level::Error),
        LevelFilter::ERROR => Some(Level::Warn),
        LevelFilter::WARN => Some(Level::Info),
        LevelFilter::INFO => Some(Level::Debug),
        LevelFilter::DEBUG => Some(Level::Trace),
        LevelFilter::TRACE => None,
    };
    let spans = Callsite::all().filter(|site| site.metadata.is_span() && !site.is_probe);
    let mut list: Vec<_> = spans.filter_map(of_site).collect();
    list.extend(first_level_off.map(|level| everywhere(HiddenBy::ProgramLevel, level)));
    list.sort_unstable();
    list.dedup_by_key(|hidden| (hidden.cause, hidden.level, hidden.target));
    list.truncate(MAX_ENTRIES);
    list
}
