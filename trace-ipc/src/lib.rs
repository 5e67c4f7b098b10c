//! What a *provider* (a traced program) and the manager share.
//!
//! - [`buffer`] is the layout of the memory that events pass through, and [`control`] the messages.
//! - [`runtime_dir`] is where the two find each other.
//! - The other modules wrap the system calls that both sides make.

pub mod beacon;
pub mod buffer;
pub mod clock;
pub mod control;
pub mod futex;
pub mod memfd;
pub mod packet;
pub mod process;
#[cfg(feature = "procfs")]
pub mod procfs;
pub mod runtime_dir;

/// The linker section that lists a binary's categories, each ended by a zero byte.
pub const CATEGORY_SECTION: &str = "fxtrace_categories";

/// The name of the SDK's thread.
pub const THREAD_NAME: &std::ffi::CStr = c"fxtrace";
