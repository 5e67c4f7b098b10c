//! What a stack says about the async runtime that it was taken in.

use super::sample::Frame;
use std::sync::Arc;

/// Whether the thread is one of tokio's workers, inside a task. If such a thread blocks, the other
/// tasks of that worker wait too. `spawn_blocking` and `block_in_place` are the right ways to block,
/// and do not count.
pub fn is_in_async_task(stack: &[Arc<Frame>]) -> bool {
    // `spawn_blocking` polls its task without a scheduler, and `block_in_place` is itself a function of
    // the scheduler, so neither has a task's poll below the last of the scheduler's frames.
    let Some(scheduler) = stack.iter().rposition(|frame| is_in_tokio(frame, "scheduler")) else {
        return false;
    };
    stack[scheduler..]
        .iter()
        .any(|frame| is_in_tokio(frame, "task") && frame.function.contains("poll"))
}

/// Whether `frame` is in this module of `tokio::runtime`. Debug info may give an inlined function no
/// path, so its file counts too.
fn is_in_tokio(frame: &Frame, module: &str) -> bool {
    let by_name = frame.function.trim_start_matches('<').strip_prefix("tokio::runtime::");
    let by_file =
        frame.file.split_once("/src/runtime/").filter(|(package, _)| package.contains("tokio"));
    by_name.into_iter().chain(by_file.map(|(_, rest)| rest)).any(|rest| rest.starts_with(module))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_task_that_a_scheduler_polls_counts() {
        const POLL: &str = "tokio::runtime::task::raw::poll";
        const RUN: &str = "tokio::runtime::scheduler::multi_thread::worker::Context::run_task";
        const IN_PLACE: &str = "tokio::runtime::scheduler::multi_thread::worker::block_in_place";
        for (functions, expected) in [
            (&[POLL, RUN, POLL, "app::handle", "fsync"][..], true),
            (&[POLL, RUN, "tokio::runtime::io::driver::Driver::turn", "epoll_wait"], false),
            (&[POLL, "app::hash_password", "fsync"], false),
            (&[POLL, RUN, POLL, "app::handle", IN_PLACE, "fsync"], false),
        ] {
            let frame =
                |name: &&str| Arc::new(Frame { function: name.to_string(), ..Frame::default() });
            let stack: Vec<_> = functions.iter().map(frame).collect();
            assert_eq!(is_in_async_task(&stack), expected, "{functions:?}");
        }
    }
}
