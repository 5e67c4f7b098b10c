//! What is kept of a watched future while nothing records, to name it in a later recording.

use crate::site::{Literals, Site};
use fxtrace_format::conventions::wakeups::{WATCH_CATEGORY, WATCH_SPAN};
use fxtrace_format::record::Value;
use std::panic::Location;

static WATCH_LITERALS: Literals = Literals::new(WATCH_CATEGORY, WATCH_SPAN, &["file", "line"]);
pub(super) static WATCH_SITE: Site = Site::new(&WATCH_LITERALS);

#[cfg(feature = "tower")]
pub(crate) mod request {
    use super::*;
    use arrayvec::ArrayVec;
    use fxtrace_format::conventions::wakeups::{REQUEST_SPAN, TRACE_ID_ARGUMENT};
    use fxtrace_format::words::cut_text;

    static LITERALS: Literals =
        Literals::new(WATCH_CATEGORY, REQUEST_SPAN, &["method", "path", TRACE_ID_ARGUMENT]);
    pub static SITE: Site = Site::new(&LITERALS);

    /// A request's method and path, cut to a size that is quick to copy.
    #[derive(Clone)]
    pub struct Request {
        pub(super) method: ArrayVec<u8, 8>,
        pub(super) path: ArrayVec<u8, 64>,
    }

    impl Request {
        #[inline]
        pub fn new(method: &str, path: &str) -> Self {
            Self { method: cut(method), path: cut(path) }
        }
    }

    #[inline(always)]
    fn cut<const N: usize>(text: &str) -> ArrayVec<u8, N> {
        cut_text(text.as_bytes(), N).try_into().unwrap_or_default()
    }
}

#[derive(Clone)]
pub(crate) enum Description {
    Watch(&'static Location<'static>),
    #[cfg(feature = "tower")]
    Request(request::Request),
}

impl Description {
    #[inline(always)]
    pub fn site(&self) -> &'static Site {
        match self {
            Self::Watch(_) => &WATCH_SITE,
            #[cfg(feature = "tower")]
            Self::Request(_) => &request::SITE,
        }
    }

    /// The values of the site's first keys.
    pub fn values(&self) -> [Value<'_>; 2] {
        match self {
            Self::Watch(at) => [Value::String(at.file().into()), Value::U32(at.line())],
            #[cfg(feature = "tower")]
            Self::Request(request) => [&request.method[..], &request.path[..]]
                .map(|text| Value::String(fxtrace_format::record::StringRef::Inline(text))),
        }
    }
}
