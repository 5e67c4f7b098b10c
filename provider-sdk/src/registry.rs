//! The process's string table, and which categories are on.
//!
//! Sites keep only indexes. Turning a category on stores one byte here, and interning allocates
//! nothing, so a site may first run in a signal handler or inside the allocator.

use crate::backend::{self, BACKENDS};
use fxtrace_format::buffer::names::{
    Entry, MAX_ENTRY_BYTES, NAMES_WORDS, OWN_CATEGORY_INDEX, Role,
};
use fxtrace_format::categories::{CategoryFilter, Level};
use fxtrace_format::conventions::{OWN_CATEGORY, PARENT_ARGUMENT, TASK_ARGUMENT, WAIT_SPAN};
use fxtrace_format::record::{MAX_STRING_INDEX, StringRef};
use fxtrace_format::words::{WordSink, cut_text};
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};
use std::sync::{Mutex, MutexGuard, PoisonError};

const INDEXES: usize = MAX_STRING_INDEX as usize + 1;
/// Names can go inline and categories cannot, so names leave this many entries free.
const RESERVED_FOR_CATEGORIES: usize = 2048;
const MAX_ENTRY_WORDS: usize = 1 + MAX_ENTRY_BYTES.div_ceil(8);

/// The name of the spans that show waits.
pub(crate) const WAIT_SPAN_INDEX: u16 = 2;
/// Stands in for the categories that found no room.
const OVERFLOW_CATEGORY: (u16, &str) = (3, "fxtrace.other");
/// The keys that tie polls to tasks.
pub(crate) const TASK_KEY_INDEX: u16 = 4;
pub(crate) const PARENT_KEY_INDEX: u16 = 5;

static ANY_RECORDING: AtomicBool = AtomicBool::new(false);
/// A [`State`] for each index. They publish nothing, so they need no ordering.
static STATES: [AtomicU8; INDEXES] = [const { AtomicU8::new(0) }; INDEXES];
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

/// Whether any site needs to look further.
#[inline(always)]
pub(crate) fn any_recording() -> bool {
    !cfg!(feature = "disabled") && ANY_RECORDING.load(Relaxed)
}

/// A non-empty set of backends, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backends(u8);

impl Backends {
    /// The one backend, unless there are more.
    #[inline(always)]
    pub(crate) fn only(self) -> Option<usize> {
        const { assert!(backend::COUNT == 2, "the bit of each is one more than its index") };
        Some(usize::from(self.0).wrapping_sub(1)).filter(|index| *index < backend::COUNT)
    }

    pub(crate) fn indexes(self) -> impl Iterator<Item = usize> {
        (0..backend::COUNT).filter(move |index| self.0 & 1 << index != 0)
    }
}

/// A site's two indexes and its backends, in one register.
#[derive(Clone, Copy)]
pub(crate) struct Resolved(u64);

impl Resolved {
    #[inline(always)]
    pub fn new(indexes: u32, backends: Backends) -> Self {
        Self(u64::from(backends.0) << 32 | u64::from(indexes))
    }

    #[inline(always)]
    pub fn indexes(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn backends(self) -> Backends {
        Backends((self.0 >> 32) as u8)
    }
}

/// The backends that want a category, or that have a trigger on a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(u8);

impl State {
    pub(crate) const OFF: Self = Self(0);
    /// The site has no category index yet, or the process has forked and not reconnected.
    const RECHECK: Self = Self(0x80);

    pub(crate) const fn only(backend: usize) -> Self {
        Self(1 << backend)
    }

    #[inline(always)]
    pub(crate) fn is_off(self) -> bool {
        self == Self::OFF
    }

    #[inline(always)]
    pub(crate) fn needs_recheck(self) -> bool {
        self.0 & Self::RECHECK.0 != 0
    }

    /// `other`, unless this says that the site must be resolved first.
    #[inline(always)]
    pub(crate) fn or_recheck(self, other: Self) -> Self {
        if self.needs_recheck() { self } else { other }
    }

    #[inline(always)]
    pub(crate) fn backends(self) -> Option<Backends> {
        (!self.is_off() && !self.needs_recheck()).then_some(Backends(self.0))
    }
}

/// An interned category at one level. Index 0 is that of a site that has not been resolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Category(u16);

impl Category {
    /// Tracing's own, which is on whenever there is a recording.
    pub(crate) const OWN: Self = Self(OWN_CATEGORY_INDEX);

    #[inline(always)]
    pub(crate) fn from_index(index: u16) -> Self {
        Self(index & MAX_STRING_INDEX)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> u16 {
        self.0
    }

    #[inline(always)]
    pub(crate) fn state(self) -> State {
        State(self.state_byte().load(Relaxed))
    }

    #[inline(always)]
    pub(crate) fn state_byte(self) -> &'static AtomicU8 {
        &STATES[usize::from(self.0 & MAX_STRING_INDEX)]
    }

    /// The backends that want it. A forked child connects first, to find out.
    #[inline(always)]
    pub(crate) fn current_backends(self) -> Option<Backends> {
        if self.state().needs_recheck() {
            crate::fork::reconnect_if_forked();
        }
        self.state().backends()
    }
}

/// A name or a key from the program's source.
#[derive(Clone, Copy)]
pub(crate) struct Literal {
    pub text: &'static str,
    /// Its place in the string table, or 0 if it found no room. It is wide because the compiler copies
    /// padding in overlapping pieces, which stalls.
    index: usize,
}

impl Literal {
    #[inline(always)]
    pub fn new(text: &'static str, index: u16) -> Self {
        Self { text, index: index.into() }
    }

    #[inline(always)]
    pub fn inline(text: &'static str) -> Self {
        Self::new(text, 0)
    }

    #[inline(always)]
    pub fn index(self) -> u16 {
        self.index as u16
    }

    /// How events refer to it.
    #[inline(always)]
    pub fn reference(self) -> StringRef<'static> {
        if self.index() == 0 { self.text.into() } else { StringRef::Index(self.index()) }
    }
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
