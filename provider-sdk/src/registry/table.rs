//! The process's string table, and what the recordings want of each string.
//!
//! Interning allocates nothing, so a site may first run in a signal handler or inside the allocator.

use super::{ANY_RECORDING, Category, INDEXES, STATES, State};
use crate::backend::{self, BACKENDS};
use fxtrace_format::categories::{CategoryFilter, Level};
use fxtrace_format::conventions::{OWN_CATEGORY, PARENT_ARGUMENT, TASK_ARGUMENT, WAIT_SPAN};
use fxtrace_format::words::{WordSink, cut_text};
use fxtrace_ipc::buffer::names::{Entry, MAX_ENTRY_BYTES, NAMES_WORDS, Role};
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::*;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Names can go inline and categories cannot, so names leave this many entries free.
const RESERVED_FOR_CATEGORIES: usize = 2048;
const MAX_ENTRY_WORDS: usize = 1 + MAX_ENTRY_BYTES.div_ceil(8);

/// Stands in for the categories that found no room.
const OVERFLOW_CATEGORY: (u16, &str) = (3, "fxtrace.other");

/// All zeros, so that it takes no room in the binary and no memory until it is used.
static TABLE: Mutex<Table> = Mutex::new(Table {
    words: [0; NAMES_WORDS],
    used_words: 0,
    count: 0,
    offsets: [0; INDEXES],
    buckets: [0; 2 * INDEXES],
    selections: [None, None],
    awaits_reconnection: false,
});

thread_local! {
    static HOLDS_TABLE: Cell<bool> = const { Cell::new(false) };
}

/// What one recording asked of this provider.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub recording: u32,
    pub categories: CategoryFilter,
    pub level: Level,
    pub watched_spans: Vec<String>,
}

/// What one backend's recordings asked.
pub(crate) struct Selection {
    pub provider_name: String,
    pub recordings: Vec<Wanted>,
}

impl Selection {
    fn takes(&self, entry: Entry) -> bool {
        self.recordings.iter().any(|wanted| match entry.role {
            Role::Name => wanted.watched_spans.iter().any(|name| name.as_bytes() == entry.text),
            Role::Category(level) => {
                level <= wanted.level
                    && wanted.categories.matches(self.provider_name.as_bytes(), entry.text)
            }
        })
    }
}

/// The strings, in the layout of the shared names area, and a hash table over them.
pub(crate) struct Table {
    words: [u64; NAMES_WORDS],
    used_words: usize,
    count: usize,
    offsets: [u32; INDEXES],
    buckets: [u16; 2 * INDEXES],
    selections: [Option<Box<Selection>>; backend::COUNT],
    /// In a forked child, until it knows what is being recorded.
    awaits_reconnection: bool,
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

/// Locks the table, unless this is a signal handler whose thread already has.
#[inline(never)]
pub(crate) fn lock() -> Option<TableGuard> {
    (!HOLDS_TABLE.replace(true)).then(|| TableGuard {
        table: TABLE.lock().unwrap_or_else(PoisonError::into_inner),
        _held: Held,
    })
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
        Category(self.intern(entry, 0).unwrap_or(OVERFLOW_CATEGORY.0))
    }

    /// Applies a backend's recordings, and returns the previous ones to be freed outside the lock.
    pub fn select(
        &mut self,
        backend: usize,
        selection: Option<Box<Selection>>,
    ) -> Option<Box<Selection>> {
        let previous = std::mem::replace(&mut self.selections[backend], selection);
        self.update_states();
        previous
    }

    /// The most verbose level that a recording wants.
    #[cfg(feature = "tracing")]
    pub fn highest_level(&self) -> Level {
        let recordings = self.selections.iter().flatten().flat_map(|it| &it.recordings);
        recordings.map(|wanted| wanted.level).max().unwrap_or(Level::Always)
    }

    pub fn update_states(&mut self) {
        self.awaits_reconnection = false;
        STATES[0].store(State::RECHECK.0, Relaxed);
        (1..=self.count).for_each(|index| self.update_state(index));
        ANY_RECORDING.store(self.selections.iter().any(Option::is_some), Relaxed);
    }

    /// In a forked child: forgets the parent's recordings, and sends every site down its slow path.
    pub fn recheck_all(&mut self) {
        // Freeing is not safe this early in a child.
        std::mem::forget(std::mem::take(&mut self.selections));
        self.awaits_reconnection = true;
        STATES[..=self.count].iter().for_each(|state| state.store(State::RECHECK.0, Relaxed));
        ANY_RECORDING.store(true, Relaxed);
    }

    /// In the order of their fixed indexes.
    #[cold]
    fn add_own_strings(&mut self) {
        self.append(Entry { role: Role::Category(Level::Always), text: OWN_CATEGORY.as_bytes() });
        self.append(Entry { role: Role::Name, text: WAIT_SPAN.as_bytes() });
        self.category(OVERFLOW_CATEGORY.1.as_bytes(), Level::Always);
        self.name(TASK_ARGUMENT.as_bytes());
        self.name(PARENT_ARGUMENT.as_bytes());
    }

    #[inline(never)]
    fn publish(&self) {
        for buffer in BACKENDS.iter().filter_map(|backend| backend.buffer()) {
            buffer.publish_names(&self.words[..self.used_words]);
        }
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
            && self.used_words + (1 + entries_to_spare) * MAX_ENTRY_WORDS <= NAMES_WORDS;
        has_room.then(|| self.append(entry)).inspect(|index| self.buckets[bucket] = *index)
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
        Entry::split_from(&mut &self.words[self.offsets[index] as usize..self.used_words])
    }

    fn update_state(&self, index: usize) {
        let Some(entry) = self.entry(index) else { return };
        let takes =
            |backend: &usize| self.selections[*backend].as_ref().is_some_and(|it| it.takes(entry));
        let state = (0..backend::COUNT).filter(takes).map(|backend| State::only(backend).0).sum();
        STATES[index]
            .store(if self.awaits_reconnection { State::RECHECK.0 } else { state }, Relaxed);
    }
}

impl WordSink for Table {
    fn word(&mut self, word: u64) {
        self.words[self.used_words] = word;
        self.used_words += 1;
    }
}
