//! fxtrace's manager, which stands between *providers* (programs that write events) and *consumers*
//! (programs that ask for *recordings*).
//!
//! - [`in_process`] records the calling program, with no daemon or socket file.
//! - [`Client`] drives a manager, blocking or async, over the [`protocol`].
//! - [`server`] runs a manager.

pub mod in_process;
pub mod protocol;
pub mod server;

mod client;
mod engine;
mod os;
mod peer_fd;

pub use client::{
    Client, Connected, DecodedEvent, DecodedValue, Error, Events, Pending, RawStacks, Recording,
    TraceStream,
};
pub use protocol::{BufferingMode, Compression, Config};
