//! Where in a program a thread waits, and whether that wait is only idleness.

use super::frames::{FutexUse, Owner, futex_use, is_housekeeping, owner};
use crate::functions::function_of;
use fxtrace_format::stacks::{Frame, Stack, WaitCause, WaitClass, is_in_async_task};
use serde::{Serialize, Serializer};
use std::sync::Arc;

/// Where a thread was blocked, and on what.
#[derive(Clone, Debug, Serialize)]
pub struct WaitDetail {
    /// The deepest function that is the user's own, or failing that a library's. `None` without a stack.
    pub function: Option<String>,
    /// The system call, if it is known.
    pub syscall: String,
    /// The sort of object.
    #[serde(serialize_with = "class_name")]
    pub class: WaitClass,
    /// The object in words, such as a path or `a lock`.
    pub object: String,
    /// The thread only awaited work, as those of a pool or an event loop do.
    pub idle: bool,
    /// From the leaf to the root.
    pub stack: Vec<String>,
    /// The same without the frames of the kernel, the standard libraries and the runtimes.
    #[serde(skip)]
    pub callers: Vec<String>,
}

fn class_name<S: Serializer>(class: &WaitClass, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(class.name())
}

/// What a waiting thread's stack says. Working it out is slow, so callers keep it for each stack.
#[derive(Clone)]
pub struct WaitSite {
    pub stack: Stack,
    /// The depth of the frame that [`WaitDetail::function`] names.
    own_depth: Option<usize>,
    futex_use: FutexUse,
    is_housekeeping: bool,
    /// The thread is a worker of an async runtime, and blocks inside a task.
    pub is_in_task: bool,
    /// The thread waits in a runtime's own loop, where it can hold none of the program's locks.
    pub is_in_runtime: bool,
}

impl WaitSite {
    pub fn of(stack: &Stack) -> Self {
        let owners: Vec<_> = stack.iter().map(|frame| owner(frame)).collect();
        // Of several frames that are equally good, this gives the deepest.
        let own_depth = (0..stack.len()).max_by_key(|depth| owners[*depth]);
        let first_callee =
            owners.iter().rposition(|owner| *owner == Owner::User).map_or(0, |at| at + 1);
        // A stack of the system's frames alone is best described by its last frame outside the kernel.
        let in_user_space =
            stack.iter().rposition(|frame| !frame.module.path.starts_with("[kernel"));
        Self {
            stack: stack.clone(),
            own_depth: own_depth
                .filter(|depth| owners[*depth] > Owner::System)
                .or(in_user_space)
                .or(own_depth),
            futex_use: if stack.is_empty() {
                FutexUse::Unknown
            } else {
                futex_use(&stack[first_callee..])
            },
            is_housekeeping: is_housekeeping(stack),
            is_in_task: is_in_async_task(stack),
            is_in_runtime: !stack.is_empty()
                && (!owners.contains(&Owner::User) || is_housekeeping(stack)),
        }
    }

    pub fn own_frame(&self) -> Option<&Arc<Frame>> {
        self.stack.get(self.own_depth?)
    }

    /// Whether the thread waits for a lock that another thread holds.
    pub fn is_lock(&self, cause: &WaitCause) -> bool {
        cause.class == WaitClass::Lock && self.futex_use == FutexUse::Lock
    }

    /// Whether the thread only awaits work. A task that blocks holds up others, so it is never idle.
    pub fn is_idle(&self, cause: &WaitCause) -> bool {
        let awaits_work = match cause.class {
            WaitClass::Events | WaitClass::Connection | WaitClass::Signal => true,
            WaitClass::Lock => self.futex_use == FutexUse::Condition,
            _ => false,
        };
        !self.is_in_task && (awaits_work || self.is_housekeeping)
    }

    /// The object in words. Only the stack tells a lock from the other uses of a futex.
    pub fn object<'a>(&self, cause: &'a WaitCause) -> &'a str {
        match (cause.class, self.futex_use) {
            _ if !cause.object.is_empty() => &cause.object,
            (WaitClass::Lock, FutexUse::Condition) => "a condition or channel",
            (WaitClass::Lock, FutexUse::Unknown) => "a lock or condition",
            (WaitClass::Lock, FutexUse::Join) => "another thread's end",
            (class, _) => class.words(),
        }
    }

    pub fn detail(&self, cause: &WaitCause) -> WaitDetail {
        let name = |frame: &Arc<Frame>| function_of(frame).into_owned();
        let from_leaf = self.stack.iter().rev();
        WaitDetail {
            function: self.own_frame().map(name),
            syscall: cause.syscall.clone(),
            class: cause.class,
            object: self.object(cause).to_owned(),
            idle: self.is_idle(cause),
            stack: from_leaf.clone().map(name).collect(),
            callers: from_leaf.filter(|frame| owner(frame) > Owner::Runtime).map(name).collect(),
        }
    }
}
