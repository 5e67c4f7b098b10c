//! Narrows a trace to some processes, some threads, or the spans that have some fields.
//!
//! A span's fields can come with its end, and its children can stand before it in the file. So `marker`
//! reads the trace ahead of the command, and leaves one bit for each event. The command's own passes
//! then skip the events whose bit is clear.

mod id_set;
mod intervals;
mod marker;
mod places;
mod seen_fields;
mod selected;
mod task_tree;

pub use seen_fields::SeenFields;
pub use selected::Selected;
