//! Reads where a blocked thread waits, and for what, without waking it.

mod cause;
mod endpoints;
mod looker;
mod memory;
mod sockets;

pub use cause::call_name;
pub use endpoints::thread_cpu_ns;
pub use looker::{Look, Looker};
pub use memory::{StackCopier, UserStack};
