//! A macro's call site: whether it is on, and the event that it writes.

use crate::registry::{self, Category, Literal, Resolved, State};
use crate::span::{AsyncSpan, Span, TrackSpan};
use crate::track::Track;
use crate::value::{Numbers, Values};
use crate::write::{self, Serials};
use fxtrace_format::categories::Level;
use fxtrace_format::conventions::ALERT_SCOPE;
use fxtrace_format::record::{Argument, Arguments, EventKind, MAX_ARGUMENTS, StringRef, Value};
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::*};

/// The linker section that lists a binary's categories, each ended by a zero byte.
pub const CATEGORY_SECTION: &str = "fxtrace_categories";

/// `text` and a zero byte.
pub const fn nul_terminated<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.split_at_mut(N - 1).0.copy_from_slice(text.as_bytes());
    bytes
}

/// Set in a site's category if one of its literals found no room in the string table.
const SPILLED: u32 = 1 << 15;

/// The keys whose indexes fit beside a site's own.
const NEAR_KEYS: usize = 2;

/// The static behind one use of a macro. Nothing outside its library points to it, so that may be unloaded.
///
/// It is small, since a large program's sites compete for the cache.
pub struct Site {
    /// The category's index, and above it the name's. Zero until the site first runs in a recording.
    indexes: AtomicU32,
    near_key_indexes: [AtomicU16; NEAR_KEYS],
    literals: &'static Literals,
}

/// The part of a [`Site`] that most events do not need.
pub struct Literals {
    far_key_indexes: [AtomicU16; MAX_ARGUMENTS - NEAR_KEYS],
    category: &'static str,
    name: &'static str,
    keys: &'static [&'static str],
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
    fn key_index(&self, at: usize) -> &AtomicU16 {
        self.near_key_indexes
            .get(at)
            .unwrap_or_else(|| &self.literals.far_key_indexes[at - NEAR_KEYS])
    }

    /// The site, if a recording wants it. With no recording this is one load.
    #[inline(always)]
    pub fn enabled<T: Target>(&'static self, target: T) -> Option<Enabled<T>> {
        self.check(target, |state| target.state(state))
    }

    /// The site, if there is any recording.
    #[inline(always)]
    pub fn enabled_for_alert<T: Target>(&'static self, target: T) -> Option<Enabled<T>> {
        self.check(target, |state| state.or_recheck(Category::OWN.state()))
    }

    #[inline(always)]
    fn check<T: Target>(
        &'static self,
        target: T,
        state_of: impl Fn(State) -> State,
    ) -> Option<Enabled<T>> {
        if !registry::any_recording() {
            return None;
        }
        // Pairs with the store in `resolve`.
        let indexes = self.indexes.load(Acquire);
        let state = state_of(Category::from_index(indexes as u16).state());
        let resolved = match state.backends() {
            Some(backends) => Resolved::new(indexes, backends),
            None if state.is_off() => return None,
            None => self.recheck(state_of)?,
        };
        Some(Enabled { site: self, target, resolved })
    }

    /// Out of line, since whatever [`Self::check`] holds is repeated at every call site.
    #[cold]
    #[inline(never)]
    fn recheck(&self, state_of: impl Fn(State) -> State) -> Option<Resolved> {
        let indexes = self.resolve()?;
        let state = state_of(Category::from_index(indexes as u16).state());
        Some(Resolved::new(indexes, state.backends()?))
    }

    #[cold]
    fn resolve(&self) -> Option<u32> {
        crate::fork::reconnect_if_forked();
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

/// Where an event goes.
pub trait Target: Copy {
    /// The guard of a span there.
    type Span;

    #[doc(hidden)]
    fn state(self, of_category: State) -> State;
    #[doc(hidden)]
    fn track(&self) -> Option<&Track>;
    #[doc(hidden)]
    fn span(self, site: &'static Site, serials: Serials) -> Self::Span;
}

/// The thread that runs the macro.
#[derive(Clone, Copy)]
pub struct ThisThread;

impl Target for ThisThread {
    type Span = Span;

    #[inline(always)]
    fn state(self, of_category: State) -> State {
        of_category
    }

    #[inline(always)]
    fn track(&self) -> Option<&Track> {
        None
    }

    #[inline(always)]
    fn span(self, site: &'static Site, serials: Serials) -> Span {
        Span::new(site, serials)
    }
}

impl Target for &Track {
    type Span = TrackSpan;

    fn state(self, of_category: State) -> State {
        Track::state(self, of_category)
    }

    fn track(&self) -> Option<&Track> {
        Some(self)
    }

    fn span(self, _: &'static Site, serials: Serials) -> TrackSpan {
        TrackSpan::new(self, serials)
    }
}

/// What a macro evaluates to when its category is off.
pub trait Off<T> {
    /// That value.
    fn off(target: T, site: &'static Site) -> Self;
}

impl<T> Off<T> for () {
    #[inline(always)]
    fn off(_: T, _: &'static Site) {}
}

impl Off<ThisThread> for Span {
    #[inline(always)]
    fn off(target: ThisThread, site: &'static Site) -> Self {
        target.span(site, Serials::NONE)
    }
}

impl Off<&Track> for TrackSpan {
    #[inline(always)]
    fn off(target: &Track, site: &'static Site) -> Self {
        target.span(site, Serials::NONE)
    }
}

impl Off<ThisThread> for AsyncSpan {
    #[inline(always)]
    fn off(_: ThisThread, _: &'static Site) -> Self {
        Self::OFF
    }
}

/// An event's name: the site's literal, or text from run time.
pub trait Name<'a>: Copy {
    /// The text, unless it is the site's literal.
    fn run_time_text(self) -> Option<&'a [u8]>;
}

/// The site's literal name.
#[derive(Clone, Copy)]
pub struct Interned;

impl<'a> Name<'a> for Interned {
    #[inline(always)]
    fn run_time_text(self) -> Option<&'a [u8]> {
        None
    }
}

impl<'a> Name<'a> for &'a str {
    #[inline(always)]
    fn run_time_text(self) -> Option<&'a [u8]> {
        Some(self.as_bytes())
    }
}

