//! Which request a slice works for, and where that request is in other processes.

use super::index::SpanIndex;
use super::work::Piece;
use crate::ranges::{length, overlap_ns};
use crate::timeline::SpanKind;
use fxtrace_format::conventions::wakeups::{REQUEST_SPAN, WATCH_SPAN};
use serde_json::Value as Json;
use std::cmp::Reverse;
use std::ops::Range;
use std::rc::Rc;

/// The fields that tell requests apart, best first.
const ROUTE_FIELDS: [&str; 5] = ["route", "http.route", "path", "url.path", "uri"];
/// How many of the spans that wrap a request are looked at.
const MAX_WRAPPERS: usize = 4;
/// The clocks of two hosts in a merged trace may differ by this part of a request.
const SKEW_FRACTION: u64 = 10;

/// Such as `request /reload`, for the outermost slice of a poll.
pub(super) fn label(index: &SpanIndex, root: usize) -> Rc<str> {
    let whole = index.life(root).unwrap_or(root);
    index.labels.borrow_mut().entry(whole).or_insert_with(|| describe(index, root).into()).clone()
}

fn describe(index: &SpanIndex, root: usize) -> String {
    let inner = |slice: &usize| index.children.of(*slice).first().copied();
    let wrappers: Vec<_> = std::iter::successors(Some(root), inner).take(MAX_WRAPPERS).collect();
    // Only a request has a route. The `path` of a span further inside may be a file's.
    let outer = wrappers.iter().enumerate().filter(|(depth, slice)| {
        *depth == 0 || index.is_own_watcher(**slice) || index.is_own_watcher(wrappers[depth - 1])
    });
    let fields: Vec<_> =
        outer.map(|(_, it)| (*it, index.arguments(index.life(*it).unwrap_or(*it)))).collect();
    let route = ROUTE_FIELDS.iter().find_map(|key| {
        fields.iter().find_map(|(slice, fields)| Some((*slice, fields.get(*key)?.as_str()?)))
    });
    let declared = |slice: usize| index.outline.names.text(index.span(slice).name);
    match (route, declared(root).as_str()) {
        (Some((slice, route)), _) => {
            let name = declared(slice);
            let path = route.split('?').next().unwrap_or(route);
            format!("{} {path}", if name == REQUEST_SPAN { "request" } else { &name })
        }
        (None, WATCH_SPAN) => {
            let (whole, fields) = (index.life(root).unwrap_or(root), &fields[0].1);
            let spans_it = |it: &&usize| {
                let life = index.range(index.life(**it).unwrap_or(**it));
                length(&life) * 2 > length(&index.range(whole))
            };
            match (wrappers.get(1).filter(spans_it), fields.get("file"), fields.get("line")) {
                (Some(span), ..) => index.name(*span),
                (_, Some(Json::String(file)), Some(line)) => format!("the task from {file}:{line}"),
                _ => "a watched task".to_owned(),
            }
        }
        (None, _) => index.name(root),
    }
}

/// The spans in other processes that have the trace id of `poll`'s request and fill much of `range` or lie in
/// it, last first. `life` is the calling span's, which a caller's own span begins before.
pub(super) fn downstream(
    index: &SpanIndex,
    poll: usize,
    life: &Range<u64>,
    range: &Range<u64>,
) -> Vec<usize> {
    let inside = (Piece { slice: poll, range: index.range(poll) }).descendants(index);
    let near = inside.into_iter().chain(index.ancestry(poll));
    let Some(id) = near.into_iter().find_map(|slice| index.trace_id(slice)) else {
        return Vec::new();
    };
    let here = index.thread(poll);
    let is_called = |slice: &usize| {
        let (span, there) = (index.span(*slice), index.thread(*slice));
        let table = &index.outline.process_table;
        let skew = if table.host(here.pid) == table.host(there.pid) {
            0
        } else {
            length(life) / SKEW_FRACTION
        };
        let shared_ns = overlap_ns(&span.range(), range);
        there.pid != here.pid
            && span.kind != SpanKind::Poll
            && span.start.saturating_add(skew) >= life.start
            && (skew == 0 || span.duration() <= length(life))
            && shared_ns > 0
            && shared_ns * 2 >= span.duration().min(length(range))
    };
    let mut called: Vec<_> = index.traced(id).iter().copied().filter(is_called).collect();
    // A span comes before those that it called in turn, which its own explanation reaches.
    called.sort_by_key(|slice| (index.range(*slice).start, *slice));
    let mut covered_until = 0;
    called.retain(|slice| {
        let is_outer = index.range(*slice).end > covered_until;
        covered_until = covered_until.max(index.range(*slice).end);
        is_outer
    });
    called.sort_by_key(|slice| Reverse(index.range(*slice).end));
    called
}
