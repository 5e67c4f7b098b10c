//! What `/proc` and `/sys` say about processes and the kernel.
//!
//! A process may end at any moment, so most answers are optional. Files that take a pid take a tid too.

mod descriptors;
mod family;
mod files;
mod maps;
mod process;
mod sockets;
mod system;
mod waits;

pub use descriptors::*;
pub use family::*;
pub use maps::*;
pub use process::*;
pub use sockets::*;
pub use system::*;
pub use waits::*;
