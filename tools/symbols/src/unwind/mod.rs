//! Turns a thread's registers and stack bytes into the addresses of its frames.
//!
//! Addresses are listed from the leaf up. A caller's address is that of its call instruction's last
//! byte, since the return address may already belong to another line or function.

mod chain;
mod code;
mod end;
mod frame;
mod guess;
mod raw_stack;

mod unwinder;
mod walk;

pub use end::{COPY_RAN_OUT, End};
pub use raw_stack::{RawStack, Root};
pub use unwinder::Unwinder;
