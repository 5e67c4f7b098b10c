//! What a recording makes of its feeds.

use fxtrace_format::compression::Compression;
use fxtrace_format::conventions::ids::ID_STRIDE;
use fxtrace_format::conventions::{Completeness, LifetimeChange, Missing, Origin};
use fxtrace_format::record::{Blob, Record, Thread, ThreadState};
use fxtrace_format::schedule::{Change, ScheduleEvent, Side};
use fxtrace_format::stacks::{
    Block, Frame, Kind, Kinds, Sample, SampleDecoder, Stack, Wait, WaitCause,
};
use fxtrace_format::{Reader, TraceWriter};
use fxtrace_forwarder::{Feed, Output, Recorder, Ring, Selection, Sink, Store, WhenFull};
use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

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
fn saved(recorder: &Recorder) -> (Vec<Sample>, Vec<ScheduleEvent>, Vec<Missing>) {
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
            Record::Scheduling(it) => found.1.push(ScheduleEvent::new(&it, entry.tables)),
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
    let change = Change::Wakeup { tid: 9, waker: Some(second) };
    assert_eq!(changes, [ScheduleEvent { time_ns: 7, cpu: 0, change }]);
}

#[test]
fn what_is_missing_stays_noted_while_it_concerns_the_buffer() {
    let (mut recorder, lasting) = (circular(), Missing::new("CPU samples", "perf is denied"));
    let gap = Missing { from_ns: Some(1), until_ns: Some(2), ..Missing::new("events", "a gap") };
    feed(&mut recorder, |writer| writer.write_missing(&lasting, 1));
    recorder.note_missing(gap.clone(), 2);
    assert_eq!(saved(&recorder).2, [lasting.clone(), gap]);
    feed(&mut recorder, |writer| {
        (3..40_000).for_each(|time_ns| writer.write_sample(&sample(time_ns, Kind::CpuClock)));
    });
    assert_eq!(saved(&recorder).2, [lasting]);
}

/// Samples and switches of every form, 10 µs apart.
fn varied(count: u32) -> (Vec<Sample>, Vec<ScheduleEvent>) {
    let frame = |function: &str| Arc::new(Frame { function: function.into(), ..Frame::default() });
    let stacks = ["a", "b", "c"].map(|function| Arc::from([frame(function)]));
    let causes = ["read", "futex"]
        .map(|it| Arc::new(WaitCause { syscall: it.into(), ..Default::default() }));
    let one = |n: u32| {
        let (time_ns, bit) = (u64::from(n) * 10_000 + 1, |at: u32| n >> at & 1 != 0);
        let wait = bit(0).then(|| Wait {
            length_ns: (n % 11).into(),
            continued: bit(1),
            unfinished: bit(2),
            cause: causes[usize::from(bit(3))].clone(),
            peer_pid: bit(4).then_some(8),
            lock: bit(5).then_some(u64::MAX),
            holder_tid: bit(6).then_some(9),
        });
        let block =
            (n % 4 == 2).then(|| Block { id: n.into(), size: 64, ..Block::default() }.into());
        let kind = [Kind::CpuClock, Kind::Wait, Kind::Alloc, Kind::Wait][n as usize % 4];
        let stack = Arc::clone(&stacks[n as usize % 3]);
        let side = |tid| Side { tid, priority: if bit(3) { -5 } else { 120 } };
        let change = match bit(0) {
            true => Change::Wakeup { tid: 9, waker: bit(1).then_some(8) },
            false => Change::Switch {
                outgoing: bit(1).then(|| side(8)),
                outgoing_state: if bit(4) { ThreadState::BLOCKED } else { ThreadState::RUNNING },
                incoming: (bit(2) || !bit(1)).then(|| side(9)),
            },
        };
        let sample =
            Sample { tid: 500 + n % 2, cpu: n % 4, stack, wait, block, ..sample(time_ns, kind) };
        (sample, ScheduleEvent { time_ns, cpu: n as u16 % 4, change })
    };
    (0..count).map(one).unzip()
}

