//! Every record survives a round trip, and no words make a decoder panic.

use fxtrace_format::record::*;
use fxtrace_format::stacks::{Frame, Kinds, Module, Sample, SampleDecoder};
use fxtrace_format::words::as_bytes;
use fxtrace_format::{Reader, TraceWriter};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::sync::Arc;

/// Records borrow their contents, and a test is over before the leak matters.
fn leaked<T: std::fmt::Debug + 'static>(
    list: impl Strategy<Value = Vec<T>>,
) -> impl Strategy<Value = &'static [T]> {
    list.prop_map(|list| &*list.leak())
}

fn bytes() -> impl Strategy<Value = &'static [u8]> {
    leaked(vec(any::<u8>(), 0..40))
}

fn string() -> impl Strategy<Value = StringRef<'static>> {
    prop_oneof![
        (0..=MAX_STRING_INDEX).prop_map(StringRef::Index),
        bytes().prop_map(StringRef::Inline)
    ]
}

fn ids() -> impl Strategy<Value = Thread> {
    any::<(u64, u64)>().prop_map(|(pid, tid)| Thread { pid, tid })
}

fn thread() -> impl Strategy<Value = ThreadRef> {
    prop_oneof![(1..=u8::MAX).prop_map(ThreadRef::Index), ids().prop_map(ThreadRef::Inline)]
}

fn arguments() -> BoxedStrategy<Arguments<'static>> {
    let value = prop_oneof![
        Just(Value::Null),
        any::<i32>().prop_map(Value::I32),
        any::<u32>().prop_map(Value::U32),
        any::<i64>().prop_map(Value::I64),
        any::<u64>().prop_map(Value::U64),
        any::<f64>().prop_map(Value::Double),
        string().prop_map(Value::String),
        any::<u64>().prop_map(Value::Pointer),
        any::<u64>().prop_map(Value::Koid),
        any::<bool>().prop_map(Value::Bool),
        bytes().prop_map(Value::Blob),
    ];
    let argument = (string(), value).prop_map(|(name, value)| Argument { name, value });
    leaked(vec(argument, 0..=MAX_ARGUMENTS)).prop_map(Arguments::new).boxed()
}

fn event() -> impl Strategy<Value = Record<'static>> {
    let kind = prop::sample::select(&EventKind::ALL[..]);
    (kind, any::<[u64; 2]>(), thread(), string(), string(), arguments()).prop_map(
        |(kind, [timestamp, detail], thread, category, name, arguments)| {
            let detail = if matches!(kind, EventKind::Begin | EventKind::End) { 0 } else { detail };
            Record::Event(Event { kind, timestamp, thread, category, name, arguments, detail })
        },
    )
}

fn definition() -> impl Strategy<Value = Record<'static>> {
    (any::<(u32, u64, u8)>(), 0..=MAX_STRING_INDEX, bytes(), ids()).prop_flat_map(
        |((provider, ticks_per_second, thread_index), index, text, thread)| {
            prop::sample::select(vec![
                Record::Metadata(Metadata::Magic),
                Record::Metadata(Metadata::ProviderInfo { provider, name: text }),
                Record::Metadata(Metadata::ProviderSection { provider }),
                Record::Metadata(Metadata::BufferOverflow { provider }),
                Record::Initialization { ticks_per_second },
                Record::String { index, text },
                Record::Thread { index: thread_index, thread },
            ])
        },
    )
}

fn object_or_blob() -> impl Strategy<Value = Record<'static>> {
    let large = prop_oneof![9 => bytes(), 1 => Just(&[7; 40_001][..])];
    (any::<(u8, u64)>(), [string(), string()], thread(), arguments(), bytes(), large).prop_flat_map(
        |((kind, word), [category, name], thread, arguments, payload, large)| {
            let process = match thread {
                ThreadRef::Inline(thread) => Thread { tid: 0, ..thread }.into(),
                indexed => indexed,
            };
            let metadata = Some(BlobMetadata { timestamp: word, thread, arguments });
            prop::sample::select(vec![
                Record::KernelObject(KernelObject { kind, koid: word, name, arguments }),
                Record::UserspaceObject(UserspaceObject {
                    pointer: word,
                    process,
                    name,
                    arguments,
                }),
                Record::Log(Log { timestamp: word, thread, message: payload }),
                Record::Blob(Blob { name, kind, payload }),
                Record::LargeBlob(LargeBlob { category, name, metadata, payload: large }),
                Record::LargeBlob(LargeBlob { category, name, metadata: None, payload: large }),
            ])
        },
    )
}

