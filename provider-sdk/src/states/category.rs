//! Each category's state. Sites keep only an index, so their library may be unloaded.

use super::switch;
use fxtrace_format::conventions::OWN_CATEGORY_INDEX;
use fxtrace_format::record::MAX_STRING_INDEX;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The backend of the manager that `init` finds, or of the connection that it is given.
pub(crate) const SYSTEM: usize = 0;
/// The backend of the manager that runs inside this process.
pub(crate) const IN_PROCESS: usize = 1;
pub(crate) const BACKEND_COUNT: usize = 2;

pub(crate) const INDEXES: usize = MAX_STRING_INDEX as usize + 1;

/// By string index. They publish nothing, so they need no ordering. Index 0 is never set, so a site that
/// has no index yet always takes its slow path.
static STATES: [AtomicU32; INDEXES] = [const { AtomicU32::new(0) }; INDEXES];

/// Sends every site down its slow path.
pub(crate) fn invalidate_all() {
    // Reading first leaves unused pages untouched.
    STATES
        .iter()
        .filter(|state| state.load(Relaxed) != 0)
        .for_each(|state| state.store(0, Relaxed));
}

/// A non-empty set of backends, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backends(u8);

impl Backends {
    /// The one backend, unless there are more.
    #[inline(always)]
    pub(crate) fn only(self) -> Option<usize> {
        const { assert!(BACKEND_COUNT == 2, "the bit of each is one more than its index") };
        Some(usize::from(self.0).wrapping_sub(1)).filter(|index| *index < BACKEND_COUNT)
    }

    pub(crate) fn indexes(self) -> impl Iterator<Item = usize> {
        (0..BACKEND_COUNT).filter(move |index| self.0 & 1 << index != 0)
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
pub struct State(u32);

impl State {
    pub(crate) const OFF: Self = Self(0);
    const ALL_BACKENDS: u32 = (1 << BACKEND_COUNT) - 1;

    pub(crate) const fn only(backend: usize) -> Self {
        Self(1 << backend)
    }

    pub(crate) fn from_backends(backends: impl Iterator<Item = usize>) -> Self {
        Self(backends.map(|backend| 1 << backend).sum())
    }

    #[inline(always)]
    pub(crate) fn is_off(self) -> bool {
        self == Self::OFF
    }

    /// Whether the site has no index yet, or the instructions have changed.
    #[inline(always)]
    pub(crate) fn needs_recheck(self) -> bool {
        self.0 > Self::ALL_BACKENDS
    }

    /// `other`, unless this state needs a recheck first.
    #[inline(always)]
    pub(crate) fn or_recheck(self, other: Self) -> Self {
        if self.needs_recheck() { self } else { other }
    }

    #[inline(always)]
    pub(crate) fn backends(self) -> Option<Backends> {
        (1..=Self::ALL_BACKENDS).contains(&self.0).then_some(Backends(self.0 as u8))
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
        match switch::get() {
            0 => State::OFF,
            switch => self.state_under(switch),
        }
    }

    /// The state, given a switch that is not 0.
    #[inline(always)]
    pub(crate) fn state_under(self, switch: u32) -> State {
        State(self.state_word().load(Relaxed) ^ switch)
    }

    /// Sets the state that holds while the switch has this value.
    pub(crate) fn set_state(self, switch: u32, state: State) {
        self.state_word().store(switch & !State::ALL_BACKENDS | state.0, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn state_word(self) -> &'static AtomicU32 {
        &STATES[usize::from(self.0 & MAX_STRING_INDEX)]
    }
}
