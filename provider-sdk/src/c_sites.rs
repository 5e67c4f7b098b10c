//! What `fxtrace-c` builds on: call sites that live in a caller's memory, and spans without guards.

use crate::os::library::split_categories;
use crate::registry;
use crate::states::{Backends, Category, switch};
use crate::write::{self, Serials, Track};
use fxtrace_format::categories::Level;
use fxtrace_format::record::{Argument, Arguments, EventKind, StringRef};
use std::sync::atomic::{AtomicPtr, AtomicU16, AtomicU32, Ordering::*};

/// `fxtrace_site_t`. It starts as zeros and points only into the SDK, so its library may be unloaded.
#[repr(C)]
pub struct Site {
    /// The SDK's switch, from the first run on.
    switch: AtomicPtr<AtomicU32>,
    /// The state that says whether the site is on, from the first run during a recording on.
    state: AtomicPtr<AtomicU32>,
    /// The category whose state that is.
    deciding_category: AtomicU16,
    category: AtomicU16,
    /// The index of a literal name that found room, or 0.
    name: AtomicU16,
}

/// A site that a recording wants.
#[derive(Clone, Copy)]
pub struct Enabled<'a> {
    backends: Backends,
    category: Category,
    name: StringRef<'a>,
}

impl Site {
    /// Interns the literals, and says whether the site is on. An alert is on in every recording.
    #[cold]
    pub fn resolve(&self, category: &[u8], literal_name: &[u8], is_alert: bool) -> bool {
        self.switch.store(std::ptr::from_ref(switch::word()).cast_mut(), Relaxed);
        if switch::get() == 0 {
            return false;
        }
        // Pairs with the store below.
        if self.state.load(Acquire).is_null() {
            let resolved = registry::with_table(|table| {
                (table.category(category, Level::Always), table.name(literal_name).unwrap_or(0))
            });
            let Some((category, name)) = write::counted_if_none(resolved) else { return false };
            let deciding = if is_alert { Category::OWN } else { category };
            self.deciding_category.store(deciding.index(), Relaxed);
            self.category.store(category.index(), Relaxed);
            self.name.store(name, Relaxed);
            // Pairs with the loads above and in the header's `fxtrace_site_enabled_`.
            self.state.store(std::ptr::from_ref(deciding.state_word()).cast_mut(), Release);
        }
        self.backends().is_some()
    }

    #[inline(always)]
    fn backends(&self) -> Option<Backends> {
        Category::from_index(self.deciding_category.load(Relaxed)).current_backends()
    }

    /// The resolved site, if it is still on. `text` gives the name, should that not be interned.
    #[inline(always)]
    pub fn enabled<'a>(&self, text: impl FnOnce() -> &'a [u8]) -> Option<Enabled<'a>> {
        let backends = self.backends()?;
        let name = match self.name.load(Relaxed) {
            0 => StringRef::Inline(text()),
            index => StringRef::Index(index),
        };
        Some(Enabled {
            backends,
            name,
            category: Category::from_index(self.category.load(Relaxed)),
        })
    }

    /// The same, if its name is a literal that has been stored.
    #[inline(always)]
    pub fn enabled_with_literal(&self) -> Option<Enabled<'static>> {
        self.enabled(|| &[]).filter(|on| matches!(on.name, StringRef::Index(_)))
    }
}

impl Enabled<'_> {
    /// Writes any event but an end, with at most 15 arguments. A begin gives what [`end`] takes.
    pub fn write(
        self,
        track: Option<&Track>,
        kind: EventKind,
        detail: u64,
        arguments: &[Argument],
    ) -> u64 {
        let event = write::event(kind, self.category, self.name, Arguments::NONE, detail);
        match track {
            None => write::with_arguments(self.backends, &event, arguments).0,
            Some(_) => {
                write::out_of_line(
                    track,
                    self.backends,
                    &event.with_arguments(Arguments::new(arguments)),
                )
                .0
            }
        }
    }

    /// Writes it to this thread, if that takes nothing but stores.
    #[inline(always)]
    pub fn try_write(self, kind: EventKind, detail: u64, arguments: Arguments) -> Option<u64> {
        let event = write::event(kind, self.category, self.name, arguments, detail);
        write::try_plain(self.backends, event).map(|serials| serials.0)
    }

    /// See [`blob!`](crate::blob).
    pub fn blob(self, track: Option<&Track>, bytes: &[u8]) {
        write::blob(track, self.backends, self.category, self.name, bytes);
    }
}

/// Interns the categories in a library's linker section, so that `trace list` shows them before any event.
pub fn list_categories(section: &[u8]) {
    registry::with_table(|table| {
        split_categories(section).for_each(|text| _ = table.category(text, Level::Always))
    });
}

/// Ends a span of this thread.
#[inline(always)]
pub fn end(span: u64) {
    write::end(Serials(span));
}

/// Ends a span of a track, or of this thread, and adds arguments to it.
pub fn end_out_of_line(track: Option<&Track>, span: u64, arguments: &[Argument]) {
    write::end_out_of_line(track, Serials(span), arguments);
}
