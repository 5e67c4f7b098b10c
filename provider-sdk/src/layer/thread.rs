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
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, compiler_fence};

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
            id: AtomicU64::new(0),
            is_busy: InUse::new(),
            queued_count_seen: Cell::new(0),
            entries: Cell::new(1),
            new_span: Cell::new(None),
            spare_fields: [const { (InUse::new(), RefCell::new(ManuallyDrop::new(Fields::new()))) }; _],
        }
    };
    static CLEANUP: Cleanup = const { Cleanup };
}

/// Keeps a signal handler, or a traced allocator, away from data that its own thread is using.
///
/// Only one thread and its handlers use the flag, so plain loads and stores suffice. The fences keep the
/// compiler from moving uses of the data out from between the two stores.
struct InUse(AtomicBool);

/// Clears its flag when dropped.
struct Claim<'a>(&'a InUse);

impl InUse {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline(always)]
    fn claim(&self) -> Option<Claim<'_>> {
        // A handler that runs between the load and the store has finished, and cleared the flag, by then.
        (!self.0.load(Relaxed)).then(|| {
            self.0.store(true, Relaxed);
            compiler_fence(SeqCst);
            Claim(self)
        })
    }
}

impl Drop for Claim<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        self.0.0.store(false, Relaxed);
    }
}

pub(super) struct ThreadState {
    /// A [`ThreadId`], or 0 until the thread needs one. It is also read without `is_busy`.
    id: AtomicU64,
    /// Guards the cells below.
    is_busy: InUse,
    queued_count_seen: Cell<u64>,
    entries: Cell<u64>,
    pub new_span: Cell<Option<NewSpan>>,
    spare_fields: [(InUse, RefCell<ManuallyDrop<Fields>>); MAX_FORMATTING_DEPTH],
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
    let _claim = state.is_busy.claim()?;
    if state.queued_count_seen.get() != QUEUED_COUNT.load(Relaxed) {
        state.write_queued_ends();
    }
    Some(action(state))
}

/// Lends `action` an empty store for the program's `Debug` code to fill.
#[inline(always)]
pub(super) fn with_spare_fields<T>(action: impl FnOnce(&mut Fields) -> T) -> Option<T> {
    let state = state();
    let mut spares = state.spare_fields.iter();
    let (_claim, fields) = spares.find_map(|(in_use, fields)| Some((in_use.claim()?, fields)))?;
    let mut fields = fields.borrow_mut();
    if state.id.load(Relaxed) == 0 {
        exclusively(ThreadState::id);
    }
    fields.clear();
    Some(action(&mut fields))
}

/// Whether this thread is inside [`with_spare_fields`], where the recorder runs the program's code.
#[inline(always)]
pub(super) fn is_collecting_fields() -> bool {
    state().spare_fields[0].0.0.load(Relaxed)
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
        if self.id.load(Relaxed) == 0 {
            self.register();
        }
        self.id.load(Relaxed)
    }

    #[inline(always)]
    pub fn entry_mark(&self) -> EntryMark {
        (self.id.load(Relaxed), self.entries.get())
    }

    #[inline(always)]
    pub fn count_entry(&self) {
        self.entries.update(|entries| entries + 1);
    }

    #[cold]
    fn register(&self) {
        self.id.store(NEXT_THREAD.fetch_add(1, Relaxed), Relaxed);
        if CLEANUP.try_with(|_| {}).is_ok() {
            QUEUED_ENDS.with(|queues| queues.insert(self.id.load(Relaxed), Vec::new()));
        }
    }

    #[cold]
    fn write_queued_ends(&self) {
        self.queued_count_seen.set(QUEUED_COUNT.load(Relaxed));
        let ends =
            QUEUED_ENDS.with(|queues| queues.get_mut(&self.id.load(Relaxed)).map(std::mem::take));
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
            QUEUED_ENDS.with(|queues| queues.remove(&state.id.load(Relaxed)));
            for (in_use, fields) in &state.spare_fields {
                if let Some(_claim) = in_use.claim() {
                    **fields.borrow_mut() = Fields::new();
                }
            }
        });
    }
}
