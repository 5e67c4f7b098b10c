//! The process's strings, and what the recordings want of each.

mod literal;
mod table;

pub(crate) use literal::Literal;
pub(crate) use table::{
    PARENT_KEY_INDEX, TASK_KEY_INDEX, Table, TableGuard, WAIT_SPAN_INDEX, WAKE_INDEX, lock,
    with_table,
};