fn feed_all(recorder: &mut Recorder, samples: &[Sample], schedule: &[ScheduleEvent]) {
    feed(recorder, |writer| {
        for (samples, schedule) in samples.chunks(20).zip(schedule.chunks(20)) {
            samples.iter().for_each(|sample| writer.write_sample(sample));
            schedule.iter().for_each(|event| writer.write_schedule(event).unwrap());
            // This ends the blob, as each of the profiler's batches does.
            writer.write_completeness(Completeness::Growing);
        }
    });
}

#[test]
fn a_circular_buffer_gives_back_the_latest_samples_and_switches_and_says_how_long_they_cover() {
    let (mut recorder, (samples, schedule)) = (circular(), varied(20_000));
    feed_all(&mut recorder, &samples, &schedule);
    let (mut kept_samples, kept_schedule, _) = saved(&recorder);
    // No block is freed, so each that has left the buffer is still in the snapshot.
    let retained = kept_samples.extract_if(.., |it| it.kind == Kind::Retained).count();
    assert_eq!(retained + kept_samples.iter().filter(|it| it.kind == Kind::Alloc).count(), 5_000);
    // Each pair takes over 60 bytes in a file.
    assert!((5 * (64 << 10) / 60..20_000).contains(&kept_samples.len()), "{}", kept_samples.len());
    assert!(samples.ends_with(&kept_samples) && schedule.ends_with(&kept_schedule));
    let usage = recorder.buffer_use(Duration::from_millis(200), Some(200_000_000)).unwrap();
    assert!(usage.is_full && usage.used_bytes <= 64 << 10, "{usage:?}");
    assert!(usage.covered_ms.abs_diff(kept_samples.len() as u64 / 100) <= 1, "{usage:?}");
}

#[test]
fn packing_waits_until_the_manager_has_caught_up() {
    let (mut recorder, (samples, schedule)) = (circular(), varied(250));
    let used_bytes = |it: &Recorder| it.buffer_use(Duration::ZERO, None).unwrap().used_bytes;
    recorder.put_off_packing();
    feed_all(&mut recorder, &samples, &schedule);
    recorder.flush();
    let loose_bytes = used_bytes(&recorder);
    (0..10).for_each(|_| recorder.flush());
    assert!(used_bytes(&recorder) < loose_bytes / 3, "{} of {loose_bytes}", used_bytes(&recorder));
    assert_eq!(saved(&recorder), (samples, schedule, Vec::new()));
}

#[test]
fn a_feed_that_renews_its_stacks_has_the_old_ones_let_go_and_the_others_kept_as_they_are() {
    let stack = |function: &str| {
        Arc::from([Frame { function: function.into(), ..Frame::default() }.into()])
    };
    let (usual, mut writer, mut bytes): (Stack, _, _) =
        (stack("usual"), TraceWriter::new(None), Vec::new());
    writer.renew_stacks_every(Duration::from_nanos(10));
    for time_ns in 0..100 {
        let stack = if time_ns % 2 == 0 { usual.clone() } else { stack(&time_ns.to_string()) };
        writer.write_sample(&Sample { stack, ..sample(time_ns, Kind::CpuClock) });
    }
    writer.flush_to(&mut bytes).unwrap();
    let (mut reader, mut stacks) = (Reader::new(bytes.as_slice()), Vec::new());
    let mut decoder = SampleDecoder::new(Kinds::ALL).reusing_definitions();
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Blob(blob) = entry.record {
            decoder.decode(&blob, |sample| stacks.push(Arc::downgrade(&sample.stack))).unwrap();
        }
    }
    assert!(stacks.iter().step_by(2).all(|it| it.ptr_eq(&stacks[0])));
    let alive: Vec<_> = stacks.iter().skip(1).step_by(2).filter_map(|it| it.upgrade()).collect();
    assert_eq!((alive.len(), alive[0][0].function.as_str()), (10, "81"));
}
