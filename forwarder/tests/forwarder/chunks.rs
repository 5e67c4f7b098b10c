//! The edges of a chunk, and what a bad one costs.

use crate::mock::{self, CATEGORIES, MockBuffer, MockWriter, STRINGS};
use crate::readback::{NUMBER, Seen, Trace};
use crate::rig::{Mode, PID, Rig};
use fxtrace_format::record::{
    Argument, Event, EventHeader, EventKind, MAGIC, Metadata, Record, StringRef, Thread, Value,
};
use fxtrace_forwarder::Counts;
use fxtrace_ipc::buffer::chunk::{CHUNK_WORDS, END_WORDS, MAX_DEPTH, WRITER};

const CATEGORY: u16 = CATEGORIES[0];

fn instant(time_ns: u64) -> Vec<u64> {
    mock::event(EventKind::Instant, time_ns, CATEGORY, &[])
}

fn begin(time_ns: u64) -> Vec<u64> {
    mock::event(EventKind::Begin, time_ns, CATEGORY, &[])
}

/// Streams what `program` writes on one thread. Checks that the trace's loss notes match the counts.
fn record(program: impl FnOnce(&mut MockWriter, &mut Rig)) -> (Vec<Seen>, Counts) {
    let buffer = MockBuffer::new();
    let mut rig = Rig::new(&buffer, Mode::Streaming, "*");
    program(&mut MockWriter::new(&buffer, 1, 1), &mut rig);
    let recorded = rig.finish();
    let trace = Trace::read(recorded.files[0].as_slice());
    assert_eq!(trace.dropped.get(&PID).unwrap_or(&0), &recorded.counts.dropped);
    (trace.threads.into_values().flatten().collect(), recorded.counts)
}

fn times(events: &[Seen]) -> Vec<u64> {
    events.iter().map(|event| event.time_ns).collect()
}

#[test]
fn a_record_that_ends_exactly_at_the_chunks_end_is_kept() {
    let with_argument =
        mock::event(EventKind::Instant, 9, CATEGORY, &[Argument::new(NUMBER, Value::U32(1))]);
    for (last, number) in [(instant(9), None), (begin(9), None), (with_argument, Some(1))] {
        let fillers = (CHUNK_WORDS - last.len()) / END_WORDS;
        let chunk = [instant(1).repeat(fillers), last].concat();
        assert_eq!(chunk.len(), CHUNK_WORDS);
        let (events, counts) = record(|writer, _| writer.append(&chunk));
        assert_eq!((events.len(), events[fillers].time_ns, counts.dropped), (fillers + 1, 9, 0));
        assert_eq!(events[fillers].number, number);
    }
}

#[test]
fn the_spans_of_a_loop_are_each_checked() {
    let undefined = EventHeader::from_bits(begin(0)[0]).with_name(999).into_bits();
    let (events, counts) = record(|writer, _| {
        for [begin_ns, end_ns] in [[1, 2], [4, 6], [5, 7], [9, 8], [10, 11]] {
            let serial = writer.begin(&begin(begin_ns), 1);
            writer.append(&mock::end(serial, end_ns));
        }
        let serial = writer.begin(&[undefined, 12], 1);
        writer.append(&mock::end(serial, 13));
    });
    let spans: Vec<_> = events.iter().filter_map(|it| Some([it.time_ns, it.end_ns?])).collect();
    assert_eq!(spans, [[1, 2], [4, 6], [6, 7], [9, 9], [10, 11]]);
    assert_eq!((counts.events, counts.malformed), (5, 1));
}

