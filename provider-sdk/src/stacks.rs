//! Copies of a thread's own stack, for a recording's owner to unwind and name.

use crate::backend::BACKENDS;
use crate::os::{fork, loaded_code, stack};
use crate::registry;
use crate::states::{Backends, Category, switch};
use crate::write;
use fxtrace_format::categories::RAW_STACK_CATEGORY_PREFIX;
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, Value};
use fxtrace_format::words::as_bytes;
use fxtrace_ipc::buffer::names::MAX_ENTRY_BYTES;
use fxtrace_ipc::raw_stack::MAPS_KIND;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A kind of sample that the program takes of itself, such as allocations.
///
/// The program unwinds and names nothing. It copies its registers and the top 28 KiB of its stack, and
/// only while a recording's owner has asked for the kind. The copy goes to that owner, never to a trace.
///
/// ```
/// static EVICTIONS: fxtrace::StackKind = fxtrace::StackKind::new("evictions");
///
/// EVICTIONS.record(4096);
/// ```
pub struct StackKind {
    name: &'static str,
    /// Its category's index, or 0 before its first use in a recording.
    category: AtomicU16,
}

/// A kind that some recording wants now, and the time that its records get.
#[derive(Clone, Copy)]
pub(crate) struct WantedKind(Category, Backends, u64);

impl StackKind {
    /// The kind that a recording asks for by `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, category: AtomicU16::new(0) }
    }

    /// Takes a stack that stands for `weight` units of the kind. It does not allocate, and with no
    /// recording it is one load.
    #[inline]
    pub fn record(&self, weight: u64) {
        if switch::get() != 0
            && let Some(wanted) = self.wanted()
        {
            wanted.write_stack(weight, 0);
        }
    }

    /// Follows any new instructions.
    #[inline(never)]
    pub(crate) fn wanted(&self) -> Option<WantedKind> {
        if self.category.load(Relaxed) == 0 {
            let text =
                RAW_STACK_CATEGORY_PREFIX.bytes().chain(self.name.bytes()).take(MAX_ENTRY_BYTES);
            let text: arrayvec::ArrayVec<u8, MAX_ENTRY_BYTES> = text.collect();
            let interned = registry::with_table(|table| table.stack_category(&text));
            self.category.store(write::counted_if_none(interned.flatten())?.index(), Relaxed);
        }
        let category = Category::from_index(self.category.load(Relaxed));
        Some(WantedKind(category, category.current_backends()?, write::NOW))
    }
}

impl WantedKind {
    /// Gives the records the time of an event that they belong to.
    pub(crate) fn at(self, ticks: u64) -> Self {
        Self(self.0, self.1, ticks)
    }

    /// Writes a stack that was copied earlier.
    pub(crate) fn write_copy(self, weight: u64, registers: &[u64], stack: &[u8]) {
        if may_call_kernel() {
            write_maps_if_changed(self.2);
        }
        self.write([weight, 0], as_bytes(registers), stack);
    }

    /// Writes this thread's stack. Returns false if it was dropped, which is counted.
    #[inline(never)]
    pub(crate) fn write_stack(self, weight: u64, detail: u64) -> bool {
        let (may_call_kernel, mut is_written) = (may_call_kernel(), false);
        if may_call_kernel {
            write_maps_if_changed(self.2);
        }
        stack::with_own(may_call_kernel, &mut |registers, stack| {
            is_written = self.write([weight, detail], as_bytes(registers), stack);
        });
        is_written
    }

    /// The same, for a record that has no stack or a given one.
    pub(crate) fn write(self, [weight, detail]: [u64; 2], registers: &[u8], stack: &[u8]) -> bool {
        let arguments =
            [Value::U64(weight), Value::U64(detail), Value::Blob(registers), Value::Blob(stack)]
                .map(|value| Argument::new("", value));
        let arguments = Arguments::new(&arguments);
        let event = write::event(EventKind::Instant, self.0, StringRef::EMPTY, arguments, 0);
        write::or_count(self.1, &Event { timestamp: self.2, ..event })
    }
}

/// False once the process has added a seccomp filter, under which any system call might kill it.
pub(crate) fn may_call_kernel() -> bool {
    !BACKENDS.iter().any(|backend| backend.is_sandboxed())
}

/// Sends the process's maps if the recordings, the process or its libraries are others than last time.
fn write_maps_if_changed(ticks: u64) {
    static MAPS: StackKind = StackKind::new(MAPS_KIND);
    // Threads that race here each send the maps, which does no harm.
    static LAST_LIBRARY: AtomicUsize = AtomicUsize::new(0);
    static SENT_STATE: AtomicU64 = AtomicU64::new(0);
    let state_with = |library| {
        let state = (switch::get(), fork::generation(), loaded_code::library_at(library));
        BuildHasherDefault::<DefaultHasher>::default().hash_one(state)
    };
    let is_stale = |_: &_| state_with(LAST_LIBRARY.load(Relaxed)) != SENT_STATE.load(Relaxed);
    let Some(maps) = MAPS.wanted().filter(is_stale) else { return };
    let library = loaded_code::last_library();
    let state = state_with(library);
    if loaded_code::executable_maps(|text| maps.at(ticks).write([0; 2], &[], text)).is_some() {
        LAST_LIBRARY.store(library, Relaxed);
        SENT_STATE.store(state, Relaxed);
    }
}
