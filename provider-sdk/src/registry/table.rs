//! The process's string table, and what the recordings want of each string.
//!
//! Interning allocates nothing, so a site may first run in a signal handler or inside the allocator.

use crate::backend::{BACKENDS, FIRST_NAME_WORDS, PrivateNames, gate};
use crate::states::{BACKEND_COUNT, Category, INDEXES, State};
use arrayvec::{ArrayString, ArrayVec};
use fxtrace_format::categories::Level;
use fxtrace_format::conventions::wakeups::WAKE;
use fxtrace_format::conventions::{OWN_CATEGORY, PARENT_ARGUMENT, TASK_ARGUMENT, WAIT_SPAN};
use fxtrace_format::words::{WordSink, cut_text};
use fxtrace_ipc::buffer::names::{Entry, MAX_ENTRY_BYTES, NAMES_WORDS, Role};
use fxtrace_ipc::hello::MAX_NAME_BYTES;
use fxtrace_ipc::instructions::{Instructions, MAX_INSTRUCTION_BYTES};
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The name of the spans that show waits.
pub(crate) const WAIT_SPAN_INDEX: u16 = 2;
/// The keys that tie polls to tasks.
pub(crate) const TASK_KEY_INDEX: u16 = 4;
pub(crate) const PARENT_KEY_INDEX: u16 = 5;
/// The name of the instants that show wake-ups.
pub(crate) const WAKE_INDEX: u16 = 6;

/// Names can go inline and categories cannot, so names leave this many entries free.
const RESERVED_FOR_CATEGORIES: usize = 2048;
const MAX_ENTRY_WORDS: usize = 1 + MAX_ENTRY_BYTES.div_ceil(8);

/// Stands in for the categories that found no room.
const OVERFLOW_CATEGORY: (u16, &str) = (3, "fxtrace.other");

/// All zeros, so that it takes no room in the binary and no memory until it is used.
static TABLE: Mutex<Table> = Mutex::new(Table {
    words: PrivateNames::new(),
    used_words: 0,
    count: 0,
    offsets: [0; INDEXES],
    buckets: [0; 2 * INDEXES],
    provider_name: ArrayString::new_const(),
    instructions: [const { ArrayVec::new_const() }; BACKEND_COUNT],
    switch: 0,
});

thread_local! {
    static HOLDS_TABLE: Cell<bool> = const { Cell::new(false) };
}

/// The strings, in the layout of the shared names area, and a hash table over them.
pub(crate) struct Table {
    words: PrivateNames,
    used_words: usize,
    count: usize,
    offsets: [u32; INDEXES],
    buckets: [u16; 2 * INDEXES],
    /// What `provider/category` patterns are matched against.
    pub provider_name: ArrayString<MAX_NAME_BYTES>,
    /// A copy of the instructions that each backend follows.
    pub instructions: [ArrayVec<u8, MAX_INSTRUCTION_BYTES>; BACKEND_COUNT],
    /// The switch under which the states were worked out.
    switch: u32,
}

/// The locked table. Nothing that holds it may allocate, since the allocator may be traced.
pub(crate) struct TableGuard {
    pub table: MutexGuard<'static, Table>,
    /// Dropped after the lock.
    _held: Held,
}

struct Held;

impl Drop for Held {
    fn drop(&mut self) {
        HOLDS_TABLE.set(false);
    }
}

/// Locks the table, unless this is a signal handler whose thread already has, or whose thread is
/// changing chunks: the table's holder may be waiting for that to end.
#[inline(never)]
pub(crate) fn lock() -> Option<TableGuard> {
    (!gate::is_held_by_this_thread() && !HOLDS_TABLE.replace(true)).then(|| TableGuard {
        table: TABLE.lock().unwrap_or_else(PoisonError::into_inner),
        _held: Held,
    })
}

/// Whether [`lock`] would fail.
#[cfg(feature = "heap")]
pub(crate) fn is_held_by_this_thread() -> bool {
    gate::is_held_by_this_thread() || HOLDS_TABLE.get()
}

/// Runs `action` on the table, and gives each backend the strings that it added.
pub(crate) fn with_table<T>(action: impl FnOnce(&mut Table) -> T) -> Option<T> {
    let mut guard = lock()?;
    if guard.table.count == 0 {
        guard.table.add_own_strings();
    }
    let result = action(&mut guard.table);
    guard.table.publish();
    Some(result)
}

impl Table {
    /// The index of a name, if there is room for it. The empty name has index 0.
    pub fn name(&mut self, text: &[u8]) -> Option<u16> {
        match text.len() {
            0 => Some(0),
            1..=MAX_ENTRY_BYTES => {
                self.intern(Entry { role: Role::Name, text }, RESERVED_FOR_CATEGORIES)
            }
            _ => None,
        }
    }

    pub fn category(&mut self, text: &[u8], level: Level) -> Category {
        let entry = Entry { role: Role::Category(level), text: cut_text(text, MAX_ENTRY_BYTES) };
        Category::from_index(self.intern(entry, 0).unwrap_or(OVERFLOW_CATEGORY.0))
    }

