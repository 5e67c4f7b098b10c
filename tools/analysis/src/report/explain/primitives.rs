//! What a task awaited, as the stack of its waker or of its await site shows it.

use super::explanation::{Cause, CodeSite};
use crate::functions::function_of;
use crate::waits::{is_standard_library, is_users};
use fxtrace_format::stacks::{Frame, Stack};

/// Something that a task can await.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Primitive {
    pub cause: Cause,
    /// In words, such as `a semaphore`.
    pub object: &'static str,
}

const fn primitive(cause: Cause, object: &'static str) -> Primitive {
    Primitive { cause, object }
}

pub(super) const UNKNOWN: Primitive = primitive(Cause::Awaiting, "");
pub(super) const BLOCKING_TASK: Primitive = primitive(Cause::Join, "a blocking task");
pub(super) const SPAWNED_TASK: Primitive = primitive(Cause::Join, "a spawned task");
const TIMER: Primitive = primitive(Cause::Timer, "a timer");
const IO: Primitive = primitive(Cause::Io, "I/O");
const LOCK: Primitive = primitive(Cause::Lock, "a lock");
const SEMAPHORE: Primitive = primitive(Cause::Lock, "a semaphore");
const PERMIT: Primitive = primitive(Cause::Lock, "a lock or semaphore");
const POOL: Primitive = primitive(Cause::Lock, "a pooled connection");
const CHANNEL: Primitive = primitive(Cause::Channel, "a channel");
const NOTIFICATION: Primitive = primitive(Cause::Channel, "a notification");
const YIELD: Primitive = primitive(Cause::Ready, "");

/// The starts of module paths. The module that touches the waker comes first in a stack, and may be a part
/// of one further out, as tokio's semaphore is of its mutex.
const MODULES: &[(&str, Primitive)] = &[
    ("tokio::runtime::time", TIMER),
    ("tokio::time", TIMER),
    ("futures_timer::", TIMER),
    ("tokio::runtime::io", IO),
    ("tokio::net", IO),
    ("tokio::runtime::scheduler::defer", YIELD),
    ("tokio::sync::batch_semaphore", PERMIT),
    ("tokio::sync::semaphore", SEMAPHORE),
    ("async_lock::semaphore", SEMAPHORE),
    ("tokio::sync::mutex", LOCK),
    ("tokio::sync::rwlock", LOCK),
    ("futures_util::lock", LOCK),
    ("async_lock::mutex", LOCK),
    ("async_lock::rwlock", LOCK),
    ("futures_intrusive::sync", PERMIT),
    ("tokio::sync::notify", NOTIFICATION),
    ("event_listener::", NOTIFICATION),
    ("tokio::sync::oneshot", CHANNEL),
    ("tokio::sync::mpsc", CHANNEL),
    ("tokio::sync::broadcast", CHANNEL),
    ("tokio::sync::watch", CHANNEL),
    ("futures_channel::", CHANNEL),
    ("async_channel::", CHANNEL),
    ("async_broadcast::", CHANNEL),
    ("flume::", CHANNEL),
];
/// Pools, which are built on semaphores or notifications.
const POOLS: &[&str] = &["deadpool::", "bb8::", "mobc::", "sqlx_core::pool"];
/// Network clients, which read the socket in a task of their own and pass the answer on by a channel.
const CLIENTS: &[(&str, &str)] = &[
    ("hyper::", "I/O through hyper"),
    ("hyper_util::client", "I/O through hyper"),
    ("h2::", "I/O through h2"),
    ("redis::", "I/O through redis"),
    ("fred::", "I/O through fred"),
    ("tokio_postgres::", "I/O through tokio-postgres"),
    ("mongodb::", "I/O through mongodb"),
    ("async_nats::", "I/O through async-nats"),
];
/// Modules that only store wakers or pass wake-ups on.
#[rustfmt::skip]
const PLUMBING: &[&str] = &[
    "tokio::util::", "tokio::loom", "tokio::sync::task", "futures_util::stream", "futures_util::future",
    "futures_task::", "futures_core::", "atomic_waker::", "tokio::task::join_set",
];
const EXECUTORS: &[&str] =
    &["tokio::runtime::scheduler", "async_executor::", "async_io::driver", "futures_executor::"];
const SDK: &[&str] = &["fxtrace::", "provider_sdk::"];
/// Every task's stack has the executor's task module, so only these functions there mean a join.
const JOINS: &[&str] = &["wake_join", "complete", "read_output", "join_waker"];

