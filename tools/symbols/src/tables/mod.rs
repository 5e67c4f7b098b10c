//! The tables in a binary that describe its functions. Addresses here are the binary's own.

mod cfi;
mod go;
mod plt;
mod row;
mod rule;
mod source_line;
mod strings;
mod symbols;

pub use cfi::FrameTable;
pub use go::GoTable;
pub use plt::{PltTarget, plt_stubs};
pub use rule::{FrameShape, Offsets, Rule};
pub use source_line::SourceLine;
pub use symbols::{Symbol, SymbolTable};
