//! The manager's sockets, on tokio. All state is the engine's, which runs on a thread of its own.

mod admission;
mod consumer;
mod folder;
mod front;
mod listening;
mod lost_pages;
mod provider;
mod socket;

pub(crate) use admission::Access;
pub use folder::ServerError;
pub(crate) use front::{Front, new_terms, runtime};
pub use listening::{Options, Server};
