//! A *backend* is one manager's side of this process: the buffer that it reads, and the way to get
//! room there. The system's manager and the in-process one each have their own.

mod buffer_mapping;
mod chunks;
pub(crate) mod gate;

pub(crate) use buffer_mapping::{FIRST_NAME_WORDS, PrivateNames};
pub(crate) use chunks::{BACKENDS, Backend, Claimed};
