//! Writes the event of a site that is on.

use super::call_site::{SPILLED, Site};
use super::span::{AsyncSpan, Span};
use super::target::{Target, ThisThread};
use crate::registry::Literal;
use crate::states::{Category, Resolved};
use crate::value::{Numbers, Values};
use crate::write::{self, Serials};
use fxtrace_format::conventions::ALERT_SCOPE;
use fxtrace_format::record::{Argument, Arguments, EventKind, MAX_ARGUMENTS, StringRef, Value};
use std::sync::atomic::Ordering::*;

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

impl<'a> Name<'a> for &'a [u8] {
    #[inline(always)]
    fn run_time_text(self) -> Option<&'a [u8]> {
        Some(self)
    }
}

/// A site that a recording wants. Its methods take what the macro evaluated.
#[derive(Clone, Copy)]
pub struct Enabled<T> {
    pub(crate) site: &'static Site,
    pub(super) target: T,
    pub(super) resolved: Resolved,
}

impl Site {
    /// The site, if a recording wants it. With no recording this is one load.
    #[inline(always)]
    pub fn enabled<T: Target>(&'static self, target: T) -> Option<Enabled<T>> {
        Some(Enabled { site: self, target, resolved: self.check(|state| target.state(state))? })
    }

    /// The site, if there is any recording.
    #[inline(always)]
    pub fn enabled_for_alert<T: Target>(&'static self, target: T) -> Option<Enabled<T>> {
        let resolved = self.check(|state| state.or_recheck(Category::OWN.state()))?;
        Some(Enabled { site: self, target, resolved })
    }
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
        self.write_out_of_line(kind, name.run_time_text(), detail, &values.get())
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
    fn write_out_of_line(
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
        write::out_of_line(self.target.track(), self.resolved.backends(), &event)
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
        self.write_out_of_line(EventKind::Begin, Some(name.as_bytes()), 0, &[])
    }
}

impl Span {
    /// Ends this span and begins one called `name` in the same category, on one reading of the clock.
    #[inline(always)]
    pub fn next(&mut self, name: &str) {
        let ending = std::mem::replace(&mut self.serials, Serials::NONE);
        match self.site.enabled(ThisThread) {
            Some(on) => self.serials = on.next(ending, name),
            None => write::end(ending),
        }
    }
}

impl Drop for AsyncSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some(on) = self.site().and_then(|site| site.enabled(ThisThread)) {
            self.with_identity(|id, name| match name {
                Some(text) => on.write_with_id(EventKind::AsyncEnd, text, id, ()),
                None => on.write_with_id(EventKind::AsyncEnd, Interned, id, ()),
            });
        }
    }
}