/// What a stack says. Working it out is slow, so callers keep it for each stack.
#[derive(Clone)]
pub struct AwaitStack {
    stack: Stack,
    pub(super) primitive: Primitive,
    /// The depth of the user's own frame that is nearest to the waker.
    own_depth: Option<usize>,
    pub(super) is_in_executor: bool,
}

impl AwaitStack {
    pub fn of(stack: &Stack) -> Self {
        let frames = stack.iter().map(|frame| (&**frame, module_of(&frame.file)));
        let mut frames: Vec<_> = frames.map(|(frame, module)| Located { frame, module }).collect();
        while frames.pop_if(|it| it.is_in_any(SDK) || is_standard_library(it.frame)).is_some() {}
        // Without debug info a library's frame looks like the user's, so the known ones are passed over.
        let is_own = |it: &Located| is_users(it.frame) && !it.is_known();
        let own_depth = frames.iter().rposition(is_own);
        let callees = &frames[own_depth.map_or(0, |depth| depth + 1)..];
        let mut primitive = primitive_in(callees).unwrap_or(UNKNOWN);
        let has = |module| frames.iter().any(|it| it.is_in(module));
        if primitive == SPAWNED_TASK
            && has("tokio::runtime::blocking")
            && !has("tokio::runtime::scheduler")
        {
            primitive = BLOCKING_TASK;
        }
        // A frame beyond the executor, such as `main`, had no part in the wake-up.
        let is_beyond = callees.iter().any(|it| it.is_in_any(EXECUTORS)) && primitive != YIELD;
        let (own_depth, is_in_executor) =
            (own_depth.filter(|_| !is_beyond), EXECUTORS.iter().any(|it| has(it)));
        Self { stack: stack.clone(), primitive, own_depth, is_in_executor }
    }

    pub(super) fn own_frame(&self) -> Option<&Frame> {
        Some(&self.stack[self.own_depth?])
    }

    pub fn site(&self) -> Option<CodeSite> {
        let frame = self.own_frame()?;
        let (function, file) = (function_of(frame).into_owned(), frame.file.clone());
        Some(CodeSite { object: self.primitive.object, function, file, line: frame.line })
    }

    /// From the leaf to the root.
    pub(super) fn functions(&self) -> Vec<String> {
        self.stack.iter().rev().map(|frame| function_of(frame).into_owned()).collect()
    }
}

struct Located<'a> {
    frame: &'a Frame,
    /// Debug info may give an inlined function no path, so its file counts too.
    module: String,
}

impl Located<'_> {
    fn is_in(&self, module: &str) -> bool {
        let function = self.frame.function.trim_start_matches("core::ptr::drop_in_place");
        function.trim_start_matches('<').starts_with(module) || self.module.starts_with(module)
    }

    fn is_in_any(&self, modules: &[&str]) -> bool {
        modules.iter().any(|module| self.is_in(module))
    }

    fn find<T: Copy>(&self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(module, _)| self.is_in(module)).map(|(_, found)| *found)
    }

    fn is_plumbing(&self) -> bool {
        self.find(MODULES).is_none()
            && (is_standard_library(self.frame) || self.is_in_any(PLUMBING))
    }

    fn is_known(&self) -> bool {
        [SDK, PLUMBING, POOLS, EXECUTORS, &["async_io::", "async_task::"]]
            .iter()
            .any(|modules| self.is_in_any(modules))
            || self.find(MODULES).is_some()
            || self.find(CLIENTS).is_some()
    }
}

