//! Copies of a thread's own stack, for a recording's owner to unwind and name.

use crate::backend::BACKENDS;
use crate::os::stack;
use crate::registry;
use crate::states::{Category, switch};
use crate::write;
use fxtrace_format::categories::RAW_STACK_CATEGORY_PREFIX;
use fxtrace_format::record::{Argument, Arguments, EventKind, StringRef, Value};
use fxtrace_format::words::as_bytes;
use fxtrace_ipc::buffer::names::MAX_ENTRY_BYTES;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

/// A kind of sample that the program takes of itself, such as allocations.
///
/// The program unwinds and names nothing. It copies its registers and the top 16 KiB of its stack, and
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

impl StackKind {
    /// The kind that a recording asks for by `name`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, category: AtomicU16::new(0) }
    }

    /// Takes a stack that stands for `weight` units of the kind. It does not allocate, and with no
    /// recording it is one load.
    #[inline]
    pub fn record(&self, weight: u64) {
        if switch::get() != 0 {
            self.record_if_wanted(weight);
        }
    }

    #[inline(never)]
    fn record_if_wanted(&self, weight: u64) -> Option<()> {
        let category = self.category()?;
        let backends = category.current_backends()?;
        // A stack is copied by a system call, because its end is not known.
        let may_copy = !BACKENDS.iter().any(|backend| backend.is_sandboxed());
        let write = |registers: &[u64], stack: &[u8]| {
            let values = [Value::U64(weight), Value::Blob(as_bytes(registers)), Value::Blob(stack)];
            let event =
                write::event(EventKind::Instant, category, StringRef::EMPTY, Arguments::NONE, 0);
            write::with_arguments(backends, &event, &values.map(|value| Argument::new("", value)));
        };
        write::counted_if_none(stack::with_own(may_copy, write))
    }

    fn category(&self) -> Option<Category> {
        if self.category.load(Relaxed) == 0 {
            let text =
                RAW_STACK_CATEGORY_PREFIX.bytes().chain(self.name.bytes()).take(MAX_ENTRY_BYTES);
            let text: arrayvec::ArrayVec<u8, MAX_ENTRY_BYTES> = text.collect();
            let interned = registry::with_table(|table| table.stack_category(&text));
            self.category.store(write::counted_if_none(interned.flatten())?.index(), Relaxed);
        }
        Some(Category::from_index(self.category.load(Relaxed)))
    }
}
