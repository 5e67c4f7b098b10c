//! What a recording makes of its feeds.

use fxtrace_format::compression::Compression;
use fxtrace_format::conventions::ids::ID_STRIDE;
use fxtrace_format::conventions::{LifetimeChange, Missing, Origin};
use fxtrace_format::record::{Blob, Record, Thread};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Kind, Kinds, Sample, SampleDecoder};
use fxtrace_format::{Reader, TraceWriter};
use fxtrace_forwarder::{Feed, Output, Recorder, Ring, Selection, Sink, Store, WhenFull};
use std::io::{Cursor, Read};

fn feed(recorder: &mut Recorder, write: impl FnOnce(&mut TraceWriter)) {
    let (mut writer, mut bytes) = (TraceWriter::new(None), Vec::new());
    write(&mut writer);
    writer.flush_to(&mut bytes).unwrap();
    let mut feed = Feed::new(Cursor::new(bytes));
    while recorder.take_feed(&mut feed).unwrap() {}
}

fn circular() -> Recorder {
    let ring = Ring::new(64 << 10, WhenFull::Overwrite);
    Recorder::new(1, Selection::default(), Store::Ring(ring.into()))
}

/// The samples, wake-ups and notes in a snapshot.
fn saved(recorder: &Recorder) -> (Vec<Sample>, Vec<Change>, Vec<Missing>) {
    let ((mut pipe, output), sink) = (std::io::pipe().unwrap(), Sink::start(|_| {}).unwrap());
    sink.add_output(Output::new(output.into(), Compression::None));
    sink.write_snapshot(recorder.snapshot(Origin::default()).unwrap());
    sink.finish();
    let (mut bytes, mut found) = (Vec::new(), (Vec::new(), Vec::new(), Vec::new()));
    pipe.read_to_end(&mut bytes).unwrap();
    let (mut reader, mut decoder) = (Reader::new(bytes.as_slice()), SampleDecoder::new(Kinds::ALL));
    while let Some(entry) = reader.next().unwrap() {
        match entry.record {
            Record::Blob(blob @ Blob { kind: Blob::PERFETTO, .. }) => {
                decoder.decode(&blob, |sample| found.0.push(sample)).unwrap()
            }
            Record::Scheduling(it) => found.1.push(ScheduleEvent::new(&it, entry.tables).change),
            Record::Event(event) => found.2.extend(Missing::from_event(&event, entry.tables)),
            _ => {}
        }
    }
    found
}

fn sample(time_ns: u64, kind: Kind) -> Sample {
    Sample { time_ns, pid: 500, tid: 500, kind, weight: 7, ..Sample::default() }
}

#[test]
fn feeds_agree_on_lifetimes_and_samples_keep_their_kind_and_weight() {
    let mut recorder = circular();
    feed(&mut recorder, |writer| {
        writer.name_thread(Thread { pid: 500, tid: 500 }, b"before");
        writer.write_sample(&sample(1, Kind::CpuClock));
    });
    feed(&mut recorder, |writer| {
        writer.write_lifetime(LifetimeChange { id: 500, time_ns: 5, starts: true });
        [2, 6].iter().for_each(|time_ns| writer.write_sample(&sample(*time_ns, Kind::PageFaults)));
        let change = Change::Wakeup { tid: 9, waker: Some(500) };
        writer.write_schedule(&ScheduleEvent { time_ns: 7, cpu: 0, change }).unwrap();
    });
    let (samples, changes, _) = saved(&recorder);
    let samples: Vec<_> = samples.iter().map(|it| (it.thread().pid, it.kind, it.weight)).collect();
    let (second, faults) = (500 + ID_STRIDE, Kind::PageFaults);
    assert_eq!(samples, [(500, Kind::CpuClock, 7), (500, faults, 7), (second, faults, 7)]);
    assert_eq!(changes, [Change::Wakeup { tid: 9, waker: Some(second) }]);
}

#[test]
fn what_is_missing_stays_noted_while_it_concerns_the_buffer() {
    let (mut recorder, lasting) = (circular(), Missing::new("CPU samples", "perf is denied"));
    let gap = Missing { from_ns: Some(1), until_ns: Some(2), ..Missing::new("events", "a gap") };
    feed(&mut recorder, |writer| writer.write_missing(&lasting, 1));
    recorder.note_missing(gap.clone(), 2);
    assert_eq!(saved(&recorder).2, [lasting.clone(), gap]);
    feed(&mut recorder, |writer| {
        (3..10_000).for_each(|time_ns| writer.write_sample(&sample(time_ns, Kind::CpuClock)));
    });
    assert_eq!(saved(&recorder).2, [lasting]);
}
