//! Trace a Linux program at the speed of the clock, and view it in Perfetto.
//!
//! ```
//! fn query(sql: &str) {
//!     fxtrace::duration!("db", "query", "sql" => sql);
//!     fxtrace::instant!("db", "cache miss");
//! }
//!
//! fxtrace::init();
//! query("select 1");
//! ```
//!
//! `trace record -- ./program` then gives a file for <https://ui.perfetto.dev>.
//!
//! Every macro takes a *category*, a *name*, and up to 15 `"key" => value` arguments ([`ToValue`]).
//! The category is a literal. The name is a literal, which is stored once, or any `&str` expression.
//! Names and arguments are evaluated only while a recording wants the category. Categories named
//! `debug.*` are recorded only when asked for.
//!
//! Writing an event takes no lock, allocation or system call. Each thread appends to a chunk of shared
//! memory that the manager can read at any time, so nothing needs flushing and a crash loses nothing.

mod backend;
mod c_sites;
mod clock;
#[cfg(feature = "heap")]
mod heap;
mod id;
mod init;
#[cfg(feature = "tracing")]
mod layer;
#[cfg(feature = "tracing")]
mod layer_presence;
mod link;
mod lock;
mod macros;
mod os;
mod registry;
mod site;
mod source;
mod stacks;
mod states;
mod task;
#[cfg(feature = "tower")]
pub mod tower;
mod value;
mod write;

#[cfg(feature = "heap")]
pub use heap::Heap;
pub use id::new_id;
pub use init::{Backend, Options, attach_in_process, init};
#[cfg(feature = "tracing")]
pub use layer::{TracingLayer, layer, subscriber};
pub use site::{AsyncSpan, Span, TrackSpan};
pub use source::{DataSource, Instance, Setup, StopToken, WhenFull};
pub use stacks::StackKind;
pub use task::{Task, Traced, Watched, watch};
pub use value::{Koid, Number, ToValue, Value};
pub use write::{Track, set_thread_name};

/// Records each call of a function: as a span, or as a [`task!`] if it is async.
///
/// It takes what [`duration!`] takes. The name defaults to the function's, and the category to its
/// module's path. Parameters are recorded only if they are listed.
///
/// ```
/// #[fxtrace::instrument]
/// fn parse(sql: &str) {}
///
/// #[fxtrace::instrument("db", "sql" => sql)]
/// async fn query(sql: &str) {}
///
/// #[fxtrace::instrument("db", "write back", "pages" => pages.len())]
/// fn flush(pages: &[u32]) {}
/// ```
#[cfg(feature = "instrument")]
pub use fxtrace_macros::instrument;

/// What `fxtrace-c` builds on. Not a stable interface.
#[doc(hidden)]
pub mod __c {
    pub use crate::c_sites::{Enabled, Site, end, end_out_of_line, list_categories};
}

/// What the library that `trace record --heap` preloads builds on. Not a stable interface.
#[cfg(feature = "heap")]
#[doc(hidden)]
pub mod __heap {
    pub use crate::heap::{
        allocate, allocate_unless_counted, counted_bytes, free, note_seccomp_filter, reallocate,
        unsampled,
    };
}

/// What the macros expand to. Not a stable interface.
#[doc(hidden)]
pub mod __macros {
    pub use crate::site::{Interned, Literals, Off, Site, ThisThread, nul_terminated};
    pub use fxtrace_format::record::EventKind;
}