fn scheduling() -> impl Strategy<Value = Record<'static>> {
    (
        any::<([u64; 3], u16, [u8; 3])>(),
        (0..16u8).prop_map(ThreadState),
        [thread(), thread()],
        arguments(),
    )
        .prop_flat_map(
            |((words, cpu, small), outgoing_state, [outgoing, incoming], arguments)| {
                let (
                    [timestamp, outgoing_tid, incoming_tid],
                    [small_cpu, outgoing_priority, incoming_priority],
                ) = (words, small);
                let records = [
                    Scheduling::Switch {
                        timestamp,
                        cpu,
                        outgoing_state,
                        outgoing_tid,
                        incoming_tid,
                        arguments,
                    },
                    Scheduling::Wakeup { timestamp, cpu, tid: incoming_tid, arguments },
                    Scheduling::LegacySwitch {
                        timestamp,
                        cpu: small_cpu,
                        outgoing_state,
                        outgoing,
                        incoming,
                        outgoing_priority,
                        incoming_priority,
                    },
                ];
                prop::sample::select(records.map(Record::Scheduling).to_vec())
            },
        )
}

fn profiler() -> impl Strategy<Value = Record<'static>> {
    let data =
        prop_oneof![
            (any::<u16>(), bytes(), bytes())
                .prop_map(|(id, name, build_id)| ProfilerData::Module { id, name, build_id }),
            (any::<(u16, [u64; 3])>(), 0..8u8).prop_map(
                |((module, [start, length, module_address]), flags)| {
                    ProfilerData::Mapping { module, flags, start, length, module_address }
                }
            ),
            leaked(vec(any::<u64>(), 0..=255)).prop_map(ProfilerData::Backtrace),
        ];
    (any::<u64>(), thread(), data).prop_map(|(timestamp, thread, data)| {
        Record::Profiler(Profiler { timestamp, thread, data })
    })
}

fn record() -> impl Strategy<Value = Record<'static>> {
    prop_oneof![event(), definition(), object_or_blob(), scheduling(), profiler()]
}

fn encoded(record: &Record) -> Vec<u64> {
    let mut words = Vec::new();
    record.encode(&mut words).unwrap();
    words
}

/// Reads to the end, whatever is wrong, and touches all that is found.
fn read_everything(bytes: &[u8]) -> Vec<Sample> {
    let (mut reader, mut decoder, mut samples) =
        (Reader::new(bytes), SampleDecoder::new(Kinds::ALL), Vec::new());
    loop {
        reader.buffered_events(|event, tables| {
            drop(format!("{event:?} {}", tables.text(event.name)))
        });
        match reader.next() {
            Ok(Some(entry)) => match entry.record {
                Record::Blob(blob) => drop(decoder.decode(&blob, |sample| samples.push(sample))),
                record => drop(format!("{record:?} {}", entry.tables.nanos(u64::MAX))),
            },
            Ok(None) => return samples,
            Err(_) => {}
        }
    }
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let frame = (
        "[a-z<>: ]{0,12}",
        "/[a-z]{1,4}",
        vec(any::<u8>(), 0..4),
        any::<(u64, u32)>(),
        "[a-z.]{0,6}",
    )
        .prop_map(|(function, path, build_id, (address, line), file)| {
            Arc::new(Frame {
                function,
                module: Arc::new(Module { path, build_id, debug_link: None }),
                address,
                file,
                line,
                ..Frame::default()
            })
        });
    let sample = (any::<(u64, u32, u32)>(), 0..4096u32, vec(frame, 0..6)).prop_map(
        |((time_ns, pid, tid), cpu, frames)| Sample {
            time_ns,
            pid,
            tid,
            cpu,
            stack: frames.into(),
            weight: 1,
            ..Sample::default()
        },
    );
    vec(sample, 1..6)
}

