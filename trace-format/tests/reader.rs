//! What the reader makes of tables, ticks, unknown types and damage.

use fxtrace_format::Reader;
use fxtrace_format::reader::{ReadError, Tables};
use fxtrace_format::record::*;
use fxtrace_format::words::as_bytes;
use std::io::Read;

fn trace(records: &[Record]) -> Vec<u8> {
    let mut words = vec![MAGIC];
    records.iter().for_each(|record| record.encode(&mut words).unwrap());
    as_bytes(&words).to_vec()
}

fn provider(provider: u32) -> Record<'static> {
    Record::Metadata(Metadata::ProviderInfo { provider, name: b"p" })
}

fn section(provider: u32) -> Record<'static> {
    Record::Metadata(Metadata::ProviderSection { provider })
}

fn string(index: u16, text: &str) -> Record<'_> {
    Record::String { index, text: text.as_bytes() }
}

fn thread(tid: u64) -> Record<'static> {
    Record::Thread { index: 1, thread: Thread { pid: 1, tid } }
}

fn event(ticks: u64, name: u16) -> Record<'static> {
    Record::Event(Event::new(
        EventKind::Instant,
        ticks,
        ThreadRef::Index(1),
        "",
        StringRef::Index(name),
    ))
}

/// Gives one byte at a time, as a pipe may.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

/// Each event as `name tid nanoseconds`, and each error.
fn lines(input: impl Read, takes_runs: bool) -> Vec<String> {
    let describe = |event: &Event, tables: &Tables| {
        format!(
            "{} {} {}",
            tables.text(event.name),
            tables.thread(event.thread).tid,
            tables.nanos(event.timestamp)
        )
    };
    let (mut reader, mut lines) = (Reader::new(input), Vec::new());
    loop {
        if takes_runs {
            reader.buffered_events(|event, tables| lines.push(describe(event, tables)));
        }
        match reader.next() {
            Ok(Some(entry)) => match entry.record {
                Record::Event(event) => lines.push(describe(&event, entry.tables)),
                Record::Unknown(words) => lines.push(format!("{} unknown words", words.len())),
                Record::LargeBlob(blob) => lines.push(format!("{} bytes", blob.payload.len())),
                _ => {}
            },
            Ok(None) => return lines,
            Err(error) => lines.push(error.to_string()),
        }
    }
}

/// The lines, which must be the same however the bytes arrive and are taken.
#[track_caller]
fn read(bytes: &[u8]) -> Vec<String> {
    let expected = lines(bytes, false);
    assert_eq!(lines(bytes, true), expected);
    assert_eq!(lines(Trickle(bytes), true), expected);
    expected
}

#[test]
fn each_provider_has_its_own_tables_and_tick_rate() {
    let microseconds = Record::Initialization { ticks_per_second: 1_000_000 };
    let first = [provider(1), microseconds, string(1, "one"), thread(11), event(5, 1)];
    let second = [provider(2), string(1, "two"), thread(22), event(5, 1)];
    let again = [section(1), event(6, 1), section(2), event(7, 1)];
    assert_eq!(
        read(&trace(&[&first[..], &second, &again].concat())),
        ["one 11 5000", "two 22 5", "one 11 6000", "two 22 7"]
    );
}

#[test]
fn definitions_apply_in_file_order() {
    let records = [
        [thread(1), string(1, "old"), event(9, 1)],
        [thread(2), string(1, "new"), event(1, 1)],
        [string(0, "ignored"), string(MAX_STRING_INDEX, "far"), event(2, MAX_STRING_INDEX)],
        [event(3, 0), provider(0), event(4, 1)],
    ];
    let lines = read(&trace(records.as_flattened()));
    assert_eq!(lines[..4], ["old 1 9", "new 2 1", "far 2 2", " 2 3"]);
    assert!(
        lines[4].ends_with("thread 1 is used before it is defined"),
        "a provider's info wipes its tables"
    );
}

#[test]
fn large_tick_counts_convert_exactly() {
    let year = 365 * 86_400;
    let records = [
        Record::Initialization { ticks_per_second: 2_600_000_000 },
        thread(1),
        event(year * 2_600_000_000 + 26, 0),
    ];
    assert_eq!(read(&trace(&records)), [format!(" 1 {}", year * 1_000_000_000 + 10)]);
}

