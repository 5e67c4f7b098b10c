//! Address spaces, stack unwinding and the names of code.
//!
//! A stack goes through three steps, which may run on different threads:
//!
//! 1. An [`AddressSpace`] follows the code that a process maps. [`Binaries`] opens the mapped files.
//! 2. An [`Unwinder`] turns a [`RawStack`], which is registers and stack bytes, into addresses.
//! 3. A [`Namer`] turns those addresses into frames with names, files and lines.
//!
//! The crate does not know where a raw stack comes from. A [`LateNamer`] repeats the third step on a
//! finished trace, with debug files that the recording did not have.

mod binaries;
mod binary;
mod clock;
mod debug_files;
mod demangle;
mod dwarf;
mod files;
mod jit;
mod layout;
mod machine;
mod mapped_code;
mod mapping;
mod names;
mod remapped;
mod runtime;
mod space;
mod tables;
mod unwind;
mod vdso;

pub use binaries::Binaries;
pub use debug_files::Debuginfod;
pub use machine::Registers;
pub use mapped_code::{FileId, MappedCode};
pub use names::{Findings, HeldStacks, LateNamer, Named, Namer, Unwound};
pub use space::AddressSpace;
pub use unwind::{COPY_RAN_OUT, End, RawStack, Root, Unwinder};
