//! The tasks that this thread is polling, innermost last.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

thread_local! {
    /// The stack has no destructor, so that it still works inside other thread-locals' destructors.
    static STACK: RefCell<ManuallyDrop<Vec<u64>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static FREES_STACK: FreesStack = const { FreesStack };
}

struct FreesStack;

impl Drop for FreesStack {
    fn drop(&mut self) {
        with_stack(std::mem::take);
    }
}

/// Gives `None` when growing the stack has called an allocator that is itself traced.
#[inline(always)]
fn with_stack<T>(action: impl FnOnce(&mut Vec<u64>) -> T) -> Option<T> {
    STACK.with(|stack| stack.try_borrow_mut().ok().map(|mut stack| action(&mut stack)))
}

/// The innermost task's id, or 0.
#[inline(always)]
pub(crate) fn current() -> u64 {
    with_stack(|stack| stack.last().copied()).flatten().unwrap_or(0)
}

#[inline(always)]
pub(crate) fn enter(task: u64) {
    with_stack(|stack| {
        if stack.capacity() == 0 {
            let _ = FREES_STACK.try_with(|_| {});
        }
        stack.push(task);
    });
}

#[inline(always)]
pub(crate) fn leave(task: u64) {
    with_stack(|stack| {
        if stack.pop_if(|last| *last == task).is_none() {
            stack.iter().rposition(|running| *running == task).map(|at| stack.remove(at));
        }
    });
}
