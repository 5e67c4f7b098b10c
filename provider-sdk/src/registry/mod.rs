//! Which categories are on. Sites keep only indexes, and turning a category on stores one byte here.

mod table;

pub(crate) use table::{Selection, Table, TableGuard, Wanted, lock, with_table};

use crate::backend::{self};
use fxtrace_format::record::{MAX_STRING_INDEX, StringRef};
use fxtrace_ipc::buffer::names::OWN_CATEGORY_INDEX;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::*};

const INDEXES: usize = MAX_STRING_INDEX as usize + 1;
/// The name of the spans that show waits.
pub(crate) const WAIT_SPAN_INDEX: u16 = 2;
/// The keys that tie polls to tasks.
pub(crate) const TASK_KEY_INDEX: u16 = 4;
pub(crate) const PARENT_KEY_INDEX: u16 = 5;

static ANY_RECORDING: AtomicBool = AtomicBool::new(false);
/// A [`State`] for each index. They publish nothing, so they need no ordering.
static STATES: [AtomicU8; INDEXES] = [const { AtomicU8::new(0) }; INDEXES];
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
