//! Reads a trace back, and asserts what must hold of any trace that the forwarder writes.

use fxtrace_format::Reader;
use fxtrace_format::conventions::{
    CONTINUED_ARGUMENT, COUNT_ARGUMENT, DROPPED_EVENTS, END_LOST_ARGUMENT, notes_track,
};
use fxtrace_format::record::{EventKind, Record, Thread, Value};
use std::collections::BTreeMap;

/// The argument in which a test numbers its events.
pub const NUMBER: &str = "n";

/// An event, or a span with its end.
#[derive(Clone, Debug)]
pub struct Seen {
    pub kind: EventKind,
    pub category: String,
    pub time_ns: u64,
    pub number: Option<u64>,
    pub end_ns: Option<u64>,
    pub is_continued: bool,
    pub is_end_lost: bool,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// Each thread's events, in the file's order.
    pub threads: BTreeMap<Thread, Vec<Seen>>,
    /// By pid, what the loss notes add up to.
    pub dropped: BTreeMap<u64, u64>,
}

impl Trace {
    /// Panics at damage, and at an end that has no begin or is not of the innermost span's category.
    pub fn read(input: impl std::io::Read) -> Self {
        let (mut trace, mut reader) = (Self::default(), Reader::new(input));
        let mut open: BTreeMap<Thread, Vec<usize>> = BTreeMap::new();
        while let Some(entry) = reader.next().unwrap() {
            assert!(!matches!(entry.record, Record::Unknown(_)), "{entry:?}");
            let (Record::Event(event), tables) = (entry.record, entry.tables) else { continue };
            let argument = |name| tables.argument(event.arguments, name);
            let (thread, category) = (tables.thread(event.thread), tables.text(event.category));
            if thread == notes_track(thread.pid) && tables.text(event.name) == DROPPED_EVENTS {
                let count = argument(COUNT_ARGUMENT).and_then(Value::as_u64).unwrap();
                let dropped = trace.dropped.entry(thread.pid).or_default();
                *dropped = dropped.saturating_add(count);
                continue;
            }
            let (events, open) =
                (trace.threads.entry(thread).or_default(), open.entry(thread).or_default());
            if event.kind == EventKind::End {
                let span = &mut events[open.pop().expect("an end has no begin")];
                assert_eq!(span.category, category, "an end closes the wrong span");
                assert!(span.time_ns <= event.timestamp, "{span:?} ends before it begins");
                span.end_ns = Some(event.timestamp);
                span.is_end_lost = argument(END_LOST_ARGUMENT).is_some();
                continue;
            }
            open.extend((event.kind == EventKind::Begin).then_some(events.len()));
            events.push(Seen {
                kind: event.kind,
                category: category.into_owned(),
                time_ns: event.timestamp,
                number: argument(NUMBER).and_then(Value::as_u64),
                end_ns: None,
                is_continued: argument(CONTINUED_ARGUMENT).is_some(),
                is_end_lost: false,
            });
        }
        trace
    }
}
