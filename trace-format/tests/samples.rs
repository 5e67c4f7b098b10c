//! Kinds, weights and waits, through the writer and the decoder.

use fxtrace_format::record::Record;
use fxtrace_format::stacks::{
    DebugLink, Frame, Kind, Kinds, Lookup, Module, Sample, SampleDecoder, Wait, WaitCause,
    WaitClass,
};
use fxtrace_format::{Reader, TraceWriter};
use std::sync::Arc;

fn written_and_read(samples: &[Sample], wanted: Kinds) -> Vec<Sample> {
    let (mut writer, mut bytes) = (TraceWriter::new(None), Vec::new());
    samples.iter().for_each(|sample| writer.write_sample(sample));
    writer.flush_to(&mut bytes).unwrap();
    let (mut reader, mut decoder) = (Reader::new(&bytes[..]), SampleDecoder::new(wanted));
    let mut found = Vec::new();
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Blob(blob) = entry.record {
            decoder.decode(&blob, |sample| found.push(sample)).unwrap();
        }
    }
    found
}

fn sample(kind: Kind, weight: u64) -> Sample {
    let debug_link = Some(DebugLink { name: "app.debug".to_owned(), crc32: 7 });
    let module = Arc::new(Module { path: "/app".to_owned(), build_id: vec![1], debug_link });
    let frame = Frame { module, address: 16, lookup: Lookup::ByFileOffset, ..Frame::default() };
    let stack = [Arc::new(frame)].into();
    let block = Kinds::HEAP.contains(kind).then(Default::default);
    Sample { time_ns: 5, pid: 1, tid: 2, cpu: 3, kind, weight, stack, wait: None, block }
}

#[test]
fn a_reader_gets_the_kinds_that_it_asks_for_with_their_weights() {
    let typed = Kinds::ALL.iter().filter(|kind| *kind != Kind::Untyped);
    let mut samples = vec![sample(Kind::Untyped, 1)];
    for weight in [1000, 0, 1000, u64::MAX] {
        samples.extend(typed.clone().map(|kind| sample(kind, weight)));
    }
    for wanted in [Kinds::ALL, Kinds::NONE, Kinds::CPU_TIME, Kinds::of(Kind::PageFaults)] {
        let expected: Vec<_> =
            samples.iter().filter(|sample| wanted.contains(sample.kind)).cloned().collect();
        assert_eq!(written_and_read(&samples, wanted), expected);
    }
}

#[test]
fn waits_keep_their_details_whether_or_not_they_get_a_slice() {
    let (syscall, object) = ("read".to_owned(), "pipe to cat".to_owned());
    let cause = Arc::new(WaitCause { syscall, class: WaitClass::Pipe, object });
    let short = Wait { length_ns: 10, cause, peer_pid: Some(9), ..Wait::default() };
    let long = Wait {
        length_ns: 5_000_000,
        continued: true,
        unfinished: true,
        lock: Some(0x7000),
        holder_tid: Some(4),
        ..Wait::default()
    };
    let samples = [
        Sample { wait: Some(short), ..sample(Kind::Wait, 400) },
        Sample { wait: Some(long), stack: [].into(), ..sample(Kind::Wait, 5_000_000) },
    ];
    assert_eq!(written_and_read(&samples, Kinds::of(Kind::Wait)), samples);
    assert_eq!(written_and_read(&samples, Kinds::ON_CPU), []);
}
