//! How polls, tasks and their parents are tied together.

/// On a span: it is one poll of the task with this id. If the task outlasts its first poll, an async
/// span with the same id covers its whole life, and polls are not counted as spans of their own.
/// That async span begins when the task was created, or at its first poll if that time was not taken,
/// and its begin may stand later in the file than that poll. A task that was polled once and then closed
/// is just that one span, unless a trigger watches its name. One that was never polled has no polls.
pub const TASK_ARGUMENT: &str = "fxtrace.task";
/// On a task's first poll and on its async span: the id of the task that is its parent. On an instant:
/// the task that the program named as its parent.
pub const PARENT_ARGUMENT: &str = "fxtrace.parent";
/// On an instant of that name: the task in [`TASK_ARGUMENT`] follows from the task with this id.
pub const FOLLOWS_FROM: &str = "fxtrace.follows_from";
/// On a poll, an async span or an instant: the fields past FXT's 15 arguments, as `key=value` text.
pub const MORE_FIELDS_ARGUMENT: &str = "fxtrace.more";
/// On an instant from the `tracing` crate: the event's level, such as `WARN`.
pub const LEVEL_ARGUMENT: &str = "level";
