//! A macro's call site: whether it is on, what it writes, and the guards that it gives.

mod call_site;
mod enabled;
mod span;
mod target;

pub use call_site::{Literals, Site, nul_terminated};
pub use enabled::{Enabled, Interned};
pub use span::{AsyncSpan, Span, TrackSpan};
pub use target::{Off, ThisThread};
