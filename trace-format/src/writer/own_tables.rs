//! Rewrites records from any provider's tables into the writer's own.

use crate::reader::Tables;
use crate::record::{
    Argument, Arguments, EventKind, MAX_ARGUMENTS, MAX_STRING_INDEX, Record, Scheduling, StringRef,
    Thread, ThreadRef, Unencodable, Value,
};
use rustc_hash::FxHashMap;

/// Longer names stay inline, which bounds the table's memory.
const MAX_INTERNED_BYTES: usize = 256;
/// The most strings, and threads, that one record can add.
const STRINGS_PER_RECORD: usize = 2 + 2 * MAX_ARGUMENTS;
const THREADS_PER_RECORD: usize = 2;

#[derive(Default)]
pub(super) struct OwnTables {
    strings: FxHashMap<Box<[u8]>, u16>,
    threads: FxHashMap<Thread, u8>,
    schedule_names: Option<[u16; 3]>,
}

impl OwnTables {
    /// Appends any new definitions and then the record, and returns where the record starts.
    pub fn translate<'a>(
        &mut self,
        record: &Record<'a>,
        from: &'a Tables,
        out: &mut Vec<u64>,
    ) -> Result<usize, Unencodable> {
        self.make_room();
        Translation { to: Some(self), from, out }.encode(record)
    }

    /// The indexes of [`Scheduling::ARGUMENT_NAMES`], after appending any definitions that they need.
    #[inline]
    pub fn schedule_names(&mut self, out: &mut Vec<u64>) -> [u16; 3] {
        self.schedule_names.unwrap_or_else(|| {
            self.make_room();
            let mut translation = Translation { to: Some(self), from: &Tables::default(), out };
            let names =
                Scheduling::ARGUMENT_NAMES.map(|name| match translation.string(name.into()) {
                    StringRef::Index(index) => index,
                    StringRef::Inline(_) => unreachable!("a short name always gets an index"),
                });
            *self.schedule_names.insert(names)
        })
    }

    /// A full table is reused from the start, but never in the middle of a record.
    fn make_room(&mut self) {
        if self.strings.len() + STRINGS_PER_RECORD > MAX_STRING_INDEX.into() {
            self.strings.clear();
            self.schedule_names = None;
        }
        if self.threads.len() + THREADS_PER_RECORD > u8::MAX.into() {
            self.threads.clear();
        }
    }
}

/// Appends `record` with its references inline and its times in nanoseconds, so that it needs no tables.
pub fn encode_inline<'a>(
    record: &Record<'a>,
    from: &'a Tables,
    out: &mut Vec<u64>,
) -> Result<(), Unencodable> {
    Translation { to: None, from, out }.encode(record).map(drop)
}

struct Translation<'a, 'w> {
    to: Option<&'w mut OwnTables>,
    from: &'a Tables,
    out: &'w mut Vec<u64>,
}

impl Translation<'_, '_> {
    fn encode(self, record: &Record) -> Result<usize, Unencodable> {
        let (mut record, mut storage) = (*record, Vec::new());
        Translation { to: self.to, from: self.from, out: self.out }
            .record(&mut record, &mut storage);
        let start = self.out.len();
        record.encode(self.out).map(|()| start)
    }
}

impl<'a> Translation<'a, '_> {
    fn record(&mut self, record: &mut Record<'a>, storage: &'a mut Vec<Argument<'a>>) {
        match record {
            Record::Event(event) => {
                self.moment(&mut event.timestamp, [&mut event.thread]);
                if event.kind == EventKind::Complete {
                    event.detail = self.from.nanos(event.detail);
                }
                self.strings([&mut event.category, &mut event.name]);
                self.arguments(&mut event.arguments, storage);
            }
            Record::Blob(blob) => self.strings([&mut blob.name]),
            Record::UserspaceObject(object) => {
                object.process = self.thread(object.process);
                self.strings([&mut object.name]);
                self.arguments(&mut object.arguments, storage);
            }
            Record::KernelObject(object) => {
                object.name = StringRef::Inline(self.from.bytes(object.name));
                self.arguments(&mut object.arguments, storage);
            }
            Record::Scheduling(Scheduling::LegacySwitch {
                timestamp, outgoing, incoming, ..
            }) => {
                self.moment(timestamp, [outgoing, incoming]);
            }
            Record::Scheduling(
                Scheduling::Switch { timestamp, arguments, .. }
                | Scheduling::Wakeup { timestamp, arguments, .. },
            ) => {
                self.moment(timestamp, []);
                self.arguments(arguments, storage);
            }
            Record::Log(log) => self.moment(&mut log.timestamp, [&mut log.thread]),
            Record::Profiler(data) => self.moment(&mut data.timestamp, [&mut data.thread]),
            Record::LargeBlob(blob) => {
                self.strings([&mut blob.category, &mut blob.name]);
                if let Some(metadata) = &mut blob.metadata {
                    self.moment(&mut metadata.timestamp, [&mut metadata.thread]);
                    self.arguments(&mut metadata.arguments, storage);
                }
            }
            _ => {}
        }
    }

    fn moment<const N: usize>(&mut self, timestamp: &mut u64, threads: [&mut ThreadRef; N]) {
        *timestamp = self.from.nanos(*timestamp);
        for thread in threads {
            *thread = self.thread(*thread);
        }
    }

    fn strings<const N: usize>(&mut self, strings: [&mut StringRef<'a>; N]) {
        for string in strings {
            *string = self.string(*string);
        }
    }

    fn arguments(&mut self, arguments: &mut Arguments<'a>, storage: &'a mut Vec<Argument<'a>>) {
        // One too many is enough for the encoder to refuse the record.
        storage.extend(arguments.iter().take(MAX_ARGUMENTS + 1).map(|argument| Argument {
            name: self.string(argument.name),
            value: match argument.value {
                Value::String(text @ StringRef::Index(_)) => Value::String(self.string(text)),
                value => value,
            },
        }));
        *arguments = Arguments::new(storage);
    }

    fn string(&mut self, string: StringRef<'a>) -> StringRef<'a> {
        let text = self.from.bytes(string);
        if text.is_empty() {
            return StringRef::EMPTY;
        }
        let Some(to) = &mut self.to else { return StringRef::Inline(text) };
        if let Some(index) = to.strings.get(text) {
            return StringRef::Index(*index);
        }
        let index = to.strings.len() as u16 + 1;
        if text.len() > MAX_INTERNED_BYTES
            || (Record::String { index, text }).encode(self.out).is_err()
        {
            return StringRef::Inline(text);
        }
        to.strings.insert(text.into(), index);
        StringRef::Index(index)
    }

    fn thread(&mut self, thread: ThreadRef) -> ThreadRef {
        let thread = self.from.thread(thread);
        let Some(to) = &mut self.to else { return ThreadRef::Inline(thread) };
        if let Some(index) = to.threads.get(&thread) {
            return ThreadRef::Index(*index);
        }
        let index = to.threads.len() as u8 + 1;
        if (Record::Thread { index, thread }).encode(self.out).is_err() {
            return ThreadRef::Inline(thread);
        }
        to.threads.insert(thread, index);
        ThreadRef::Index(index)
    }
}
