//! Registers, stacks and instructions. `arch` has what differs between CPUs.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub mod arch;
mod instructions;
mod registers;
mod stack_copy;

pub use instructions::{Call, Prologue};
pub use registers::Registers;
pub use stack_copy::StackCopy;