fn malformed_records() -> Vec<(&'static str, Vec<u64>)> {
    let changed = |change: fn(EventHeader) -> EventHeader| {
        vec![change(EventHeader::from_bits(instant(3)[0])).into_bits(), 3]
    };
    let encoded = |record: Record| {
        let mut words = Vec::new();
        record.encode(&mut words).unwrap();
        words
    };
    let (other, category) = (Thread { pid: 1, tid: 1 }, StringRef::Index(CATEGORY));
    let text = [Argument::new("text", Value::String("no number".into()))];
    vec![
        ("zeros", vec![0, 0]),
        ("no length", changed(|header| header.with_words(0))),
        ("one word", changed(|header| header.with_words(1))),
        ("longer than the chunk's contents", changed(|header| header.with_words(4095))),
        ("a large record", vec![15 | u64::from(u32::MAX) << 4, 0]),
        ("a missing argument", changed(|header| header.with_arguments(1))),
        ("an unknown kind", changed(|header| header.with_event_kind(15))),
        ("an undefined name", changed(|header| header.with_name(STRINGS + 1))),
        ("an undefined category", changed(|header| header.with_category(STRINGS + 1))),
        ("an undefined thread", changed(|header| header.with_thread(9))),
        ("a counter of text", mock::event(EventKind::Counter, 3, CATEGORY, &text)),
        ("a complete event", mock::event(EventKind::Complete, 3, CATEGORY, &[])),
        (
            "another process",
            mock::encode(Event::new(EventKind::Instant, 3, other, category, category)),
        ),
        ("a thread record", encoded(Record::Thread { index: WRITER, thread: other })),
        ("a string record", encoded(Record::String { index: CATEGORY, text: b"forged" })),
        ("a tick rate", encoded(Record::Initialization { ticks_per_second: 1 })),
        (
            "a provider section",
            encoded(Record::Metadata(Metadata::ProviderSection { provider: 1 })),
        ),
        ("the magic record", vec![MAGIC]),
    ]
}

#[test]
fn a_malformed_record_costs_the_rest_of_its_chunk_and_is_counted_once() {
    for (what, malformed) in malformed_records() {
        let (events, counts) = record(|writer, rig| {
            let span = writer.begin(&begin(1), 1);
            writer.append(&[instant(2), malformed, instant(4)].concat());
            rig.read();
            writer.append(&instant(5));
            writer.hand_over(false);
            writer.append(&[mock::end(span, 6), instant(7)].concat());
        });
        assert_eq!(times(&events), [1, 2, 7], "{what}");
        assert!(events[0].is_end_lost, "{what}");
        assert_eq!((counts.events, counts.malformed), (3, 1), "{what}");
    }
}

#[test]
fn a_false_length_costs_the_rest_of_its_chunk() {
    for length in [0, 3, CHUNK_WORDS as u32, CHUNK_WORDS as u32 + 1, u32::MAX] {
        let (events, counts) = record(|writer, rig| {
            writer.append(&instant(1));
            rig.read();
            writer.commit(length);
            rig.read();
            writer.hand_over(false);
            writer.append(&instant(2));
        });
        assert_eq!((times(&events), counts.malformed), (vec![1, 2], 1), "a length of {length}");
    }
}

#[test]
fn events_that_are_left_unread_can_be_counted() {
    let (events, counts) = record(|writer, rig| {
        let span = writer.begin(&begin(1), 1);
        rig.read();
        writer.append(&[instant(2), mock::end(span, 3)].concat());
        writer.hand_over(false);
        writer.append(&instant(4));
        rig.count_unread();
    });
    // The rig goes on to read them as well.
    assert_eq!((times(&events), counts.dropped), (vec![1, 2, 4], 2));
}

#[test]
fn spans_past_the_greatest_depth_are_malformed() {
    let depth = MAX_DEPTH as usize;
    let (events, counts) = record(|writer, _| writer.append(&begin(1).repeat(depth + 1)));
    assert_eq!((events.len(), counts.malformed), (depth, 1));
}

#[test]
fn time_never_goes_backwards_in_a_thread() {
    let (events, _) = record(|writer, _| {
        writer.append(&[instant(5), instant(3), instant(u64::MAX), instant(6)].concat())
    });
    assert_eq!(times(&events), [5, 5, 5, 6]);
}
