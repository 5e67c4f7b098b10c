//! The process's strings, and what the recordings want of each.

mod literal;
mod table;

pub(crate) use literal::Literal;
#[cfg(feature = "heap")]
pub(crate) use table::is_held_by_this_thread;
pub(crate) use table::{
    PARENT_KEY_INDEX, TASK_KEY_INDEX, Table, TableGuard, WAIT_SPAN_INDEX, WAKE_INDEX, lock,
    with_table,
};