#[test]
fn unknown_types_are_stepped_over() {
    let (record_type, event_type, large_type) = ([0x3c, 1, 2], [0xf_0024, 1], [0x10_0000_002f, 1]);
    let unknown_argument = [0x1_0000_0110_0054, 7, 0x2e, 0, 0xfeed];
    let mut records = vec![thread(1), string(1, "known")];
    records.extend(
        [&record_type[..], &event_type, &large_type, &unknown_argument].map(Record::Unknown),
    );
    assert_eq!(
        read(&trace(&records)),
        ["3 unknown words", "2 unknown words", "2 unknown words", "known 1 7"]
    );
}

#[test]
fn a_record_may_be_larger_than_the_buffer() {
    let blob = LargeBlob {
        category: "".into(),
        name: "".into(),
        metadata: None,
        payload: &vec![1; 600_001],
    };
    assert_eq!(
        read(&trace(&[thread(1), Record::LargeBlob(blob), event(1, 0)])),
        ["600001 bytes", " 1 1"]
    );
}

#[test]
fn a_bad_record_costs_only_itself() {
    let zero_rate = Record::Initialization { ticks_per_second: 0 };
    let records = [
        thread(1),
        event(1, 9),
        Record::Unknown(&[0x14]),
        zero_rate,
        event(2, 0),
        section(5),
        event(3, 0),
    ];
    let expected = [
        "damage at byte 32: string 9 is used before it is defined",
        "damage at byte 48: a field runs past the end of its record",
        "damage at byte 56: the tick rate is zero",
        " 1 2",
        "damage at byte 88: a section belongs to a provider that was never introduced",
        "damage at byte 96: thread 1 is used before it is defined",
    ];
    assert_eq!(read(&trace(&records)), expected);
}

#[test]
fn damage_that_hides_the_next_record_ends_the_trace_at_its_offset() {
    let mut records = vec![thread(1)];
    records.resize(20_001, event(1, 0));
    let sound = trace(&records);
    let tails: [(&[u8], _); 4] = [
        (&[0; 24], Malformed::ZeroLength),
        (&[0x24, 0, 0], Malformed::Truncated),
        (as_bytes(&[0x34, 1]), Malformed::Truncated),
        (as_bytes(&[0xf_ffff_ffff]), Malformed::TooLarge),
    ];
    for (tail, cause) in tails {
        let lines = read(&[&sound, tail].concat());
        assert_eq!(
            lines[19_999..],
            [" 1 1".to_owned(), format!("damage at byte {}: {cause}", sound.len())]
        );
    }
}

#[test]
fn other_input_is_no_trace() {
    assert!(matches!(Reader::new(&b""[..]).next(), Err(ReadError::Empty)));
    for start in [&b"{}"[..], b"a longer text", &trace(&[thread(1)])[8..]] {
        assert!(
            matches!(Reader::new(start).next(), Err(ReadError::NotFxt { start: seen }) if seen == start)
        );
        assert_eq!(read(start).len(), 1);
    }
}

#[test]
#[ignore = "needs FXTRACE_SAMPLES, a folder of other tools' traces"]
fn public_samples_are_read_whole() {
    let folder = std::env::var_os("FXTRACE_SAMPLES").expect("FXTRACE_SAMPLES names a folder");
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let paths = root.join(folder).read_dir().unwrap().map(|file| file.unwrap().path());
    let traces: Vec<_> =
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "fxt")).collect();
    assert!(!traces.is_empty());
    for path in traces {
        let bytes = std::fs::read(&path).unwrap();
        let (mut reader, mut events) = (Reader::new(&bytes[..]), 0);
        while let Some(entry) = reader.next().unwrap_or_else(|error| panic!("{path:?}: {error}")) {
            assert!(!matches!(entry.record, Record::Unknown(_)), "{path:?} at {}", entry.offset);
            events += usize::from(matches!(entry.record, Record::Event(_)));
        }
        assert!(events > 0 && reader.offset() == bytes.len() as u64, "{path:?}");
    }
}
