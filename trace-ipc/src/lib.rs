//! What a *provider* (a traced program) and the manager share.
//!
//! A provider has no thread and keeps no descriptor, so the two talk through memory:
//!
//! 1. The provider creates its [`page`] in the [`runtime_dir`], and maps it where its call sites look.
//! 2. A manager writes [`instructions`] to the page, and changes the word that the call sites test.
//! 3. At its next event the provider connects, sends a [`hello`] with its [`buffer`], and closes the
//!    socket. If a manager is running at `init`, the provider does so at once.
//! 4. Events, and the [`control`] messages of data sources, pass through the buffer.
//!
//! The other modules wrap the system calls that both sides make.

pub mod buffer;
pub mod clock;
pub mod control;
pub mod futex;
pub mod heap;
pub mod hello;
pub mod instructions;
pub mod memfd;
pub mod packet;
pub mod page;
pub mod process;
#[cfg(feature = "procfs")]
pub mod procfs;
pub mod raw_stack;
pub mod runtime_dir;

mod fields;

/// The version of everything in this crate. A provider and its manager must have the same.
pub const PROTOCOL_VERSION: u32 = 2;

/// The linker section that lists a binary's categories, each ended by a zero byte.
pub const CATEGORY_SECTION: &str = "fxtrace_categories";

/// The name of the thread that the SDK starts for data sources and the `tracing` layer.
pub const THREAD_NAME: &std::ffi::CStr = c"fxtrace";
