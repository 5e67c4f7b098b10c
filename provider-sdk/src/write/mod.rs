//! The write path, which every interface shares.
//!
//! [`try_plain`] and [`end`] are inlined and cover one thread writing to one backend with room in its
//! chunk. Everything else goes through [`out_of_line`].

mod dynamic;
mod event;
mod fit;
mod inline;
mod lane;
mod out_of_line;
mod this_thread;
mod track;
mod writer;

#[cfg(feature = "tracing")]
pub(crate) use dynamic::end_at;
pub(crate) use dynamic::with_arguments;
pub use event::Serials;
pub(crate) use event::{NOW, event};
pub(crate) use inline::{end, try_plain, try_plain_next};
#[cfg(feature = "tracing")]
pub(crate) use out_of_line::count_unknown_drop;
pub(crate) use out_of_line::{blob, counted_if_none, end_out_of_line, or_count, out_of_line};
pub use this_thread::set_thread_name;
pub(crate) use this_thread::{forget_chunks, note_thread_name};
pub use track::Track;
