//! Reads a binary's DWARF debug information: the functions, inlined calls and lines at an address.

mod companions;
mod declarations;
mod images;
mod lookup;
mod units;

pub use declarations::Declaration;
pub use lookup::{DebugInfo, DwarfFrame};