/// `callees` are the frames between the user's code and the waker, outermost first.
fn primitive_in(callees: &[Located]) -> Option<Primitive> {
    let mut outwards = callees.iter().rev().filter(|it| !it.is_plumbing()).peekable();
    let first = *outwards.peek()?;
    let has_word =
        |it: &Located, words: &[&str]| words.iter().any(|word| it.frame.function.contains(word));
    if first.is_in("tokio::runtime::task") {
        let mut in_task = outwards.take_while(|it| it.is_in("tokio::runtime::task"));
        return in_task.any(|it| has_word(it, JOINS)).then_some(SPAWNED_TASK);
    } else if first.is_in("async_task::") {
        return outwards
            .take(2)
            .any(|it| has_word(it, &["notify", "register"]))
            .then_some(SPAWNED_TASK);
    } else if first.is_in("async_io::") {
        // Its reactor wakes the tasks of timers and of sockets in one loop.
        let function = first.frame.function.rsplit("::").find(|name| !name.starts_with('{'))?;
        let is_timer = has_word(first, &["timer", "Timer"]);
        return (is_timer || function.starts_with("poll")).then_some(if is_timer {
            TIMER
        } else {
            IO
        });
    }
    let client = |it: &Located| it.find(CLIENTS).map(|object| primitive(Cause::Io, object));
    let mut found = first.find(MODULES).or_else(|| client(first))?;
    // The frames beyond a poll of ours are those of the server or the executor.
    for outer in outwards.take_while(|it| !it.is_in_any(SDK)) {
        found = match (found, outer.find(MODULES)) {
            (PERMIT | NOTIFICATION, Some(whole))
                if matches!(whole.cause, Cause::Lock | Cause::Channel) =>
            {
                whole
            }
            (PERMIT | SEMAPHORE | NOTIFICATION, _) if outer.is_in_any(POOLS) => POOL,
            (CHANNEL, _) => client(outer).unwrap_or(CHANNEL),
            _ => found,
        };
    }
    Some(found)
}

/// Such as `tokio::sync::mutex.rs` for `…/tokio-1.40.0/src/sync/mutex.rs`.
fn module_of(file: &str) -> String {
    let Some((folder, path)) = file.rsplit_once("/src/") else { return String::new() };
    let package = folder.rsplit('/').next().unwrap_or(folder);
    let words =
        package.split('-').take_while(|word| !word.starts_with(|c: char| c.is_ascii_digit()));
    format!("{}::{}", words.collect::<Vec<_>>().join("_"), path.replace('/', "::"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    /// From the root. A name with a slash is the file of an inlined function.
    fn of(names: &[&str]) -> AwaitStack {
        let frame = |name: &&str| match name.contains('/') {
            true => Frame {
                function: "inlined".into(),
                file: format!("/.cargo/{name}"),
                ..Frame::default()
            },
            false => Frame { function: name.to_string(), ..Frame::default() },
        };
        let leaf = ["core::task::wake::Waker::wake", "fxtrace::task::waker::wake"];
        AwaitStack::of(&names.iter().chain(&leaf).map(frame).map(Arc::new).collect())
    }

    #[test]
    fn the_outer_module_says_what_a_semaphore_is_for() {
        const RELEASE: &str = "tokio::sync::batch_semaphore::Semaphore::release";
        for (names, object) in [
            (&["app::reload", RELEASE][..], "a lock or semaphore"),
            (&["app::reload", "tokio-1.40.0/src/sync/mutex.rs", RELEASE], "a lock"),
            (&["app::reload", "tokio::sync::mpsc::chan::Rx<T,S>::recv", RELEASE], "a channel"),
            (
                &[
                    "app::reload",
                    "deadpool::managed::Object::drop",
                    "tokio::sync::semaphore::add",
                    RELEASE,
                ],
                "a pooled connection",
            ),
            (
                &["hyper::server::serve", "app::reload", "tokio::sync::oneshot::Sender::send"],
                "a channel",
            ),
        ] {
            let stack = of(names);
            assert_eq!(stack.primitive.object, object);
            assert_eq!(stack.site().unwrap().function, "app::reload");
        }
    }

    #[test]
    fn the_runtime_s_own_frames_claim_only_what_they_do() {
        const RUN: &str = "tokio::runtime::scheduler::current_thread::run";
        const POOL: &str = "tokio::runtime::blocking::pool::Inner::run";
        const DONE: &str = "tokio::runtime::task::harness::Harness<T,S>::complete";
        const POLL: &str = "tokio::runtime::task::harness::Harness<T,S>::poll";
        const PARK: &str = "tokio::runtime::time::Driver::park_internal";
        for (names, object) in [
            (&["app::main", RUN, PARK][..], "a timer"),
            (&["app::main", RUN, PARK, "tokio::runtime::io::driver::Driver::turn"], "I/O"),
            (
                &[RUN, POLL, "redis::aio::Pipeline::send_result", "tokio::sync::oneshot::send"],
                "I/O through redis",
            ),
            (&[POOL, POLL, DONE], "a blocking task"),
            (&[POOL, POLL, RUN, POLL, DONE], "a spawned task"),
            (&[POOL, POLL, RUN, POLL], ""),
        ] {
            let stack = of(names);
            assert_eq!((stack.primitive.object, stack.own_depth), (object, None), "{names:?}");
        }
    }
}
