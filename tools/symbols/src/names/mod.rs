//! Turns lists of addresses into named stacks.

mod findings;
mod frames;
mod held;
mod identity;
mod kallsyms;
mod late;
mod namer;
mod resolver;
mod stack;
mod symbol_name;

pub use findings::Findings;
pub use held::HeldStacks;
pub use late::LateNamer;
pub use namer::Namer;
pub use stack::{Named, Unwound};
