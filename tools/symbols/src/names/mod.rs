//! Turns lists of addresses into named stacks.

mod findings;
mod held;
mod kallsyms;
mod namer;
mod resolver;

pub use findings::Findings;
pub use held::HeldStacks;
pub use namer::{Named, Namer, Unwound};
