//! Where a macro's event goes, and what the macro gives when it is off.

use super::call_site::Site;
use super::span::{AsyncSpan, Span, TrackSpan};
use crate::states::State;
use crate::write::{Serials, Track};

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
