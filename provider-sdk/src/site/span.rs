//! The guards that end spans.

use super::call_site::Site;
use crate::write::{self, Serials, Track};
use fxtrace_format::words::cut_text;
use std::marker::PhantomData;

/// Ends a span of this thread when dropped. See [`span!`](crate::span).
///
/// Guards may be dropped in any order. A span that outlives the one around it is shown in two parts,
/// since a thread's spans must nest.
#[must_use = "the span ends when its guard is dropped"]
pub struct Span {
    pub(super) site: &'static Site,
    pub(super) serials: Serials,
    not_send: PhantomData<*const ()>,
}

impl Span {
    #[inline(always)]
    pub(crate) fn new(site: &'static Site, serials: Serials) -> Self {
        Self { site, serials, not_send: PhantomData }
    }
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        write::end(self.serials);
    }
}

/// Ends a span on a [`Track`] when dropped, on any thread.
#[must_use = "the span ends when its guard is dropped"]
pub struct TrackSpan(Option<(Track, Serials)>);

impl TrackSpan {
    #[inline]
    pub(crate) fn new(track: &Track, serials: Serials) -> Self {
        Self((serials != Serials::NONE).then(|| (track.clone(), serials)))
    }
}

impl Drop for TrackSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some((track, serials)) = &self.0 {
            write::end_out_of_line(Some(track), *serials, &[]);
        }
    }
}

/// The end must repeat the name, and the guard may not allocate.
const ASYNC_NAME_BYTES: usize = 104;

/// Ends an async span when dropped, on any thread. See [`async_span!`](crate::async_span).
///
/// A name that is not a literal is cut to 104 bytes.
#[must_use = "the span ends when its guard is dropped"]
pub struct AsyncSpan(Option<OpenAsyncSpan>);

struct OpenAsyncSpan {
    site: &'static Site,
    id: u64,
    run_time_name: Option<(u8, [u8; ASYNC_NAME_BYTES])>,
}

impl AsyncSpan {
    pub(crate) const OFF: Self = Self(None);

    #[inline]
    pub(crate) fn new(site: &'static Site, run_time_name: Option<&[u8]>) -> Self {
        let run_time_name = run_time_name.map(|name| {
            let (name, mut stored) = (cut_text(name, ASYNC_NAME_BYTES), [0; ASYNC_NAME_BYTES]);
            stored[..name.len()].copy_from_slice(name);
            (name.len() as u8, stored)
        });
        Self(Some(OpenAsyncSpan { site, id: crate::id::new_id(), run_time_name }))
    }

    #[inline]
    pub(super) fn site(&self) -> Option<&'static Site> {
        self.0.as_ref().map(|open| open.site)
    }

    /// Calls `then` with the span's id and run-time name.
    #[inline]
    pub(crate) fn with_identity(&self, then: impl FnOnce(u64, Option<&[u8]>)) {
        if let Some(open) = &self.0 {
            let name = open.run_time_name.as_ref();
            then(open.id, name.map(|(length, bytes)| &bytes[..usize::from(*length)]));
        }
    }
}