    /// Unlike any other, a raw stack must never fall back on the overflow category, which reaches traces.
    pub fn stack_category(&mut self, text: &[u8]) -> Option<Category> {
        self.intern(Entry { role: Role::Category(Level::Always), text }, 0)
            .map(Category::from_index)
    }

    /// The instructions that a backend follows.
    pub fn instructions(&self, backend: usize) -> Instructions<'_> {
        Instructions(&self.instructions[backend])
    }

    pub fn is_recorded_by(&self, backend: usize) -> bool {
        self.instructions(backend).recordings().next().is_some()
    }

    /// The most verbose level that a recording wants.
    #[cfg(feature = "tracing")]
    pub fn highest_level(&self) -> Level {
        let recordings =
            (0..BACKEND_COUNT).flat_map(|backend| self.instructions(backend).recordings());
        recordings.map(|wanted| wanted.level).max().unwrap_or(Level::Always)
    }

    /// Works out every state from the instructions, to hold while the switch has this value.
    pub fn update_states(&mut self, switch: u32) {
        self.switch = switch;
        (1..=self.count).for_each(|index| self.update_state(index));
    }

    /// The entries, in the layout of the shared names area.
    pub fn words(&self) -> &[u64] {
        &self.words.get()[..self.used_words]
    }

    /// As many of the first entries as fit in `limit` words.
    pub fn first_words(&self, limit: usize) -> &[u64] {
        let starts = self.offsets[1..=self.count].iter().map(|offset| *offset as usize);
        &self.words()
            [..starts.chain([self.used_words]).take_while(|end| *end <= limit).last().unwrap_or(0)]
    }

    /// In the order of their fixed indexes.
    #[cold]
    fn add_own_strings(&mut self) {
        self.append(Entry { role: Role::Category(Level::Always), text: OWN_CATEGORY.as_bytes() });
        self.append(Entry { role: Role::Name, text: WAIT_SPAN.as_bytes() });
        self.category(OVERFLOW_CATEGORY.1.as_bytes(), Level::Always);
        self.name(TASK_ARGUMENT.as_bytes());
        self.name(PARENT_ARGUMENT.as_bytes());
        self.name(WAKE.as_bytes());
    }

    #[inline(never)]
    fn publish(&self) {
        BACKENDS.iter().for_each(|backend| backend.publish_names(self.words()));
    }

    fn intern(&mut self, entry: Entry, entries_to_spare: usize) -> Option<u16> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(entry.text) as usize;
        let mut bucket = hash % self.buckets.len();
        while let index @ 1.. = self.buckets[bucket] {
            if self.entry(index.into()) == Some(entry) {
                return Some(index);
            }
            bucket = (bucket + 1) % self.buckets.len();
        }
        let has_room = self.count + 1 + entries_to_spare < INDEXES
            && self.used_words + (1 + entries_to_spare) * MAX_ENTRY_WORDS <= NAMES_WORDS
            && self.make_room(if entries_to_spare == 0 { 0 } else { FIRST_NAME_WORDS / 4 });
        has_room.then(|| self.append(entry)).inspect(|index| self.buckets[bucket] = *index)
    }

    /// Maps the whole names area, here and in the buffers, once its first part has fewer than
    /// `words_to_spare` left after one more entry. Few programs need that much address space.
    fn make_room(&mut self, words_to_spare: usize) -> bool {
        self.used_words + MAX_ENTRY_WORDS + words_to_spare <= self.words.get().len()
            || self.words.is_whole()
            || (BACKENDS.iter().all(|backend| backend.map_all_names()) && self.words.grow())
    }

    /// Whether the buffers need their whole names area.
    pub fn has_many_names(&self) -> bool {
        self.words.is_whole()
    }

    #[inline(never)]
    fn append(&mut self, entry: Entry) -> u16 {
        self.count += 1;
        self.offsets[self.count] = self.used_words as u32;
        entry.write(self);
        self.update_state(self.count);
        self.count as u16
    }

    fn entry(&self, index: usize) -> Option<Entry<'_>> {
        Entry::split_from(&mut &self.words()[self.offsets[index] as usize..])
    }

    fn update_state(&self, index: usize) {
        let Some(entry) = self.entry(index) else { return };
        let takes = |backend: &usize| {
            self.instructions(*backend).recordings().any(|wanted| match entry.role {
                Role::Name => wanted.watches(entry.text),
                Role::Category(level) => {
                    wanted.takes(self.provider_name.as_bytes(), entry.text, level)
                }
            })
        };
        let state = State::from_backends((0..BACKEND_COUNT).filter(takes));
        Category::from_index(index as u16).set_state(self.switch, state);
    }
}

impl WordSink for Table {
    fn word(&mut self, word: u64) {
        self.words.get_mut()[self.used_words] = word;
        self.used_words += 1;
    }
}
