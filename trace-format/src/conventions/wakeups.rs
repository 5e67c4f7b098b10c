//! How a trace says when a task became ready, and where it waited.
//!
//! A stack that belongs to one of these instants is a sample with the instant's thread and time.

/// The category of `fxtrace::watch` and of the tower layer.
pub const WATCH_CATEGORY: &str = "fxtrace.watch";
/// The task of a future under `fxtrace::watch`. Its arguments are `file` and `line`.
pub const WATCH_SPAN: &str = "watch";
/// The task of a request under the tower layer. Its arguments are `method`, `path` and `trace_id`.
pub const REQUEST_SPAN: &str = "http.request";
/// On any span: the id that ties it to the same request in other processes.
pub const TRACE_ID_ARGUMENT: &str = "trace_id";
/// The same as a W3C header, which has the id as its second part.
pub const TRACEPARENT_ARGUMENT: &str = "traceparent";

/// An instant on the thread that wakes the task in `fxtrace.task`. After a long wait it has that thread's
/// stack, of the kind [`WAKER_STACKS`].
pub const WAKE: &str = "fxtrace.wake";
/// An instant after a long wait of the task in `fxtrace.task`. It has a stack of the kind [`AWAIT_STACKS`]
/// for each thing that the task awaited.
pub const WAITED: &str = "fxtrace.waited";
/// An instant with the `count` of a process's watched futures that are in a long wait. A [`WAITING`]
/// follows for each of the oldest.
pub const WAITING_TASKS: &str = "fxtrace.waiting_tasks";
/// Like [`WAITED`], for a wait that goes on. It also has the task's arguments, [`NAME_ARGUMENT`],
/// [`AGE_ARGUMENT`] and [`WAITING_ARGUMENT`].
pub const WAITING: &str = "fxtrace.waiting";
/// The task's name.
pub const NAME_ARGUMENT: &str = "fxtrace.name";
/// How long ago the task first waited. A task that is older than the recording has it too.
pub const AGE_ARGUMENT: &str = "fxtrace.age_ns";
/// How long ago the task's last poll ended.
pub const WAITING_ARGUMENT: &str = "fxtrace.waiting_ns";

/// The kind of sample that shows the code that woke a task.
pub const WAKER_STACKS: &str = "waker";
/// The kind of sample that shows where a task awaited. Its root is the task's poll.
pub const AWAIT_STACKS: &str = "await";

/// The trace id in a W3C `traceparent`, or in text that is only the id. An id of zeros means none.
pub fn trace_id_in(text: &[u8]) -> Option<&[u8]> {
    let text = text.trim_ascii();
    let text = text.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(text);
    let is_header = text.len() >= 55 && [2, 35, 52].iter().all(|at| text[*at] == b'-');
    let id = if is_header { &text[3..35] } else { text };
    id.iter().any(|byte| !b"0-".contains(byte)).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::trace_id_in;

    #[test]
    fn an_id_is_the_same_alone_quoted_and_in_a_header() {
        let id = "4bf92f3577b34da6a3ce929d0e0e4736";
        for text in [id.to_owned(), format!("{id:?}"), format!(" 00-{id}-00f067aa0ba902b7-01")] {
            assert_eq!(trace_id_in(text.as_bytes()), Some(id.as_bytes()));
        }
        for text in ["", "0000", "00-00000000000000000000000000000000-0000000000000000-01"] {
            assert_eq!(trace_id_in(text.as_bytes()), None);
        }
    }
}
