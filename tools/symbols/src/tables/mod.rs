//! The tables in a binary that describe its functions.

mod cfi;
mod exact;

pub use cfi::{Framehop, UnwindTables};
