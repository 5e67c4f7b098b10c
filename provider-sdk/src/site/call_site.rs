//! The static behind one use of a macro, and whether it is on.

use crate::registry;
use crate::states::{Category, Resolved, State, switch};
use crate::write;
use fxtrace_format::categories::Level;
use fxtrace_format::record::MAX_ARGUMENTS;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::*};

/// `text` and a zero byte.
pub const fn nul_terminated<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(N - 1).0.copy_from_slice(text.as_bytes());
    bytes
}

/// Set in a site's category if one of its literals found no room in the string table.
pub(super) const SPILLED: u32 = 1 << 15;

/// The keys whose indexes fit beside a site's own.
const NEAR_KEYS: usize = 2;

/// The static behind one use of a macro. Nothing outside its library points to it, so that may be unloaded.
///
/// It is small, since a large program's sites compete for the cache.
pub struct Site {
    /// The category's index, and above it the name's. Zero until the site first runs in a recording.
    indexes: AtomicU32,
    near_key_indexes: [AtomicU16; NEAR_KEYS],
    pub(super) literals: &'static Literals,
}

/// The part of a [`Site`] that most events do not need.
pub struct Literals {
    far_key_indexes: [AtomicU16; MAX_ARGUMENTS - NEAR_KEYS],
    category: &'static str,
    pub(super) name: &'static str,
    pub(super) keys: &'static [&'static str],
}

impl Literals {
    /// `name` is empty if it is only known at run time.
    pub const fn new(
        category: &'static str,
        name: &'static str,
        keys: &'static [&'static str],
    ) -> Self {
        let (category, name, keys): (_, _, &[_]) =
            if cfg!(feature = "disabled") { ("", "", &[]) } else { (category, name, keys) };
        Self { far_key_indexes: [const { AtomicU16::new(0) }; _], category, name, keys }
    }
}

impl Site {
    /// A site that has not run yet.
    pub const fn new(literals: &'static Literals) -> Self {
        Self {
            indexes: AtomicU32::new(0),
            near_key_indexes: [const { AtomicU16::new(0) }; _],
            literals,
        }
    }

    #[inline(always)]
    pub(super) fn key_index(&self, at: usize) -> &AtomicU16 {
        self.near_key_indexes
            .get(at)
            .unwrap_or_else(|| &self.literals.far_key_indexes[at - NEAR_KEYS])
    }

    /// The site's indexes and backends, if it is on. `state_of` gives its state from its category's.
    #[inline(always)]
    pub(super) fn check(&self, state_of: impl Fn(State) -> State) -> Option<Resolved> {
        let switch @ 1.. = switch::get() else { return None };
        // Pairs with the store in `resolve`.
        let indexes = self.indexes.load(Acquire);
        let state = state_of(Category::from_index(indexes as u16).state_under(switch));
        match state.backends() {
            Some(backends) => Some(Resolved::new(indexes, backends)),
            None if state.is_off() => None,
            None => self.recheck(state_of),
        }
    }

    /// Out of line, since whatever [`Self::check`] holds is repeated at every call site.
    #[cold]
    #[inline(never)]
    fn recheck(&self, state_of: impl Fn(State) -> State) -> Option<Resolved> {
        // Pairs with the store in `resolve`.
        let indexes =
            Some(self.indexes.load(Acquire)).filter(|it| *it != 0).or_else(|| self.resolve())?;
        let category = Category::from_index(indexes as u16);
        let mut state = state_of(category.state());
        // The instructions may change again at any moment, and an alert looks at a second category.
        while state.needs_recheck() {
            let stale = if category.state().needs_recheck() { category } else { Category::OWN };
            stale.recheck()?;
            state = state_of(category.state());
        }
        Some(Resolved::new(indexes, state.backends()?))
    }

    #[cold]
    fn resolve(&self) -> Option<u32> {
        let resolved = registry::with_table(|table| {
            let mut spilled = 0;
            let mut name = |text: &str| {
                table.name(text.as_bytes()).unwrap_or_else(|| {
                    spilled = SPILLED;
                    0
                })
            };
            for (at, key) in self.literals.keys.iter().enumerate() {
                self.key_index(at).store(name(key), Relaxed);
            }
            let name = u32::from(name(self.literals.name)) << 16;
            name | spilled
                | u32::from(
                    table.category(self.literals.category.as_bytes(), Level::Always).index(),
                )
        });
        // Pairs with the load in `check`.
        write::counted_if_none(resolved).inspect(|indexes| self.indexes.store(*indexes, Release))
    }
}