/// A site that a recording wants. Its methods take what the macro evaluated.
#[derive(Clone, Copy)]
pub struct Enabled<T> {
    pub(crate) site: &'static Site,
    target: T,
    resolved: Resolved,
}

impl<'a, T: Target> Enabled<T> {
    #[inline(always)]
    pub fn begin<const N: usize>(self, name: impl Name<'a>, values: impl Values<N>) -> T::Span {
        self.target.span(self.site, self.write_begin(name, values))
    }

    #[inline(never)]
    fn write_begin<const N: usize>(self, name: impl Name<'a>, values: impl Values<N>) -> Serials {
        self.write(EventKind::Begin, name, 0, values)
    }

    #[inline(never)]
    pub fn instant<const N: usize>(self, name: impl Name<'a>, values: impl Values<N>) {
        self.write(EventKind::Instant, name, 0, values);
    }

    #[inline(never)]
    pub fn alert<const N: usize>(self, name: impl Name<'a>, values: impl Values<N>) {
        self.write(EventKind::Instant, name, ALERT_SCOPE, values);
    }

    #[inline(never)]
    pub fn counter<const N: usize>(self, name: impl Name<'a>, values: impl Values<N> + Numbers) {
        self.write(EventKind::Counter, name, 0, values);
    }

    #[inline(always)]
    pub fn flow<const N: usize>(
        self,
        name: impl Name<'a>,
        kind: EventKind,
        id: u64,
        values: impl Values<N>,
    ) {
        self.write_with_id(kind, name, id, values);
    }

    #[inline(never)]
    pub(crate) fn write_with_id<const N: usize>(
        self,
        kind: EventKind,
        name: impl Name<'a>,
        id: u64,
        values: impl Values<N>,
    ) {
        self.write(kind, name, id, values);
    }

    pub fn blob(self, name: impl Name<'a>, bytes: &[u8], (): ()) {
        let (category, name) = (self.category(), self.name(name.run_time_text()));
        write::blob(self.target.track(), self.resolved.backends(), category, name, bytes);
    }

    #[inline(always)]
    fn write<const N: usize>(
        self,
        kind: EventKind,
        name: impl Name<'a>,
        detail: u64,
        values: impl Values<N>,
    ) -> Serials {
        if self.is_plain() {
            let values = values.get();
            let arguments: [_; N] = std::array::from_fn(|at| Argument {
                name: StringRef::Index(self.site.key_index(at).load(Relaxed)),
                value: values[at],
            });
            let name = self.plain_name(name);
            let event = write::event(kind, self.category(), name, Arguments::NONE, detail);
            let event = event.with_arguments(arguments);
            if let Some(serials) = write::try_plain(self.resolved.backends(), event) {
                return serials;
            }
        }
        // Getting the values again keeps them out of memory on the path above.
        self.write_generally(kind, name.run_time_text(), detail, &values.get())
    }

    /// Whether the event can take the inlined path: a thread, and all literals interned.
    #[inline(always)]
    fn is_plain(self) -> bool {
        self.target.track().is_none() && self.resolved.indexes() & SPILLED == 0
    }

    #[inline(always)]
    fn plain_name(self, name: impl Name<'a>) -> StringRef<'a> {
        name.run_time_text().map_or(StringRef::Index(self.name_index()), StringRef::Inline)
    }

    #[inline(always)]
    pub(crate) fn category(self) -> Category {
        Category::from_index(self.resolved.indexes() as u16)
    }

    #[inline(always)]
    fn name_index(self) -> u16 {
        (self.resolved.indexes() >> 16) as u16
    }

    pub(crate) fn key(self, at: usize) -> Literal {
        Literal::new(self.site.literals.keys[at], self.site.key_index(at).load(Relaxed))
    }

    pub(crate) fn literal_name(self) -> Literal {
        Literal::new(self.site.literals.name, self.name_index())
    }

    fn name(self, run_time_text: Option<&'a [u8]>) -> StringRef<'a> {
        run_time_text.map_or_else(|| self.literal_name().reference(), StringRef::Inline)
    }

    #[cold]
    #[inline(never)]
    fn write_generally(
        self,
        kind: EventKind,
        name: Option<&'a [u8]>,
        detail: u64,
        values: &[Value],
    ) -> Serials {
        let mut arguments = [Argument::new("", Value::Null); MAX_ARGUMENTS];
        for (at, value) in values.iter().enumerate() {
            arguments[at] = Argument { name: self.key(at).reference(), value: *value };
        }
        let arguments = Arguments::new(&arguments[..values.len()]);
        let event = write::event(kind, self.category(), self.name(name), arguments, detail);
        write::generally(self.target.track(), self.resolved.backends(), &event)
    }
}

impl<'a> Enabled<ThisThread> {
    pub fn async_begin<const N: usize>(
        self,
        name: impl Name<'a>,
        values: impl Values<N>,
    ) -> AsyncSpan {
        let span = AsyncSpan::new(self.site, name.run_time_text());
        span.with_identity(|id, name| match name {
            Some(text) => self.write_with_id(EventKind::AsyncBegin, text, id, values),
            None => self.write_with_id(EventKind::AsyncBegin, Interned, id, values),
        });
        span
    }

    /// Ends one span and begins the next.
    #[inline(always)]
    pub(crate) fn next(self, ending: Serials, name: &str) -> Serials {
        let begin =
            write::event(EventKind::Begin, self.category(), name.into(), Arguments::NONE, 0);
        if self.is_plain()
            && let Some(serials) = write::try_plain_next(self.resolved.backends(), ending, begin)
        {
            return serials;
        }
        write::end(ending);
        self.write_generally(EventKind::Begin, Some(name.as_bytes()), 0, &[])
    }
}

impl<'a> Name<'a> for &'a [u8] {
    #[inline(always)]
    fn run_time_text(self) -> Option<&'a [u8]> {
        Some(self)
    }
}
