//! A trace's spans as OpenTelemetry's `ExportTraceServiceRequest`.
//!
//! Ids that the program did not give are derived from the span, so that a span has the same ids in
//! every file of a recording.

mod callers;
mod fields;
mod messages;
mod requests;

use crate::error::Result;
use crate::scan::Scan;
use crate::timeline::{Ending, SpanKind, Timeline};
use crate::trees::{Node, SpanTrees, Survey, TreeVisitor, user_fields};
use callers::Callers;
use fields::{GivenIds, attribute};
use fxtrace_format::conventions::ids::is_unique;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, Value};
use prost::Message;
use requests::Requests;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

/// A span's further events are only counted. OpenTelemetry's SDKs keep as many.
const MAX_EVENTS: usize = 128;
const MAX_EVENT_BYTES: usize = 512 << 10;

/// What became of a trace's spans in OTLP.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exported {
    /// How many were written.
    pub spans: u64,
    /// How many were left to the next file of a rotation, in which they go on.
    pub continued: u64,
    /// Whether the times are since the Unix epoch, which other tools' traces do not allow.
    pub has_wall_clock: bool,
}

pub(super) fn write(mut timeline: Timeline, path: &Path) -> Result<(Scan, Exported)> {
    let (trees, survey) = SpanTrees::read(&mut timeline)?;
    let requests = Requests::create(path, timeline.input().file_name())?;
    let has_wall_clock = survey.outline.process_table.origin.is_some();
    let mut exporter = Exporter {
        survey,
        requests,
        callers: Callers::default(),
        exported: Exported { has_wall_clock, ..Exported::default() },
    };
    trees.walk(timeline.input(), &mut exporter)?;
    exporter.requests.finish(&exporter.survey.outline)?;
    Ok((exporter.survey.outline.scan, exporter.exported))
}

#[derive(Clone, Copy)]
struct Ids {
    trace: u128,
    span: u64,
    /// The trace and the span of the parent that the recording shows.
    parent: Option<(u128, u64)>,
    /// The ids under which [`Callers`] knows the span, if it does.
    counted: Option<(u128, u64)>,
}

#[derive(Default)]
struct Events {
    encoded: Vec<Vec<u8>>,
    bytes: usize,
    dropped: u32,
}

struct Exporter {
    survey: Survey,
    requests: Requests,
    callers: Callers,
    exported: Exported,
}

impl Exporter {
    fn unix_ns(&self, time: u64) -> u64 {
        self.survey.outline.unix_ns(time).unwrap_or(time)
    }

    /// A number that stands for the span, and is never 0.
    fn fingerprint(&self, Node { span, depth, .. }: &Node, salt: u8) -> u64 {
        let (outline, mut hasher) = (&self.survey.outline, DefaultHasher::new());
        (salt, outline.process_table.host(span.thread.pid), span.thread.pid, span.id)
            .hash(&mut hasher);
        if !is_unique(span.id) {
            let place = (span.kind != SpanKind::Async).then_some((span.thread.tid, depth));
            (span.start, place, outline.names.bytes(span.name)).hash(&mut hasher);
            // Empty spans can start together with their siblings.
            (span.start == span.end).then_some(self.exported.spans).hash(&mut hasher);
        }
        hasher.finish().max(1)
    }

    /// At a snapshot or a stop the recorder notes the open spans. At a rotation it does not.
    fn goes_on_in_next_file(&self, node: &Node) -> bool {
        let Survey { outline, stopped_pids, .. } = &self.survey;
        node.span.ending == Ending::Open
            && outline.process_table.origin.is_some()
            && !outline.scan.cut_short
            && outline.scan.damaged_places == 0
            && !stopped_pids.contains(&node.span.thread.pid)
    }
}

impl TreeVisitor for Exporter {
    type Context = Ids;
    type Extra = Events;

    fn begin(&mut self, node: &Node, parent: Option<Ids>) -> Ids {
        let (given, pid) = (GivenIds::of(&node.fields()), node.span.thread.pid);
        let span = given.span.unwrap_or_else(|| self.fingerprint(node, 0));
        let own_trace = || u128::from(span) << 64 | u128::from(self.fingerprint(node, 1));
        let trace = given.trace.or(parent.map(|parent| parent.trace)).unwrap_or_else(own_trace);
        let is_given =
            given.trace.is_some() || parent.is_some_and(|parent| parent.counted.is_some());
        let caller =
            || Some((trace, self.callers.find(trace, pid).filter(|_| given.parent.is_none())?));
        let parent = parent.map(|parent| (parent.trace, parent.span)).or_else(caller);
        if is_given {
            self.callers.begin(trace, span, parent.map(|(_, span)| span), pid);
        }
        Ids { trace, span, parent, counted: is_given.then_some((trace, span)) }
    }

    fn fields_added(&mut self, node: &Node, ids: &mut Ids) {
        let GivenIds { trace, span, .. } = GivenIds::of(&node.fields());
        (ids.trace, ids.span) = (trace.unwrap_or(ids.trace), span.unwrap_or(ids.span));
    }

    fn instant(&mut self, event: &Event, owner: Option<(Ids, &mut Events)>) {
        let Some((_, events)) = owner else { return };
        if events.encoded.len() == MAX_EVENTS || events.bytes > MAX_EVENT_BYTES {
            return events.dropped = events.dropped.saturating_add(1);
        }
        let event = messages::Event {
            unix_ns: self.unix_ns(event.timestamp),
            name: Tables::default().text(event.name).into(),
            attributes: user_fields([*event]).into_iter().map(attribute).collect(),
        };
        events.bytes += event.encoded_len();
        events.encoded.push(event.encode_to_vec());
    }

    fn end(&mut self, node: &Node, ids: Ids, events: Events) {
        ids.counted.into_iter().for_each(|(trace, span)| self.callers.end(trace, span));
        if self.goes_on_in_next_file(node) {
            return self.exported.continued += 1;
        }
        let (outline, span, fields) = (&self.survey.outline, &node.span, node.fields());
        let table = &outline.process_table;
        let thread = [
            (&b"thread.id"[..], Value::U64(table.kernel_id(span.thread.tid))),
            (b"thread.name", Value::String(table.thread_name(span.thread).into())),
        ];
        let added = thread.into_iter().filter(|added| fields.iter().all(|own| own.0 != added.0));
        // A parent must be in the same trace, so any other becomes a link.
        let (parent, link) = match ids.parent {
            Some((trace, parent)) if trace == ids.trace => (Some(parent), None),
            other => (None, other),
        };
        let parent = parent.or(GivenIds::of(&fields).parent);
        let link = link.map(|(trace, span)| messages::Link {
            trace_id: trace.to_be_bytes().into(),
            span_id: span.to_be_bytes().into(),
        });
        let encoded = messages::Span {
            trace_id: ids.trace.to_be_bytes().into(),
            span_id: ids.span.to_be_bytes().into(),
            parent_span_id: parent.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
            name: node.name(&outline.names),
            kind: fields::kind(&fields, outline.names.bytes(span.name)),
            start_unix_ns: self.unix_ns(span.start),
            end_unix_ns: self.unix_ns(span.end),
            attributes: fields
                .iter()
                .copied()
                .chain(added)
                .chain(node.end_flag())
                .map(attribute)
                .collect(),
            events: events.encoded,
            dropped_events: events.dropped,
            links: link.into_iter().collect(),
            status: fields::status(&fields),
        };
        self.requests.add(span.thread.pid, node.category, encoded.encode_to_vec(), outline);
        self.exported.spans += 1;
    }

    fn drain(&mut self) -> Result<()> {
        self.requests.drain(&self.survey.outline)
    }
}