fn written(samples: &[Sample]) -> Vec<u8> {
    let (mut writer, mut bytes) = (TraceWriter::new(None), Vec::new());
    samples.iter().for_each(|sample| writer.write_sample(sample));
    writer.flush_to(&mut bytes).unwrap();
    bytes
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn records_survive_a_round_trip(record in record()) {
        let words = encoded(&record);
        prop_assert_eq!(record_words(words[0]), words.len());
        let decoded = Record::decode(&words, &AnyRefs).unwrap();
        prop_assert_eq!(decoded, record);
        prop_assert_eq!(&encoded(&decoded), &words);
    }

    #[test]
    fn a_record_that_lacks_words_is_refused(record in record()) {
        let words = encoded(&record);
        // An instant's last word is optional.
        let optional = matches!(record, Record::Event(Event { kind: EventKind::Instant, .. }));
        for length in (0..words.len() - usize::from(optional)).rev().take(50) {
            prop_assert_eq!(Record::decode(&words[..length], &AnyRefs), Err(Malformed::FieldPastEnd));
        }
    }

    #[test]
    fn arbitrary_words_cause_no_panic(mut words in vec(any::<u64>(), 1..40), mask: u64) {
        // Most random headers announce more than there is, so this one is thinned out and given a true length.
        words[0] = words[0] & (mask | 0xf) & !0xfff0 | (words.len() as u64) << 4;
        drop(format!("{:?}", Record::decode(&words, &AnyRefs)));
        read_everything(as_bytes(&[&[MAGIC], &words[..]].concat()));
    }

    #[test]
    fn an_argument_that_is_accepted_can_be_read(
        kind in 0..16u64,
        words in 0..6u64,
        name in prop_oneof![0..3u64, 0x8000..0x8014u64],
        small in prop_oneof![0..20u64, 0x8000..0x8014u64],
    ) {
        let header = EventHeader::new().with_words(7).with_arguments(1).with_thread(1);
        let record = [header.into(), 0, kind | words << 4 | name << 16 | small << 32, 0, 0, 0, 0];
        if let Ok(Some(event)) = Event::decode(&record, &AnyRefs) {
            let argument = event.arguments.iter().next().expect("it can be read");
            let is_number = header.skip_name_and_arguments(&record[2..], &AnyRefs).unwrap().1.are_numbers;
            prop_assert_eq!(is_number, argument.value.as_number().is_some());
        }
    }

    #[test]
    fn a_damaged_trace_causes_no_panic(records in vec(record(), 1..6), flips in vec(any::<(usize, u8)>(), 0..6)) {
        let words: Vec<_> = [MAGIC].into_iter().chain(records.iter().flat_map(encoded)).collect();
        let mut bytes = as_bytes(&words).to_vec();
        flips.into_iter().for_each(|(at, bits)| bytes[at % (words.len() * 8)] ^= bits);
        read_everything(&bytes);
    }

    #[test]
    fn samples_survive_a_round_trip(samples in samples()) {
        prop_assert_eq!(read_everything(&written(&samples)), samples);
    }

    #[test]
    fn damaged_packets_cause_no_panic(samples in samples(), flips in vec(any::<(usize, u8)>(), 1..6), payload in bytes()) {
        let mut bytes = written(&samples);
        let length = bytes.len();
        flips.into_iter().for_each(|(at, bits)| bytes[at % length] ^= bits);
        read_everything(&bytes);
        let blob = Blob { name: StringRef::EMPTY, kind: Blob::PERFETTO, payload };
        let _ = SampleDecoder::new(Kinds::ALL).decode(&blob, drop);
    }
}

#[test]
fn an_event_has_the_layout_that_the_format_gives() {
    let arguments = [Argument::new("n", Value::I32(-2))];
    let event =
        Event::new(EventKind::Complete, 100, ThreadRef::Index(3), StringRef::Index(5), "query");
    let event = Event { arguments: Arguments::new(&arguments), detail: 250, ..event };
    let query = u64::from_le_bytes(*b"query\0\0\0");
    assert_eq!(
        encoded(&Record::Event(event)),
        [0x8005_0005_0314_0064, 100, query, 0xffff_fffe_8001_0021, b'n'.into(), 250]
    );
}

#[test]
fn a_record_past_the_limits_is_refused_and_leaves_nothing_behind() {
    let (long, sixteen) = ([b'x'; 32_768], [Argument::new("n", Value::Null); 16]);
    let event = Event::new(EventKind::Instant, 0, Thread::default(), "", "");
    for record in [
        Record::Event(Event { arguments: Arguments::new(&sixteen), ..event }),
        Record::Event(Event { name: StringRef::Inline(&long[..32_760]), ..event }),
        Record::Event(Event { thread: ThreadRef::Index(0), ..event }),
        Record::String { index: 0x8000, text: b"" },
        Record::String { index: 1, text: &long },
        Record::Blob(Blob {
            name: StringRef::EMPTY,
            kind: 1,
            payload: &long[..Blob::MAX_PAYLOAD_BYTES + 1],
        }),
        Record::Metadata(Metadata::ProviderInfo { provider: 1, name: &long[..256] }),
        Record::Profiler(Profiler {
            timestamp: 0,
            thread: event.thread,
            data: ProfilerData::Backtrace(&[0; 256]),
        }),
    ] {
        let mut words = vec![MAGIC];
        assert_eq!((record.encode(&mut words), words), (Err(Unencodable), vec![MAGIC]));
    }
}
