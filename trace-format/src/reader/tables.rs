//! One provider's strings, threads and tick rate.

use crate::record::{Arguments, DefinedRefs, Scheduling, StringRef, Thread, ThreadRef, Value};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// How far past the last dense index a definition may lie. Stray high indexes go in a map, so that
/// memory follows the size of the input.
const DENSE_GAP: usize = 256;

#[derive(Clone, Debug)]
struct Definition {
    text: Box<[u8]>,
    serial: u64,
}

/// Resolves the references in a provider's records. The default has no entries and counts in
/// nanoseconds, which suits records whose references are all inline.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    provider: u32,
    provider_name: Box<[u8]>,
    dense_strings: Vec<Option<Definition>>,
    sparse_strings: FxHashMap<u16, Definition>,
    threads: Vec<Option<Thread>>,
    /// `None` when a tick is a nanosecond.
    ticks_per_second: Option<u64>,
    schedule_names: [Option<u16>; 3],
}

impl Tables {
    pub(super) fn for_provider(provider: u32, name: &[u8]) -> Self {
        Self { provider, provider_name: name.into(), ..Self::default() }
    }

    /// The provider's id. Records before any provider-info record belong to provider 0.
    #[inline]
    pub fn provider(&self) -> u32 {
        self.provider
    }

    /// The provider's name.
    pub fn provider_name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.provider_name)
    }

    /// A string's bytes.
    #[inline]
    pub fn bytes<'a>(&'a self, string: StringRef<'a>) -> &'a [u8] {
        match string {
            StringRef::Inline(text) => text,
            StringRef::Index(index) => self.definition(index).map_or(&[], |found| &found.text),
        }
    }

    /// A string as text, with anything that is not UTF-8 replaced.
    pub fn text<'a>(&'a self, string: StringRef<'a>) -> Cow<'a, str> {
        String::from_utf8_lossy(self.bytes(string))
    }

    /// Which of the trace's string records, counted from 1, defined `string`; 0 for the empty one.
    /// Unlike an index it never changes its meaning, so it can key a cache. `None` if inline.
    #[inline(always)]
    pub fn serial(&self, string: StringRef) -> Option<u64> {
        match string {
            StringRef::Inline(_) => None,
            StringRef::Index(index) => Some(self.definition(index).map_or(0, |found| found.serial)),
        }
    }

    /// A thread's ids.
    #[inline(always)]
    pub fn thread(&self, thread: ThreadRef) -> Thread {
        match thread {
            ThreadRef::Inline(thread) => thread,
            ThreadRef::Index(index) => self.defined_thread(index).unwrap_or_default(),
        }
    }

    /// A timestamp in nanoseconds.
    #[inline(always)]
    pub fn nanos(&self, ticks: u64) -> u64 {
        let Some(rate) = self.ticks_per_second else { return ticks };
        let nanos = u128::from(ticks) * u128::from(NANOS_PER_SECOND) / u128::from(rate);
        nanos.try_into().unwrap_or(u64::MAX)
    }

    /// The value of the first argument called `name`.
    pub fn argument<'a>(&self, arguments: Arguments<'a>, name: &str) -> Option<Value<'a>> {
        let found = arguments.iter().find(|argument| self.bytes(argument.name) == name.as_bytes());
        found.map(|argument| argument.value)
    }

    /// The text of the first argument called `name`, if that is a string.
    pub fn text_argument(&self, arguments: Arguments, name: &str) -> Option<String> {
        match self.argument(arguments, name)? {
            Value::String(text) => Some(self.text(text).into_owned()),
            _ => None,
        }
    }

    /// The indexes that the names of a switch's or a wake-up's arguments were last given.
    #[inline(always)]
    pub(crate) fn schedule_names(&self) -> [Option<u16>; 3] {
        self.schedule_names
    }

    #[inline(always)]
    fn definition(&self, index: u16) -> Option<&Definition> {
        match self.dense_strings.get(usize::from(index)) {
            Some(Some(definition)) => Some(definition),
            _ => self.sparse_definition(index),
        }
    }

    #[inline(never)]
    fn sparse_definition(&self, index: u16) -> Option<&Definition> {
        self.sparse_strings.get(&index)
    }

    #[inline(always)]
    fn defined_thread(&self, index: u8) -> Option<Thread> {
        self.threads.get(usize::from(index)).copied().flatten()
    }

    pub(super) fn define_string(&mut self, index: u16, text: &[u8], serial: u64) {
        for (known, name) in self.schedule_names.iter_mut().zip(Scheduling::ARGUMENT_NAMES) {
            known.take_if(|known| *known == index);
            *known = (text == name.as_bytes()).then_some(index).or(*known);
        }
        let definition = Definition { text: text.into(), serial };
        if usize::from(index) < self.dense_strings.len() + DENSE_GAP {
            *grown_to(&mut self.dense_strings, index.into()) = Some(definition);
        } else {
            self.sparse_strings.insert(index, definition);
        }
    }

    pub(super) fn define_thread(&mut self, index: u8, thread: Thread) {
        *grown_to(&mut self.threads, index.into()) = Some(thread);
    }

    pub(super) fn set_tick_rate(&mut self, ticks_per_second: u64) {
        self.ticks_per_second = Some(ticks_per_second).filter(|rate| *rate != NANOS_PER_SECOND);
    }
}

fn grown_to<T: Clone>(table: &mut Vec<Option<T>>, index: usize) -> &mut Option<T> {
    if index >= table.len() {
        table.resize(index + 1, None);
    }
    &mut table[index]
}

impl DefinedRefs for Tables {
    #[inline(always)]
    fn has_string(&self, index: u16) -> bool {
        self.definition(index).is_some()
    }

    #[inline(always)]
    fn has_thread(&self, index: u8) -> bool {
        self.defined_thread(index).is_some()
    }
}
