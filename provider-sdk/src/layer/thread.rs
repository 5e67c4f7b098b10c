//! What the layer keeps for each thread.
//!
//! Only the thread that began a span can end it. A guard that is held across `.await` may be dropped on
//! another thread, which then queues the end for the first thread to write.
#![allow(unsafe_code)]

use super::callsite::Callsite;
use crate::lock::Locked;
use crate::os;
use crate::task::fields::Fields;
use crate::task::running;
use crate::write::{self, Serials};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Tells a thread from every other in the process's life. It is never 0.
pub(super) type ThreadId = u64;
/// A thread, and its count of span entries, which starts at 1. Two equal marks show that the thread
/// entered no span in between.
pub(super) type EntryMark = (ThreadId, u64);

/// A field's `Debug` may write events, but an allocator that does so must not recurse without end.
const MAX_FORMATTING_DEPTH: usize = 3;

/// The span that a thread created last, if it has the fast path: all that its first entry must write.
#[derive(Clone, Copy)]
pub(super) struct NewSpan {
    pub callsite: &'static Callsite,
    pub task: u64,
    pub parent: u64,
}

/// A thread's entry into a span, which has not been exited.
pub(super) struct Entry {
    pub thread: ThreadId,
    pub serials: Serials,
}

/// An exit that another thread saw, and that the entering thread has yet to write.
struct QueuedEnd {
    task: u64,
    serials: Serials,
    ticks: u64,
}

/// A queue for each live thread that has entered a span.
static QUEUED_ENDS: Locked<BTreeMap<ThreadId, Vec<QueuedEnd>>> = Locked::new(BTreeMap::new());
/// How many ends have ever been queued. It only tells threads when to look: the lock orders the queues.
static QUEUED_COUNT: AtomicU64 = AtomicU64::new(0);
static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// The state has no destructor, so that it still works inside other thread-locals' destructors.
    static STATE: ThreadState = const {
        ThreadState {
            id: Cell::new(0),
            is_busy: Cell::new(false),
            queued_count_seen: Cell::new(0),
            entries: Cell::new(1),
            new_span: Cell::new(None),
            spare_fields: [const { RefCell::new(ManuallyDrop::new(Fields::new())) }; _],
        }
    };
    static CLEANUP: Cleanup = const { Cleanup };
}

pub(super) struct ThreadState {
    id: Cell<ThreadId>,
    is_busy: Cell<bool>,
    queued_count_seen: Cell<u64>,
    entries: Cell<u64>,
    pub new_span: Cell<Option<NewSpan>>,
    spare_fields: [RefCell<ManuallyDrop<Fields>>; MAX_FORMATTING_DEPTH],
}

#[inline(always)]
fn state<'thread>() -> &'thread ThreadState {
    // SAFETY: `ThreadState` has no destructor, and is not `Sync`.
    unsafe { os::thread::local(&STATE) }
}

/// Runs `action`, which may lock spans, unless this thread is already inside such an action: a traced
/// allocator or a signal handler can bring it back here.
#[inline(always)]
pub(super) fn exclusively<T>(action: impl FnOnce(&ThreadState) -> T) -> Option<T> {
    let state = state();
    if state.is_busy.replace(true) {
        return None;
    }
    if state.queued_count_seen.get() != QUEUED_COUNT.load(Relaxed) {
        state.write_queued_ends();
    }
    let result = action(state);
    state.is_busy.set(false);
    Some(result)
}

/// Lends `action` an empty store for the program's `Debug` code to fill.
#[inline(always)]
pub(super) fn with_spare_fields<T>(action: impl FnOnce(&mut Fields) -> T) -> Option<T> {
    let state = state();
    let mut fields = state.spare_fields.iter().find_map(|fields| fields.try_borrow_mut().ok())?;
    if state.id.get() == 0 {
        exclusively(ThreadState::id);
    }
    fields.clear();
    Some(action(&mut fields))
}

/// Asks the thread that made `entry` to write its end, with the time now.
#[cold]
pub(super) fn queue_end(task: u64, entry: Entry) {
    let end = QueuedEnd { task, serials: entry.serials, ticks: crate::clock::now() };
    QUEUED_ENDS.with(|queues| queues.get_mut(&entry.thread).map(|queue| queue.push(end)));
    QUEUED_COUNT.fetch_add(1, Relaxed);
}

impl ThreadState {
    #[inline(always)]
    pub fn id(&self) -> ThreadId {
        if self.id.get() == 0 {
            self.register();
        }
        self.id.get()
    }

    #[inline(always)]
    pub fn entry_mark(&self) -> EntryMark {
        (self.id.get(), self.entries.get())
    }

    #[inline(always)]
    pub fn count_entry(&self) {
        self.entries.update(|entries| entries + 1);
    }

    #[cold]
    fn register(&self) {
        self.id.set(NEXT_THREAD.fetch_add(1, Relaxed));
        if CLEANUP.try_with(|_| {}).is_ok() {
            QUEUED_ENDS.with(|queues| queues.insert(self.id.get(), Vec::new()));
        }
    }

    #[cold]
    fn write_queued_ends(&self) {
        self.queued_count_seen.set(QUEUED_COUNT.load(Relaxed));
        let ends = QUEUED_ENDS.with(|queues| queues.get_mut(&self.id.get()).map(std::mem::take));
        for end in ends.into_iter().flatten() {
            write::end_at(end.serials, end.ticks);
            running::leave(end.task);
        }
    }
}

struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        exclusively(|state| {
            QUEUED_ENDS.with(|queues| queues.remove(&state.id.get()));
            let spares = state.spare_fields.iter().filter_map(|it| it.try_borrow_mut().ok());
            spares.for_each(|mut fields| **fields = Fields::new());
        });
    }
}
