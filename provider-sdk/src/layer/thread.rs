//! What the layer keeps for each thread.
//!
//! Only the thread that began a span can end it. A guard that is held across `.await` may be dropped on
//! another, which then posts the end to the first.
#![allow(unsafe_code)]

use super::callsite::Callsite;
use super::spans::Entry;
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
/// A thread, and one more than how many times it has entered a span.
pub(super) type Moment = (ThreadId, u64);

/// A field's `Debug` may write events, but an allocator that does so must not recurse without end.
const MAX_FORMATTING_DEPTH: usize = 3;

/// The span that a thread created last, if its first entry needs nothing more than this.
#[derive(Clone, Copy)]
pub(super) struct Newborn {
    pub callsite: &'static Callsite,
    pub task: u64,
    pub parent: u64,
}

struct PostedEnd {
    task: u64,
    serials: Serials,
    ticks: u64,
}

/// One for each live thread that has entered a span.
static MAILBOXES: Locked<BTreeMap<ThreadId, Vec<PostedEnd>>> = Locked::new(BTreeMap::new());
/// How many ends have been posted. The lock orders the mail itself.
static POSTED: AtomicU64 = AtomicU64::new(0);
static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);

thread_local! {
    /// Without a destructor it still works inside other thread-locals' destructors.
    static STATE: ThreadState = const {
        ThreadState {
            id: Cell::new(0),
            is_busy: Cell::new(false),
            posted_seen: Cell::new(0),
            entries: Cell::new(1),
            newborn: Cell::new(None),
            spare_fields: [const { RefCell::new(ManuallyDrop::new(Fields::new())) }; _],
        }
    };
    static SIGNS_OFF: SignsOff = const { SignsOff };
}

pub(super) struct ThreadState {
    id: Cell<ThreadId>,
    is_busy: Cell<bool>,
    posted_seen: Cell<u64>,
    entries: Cell<u64>,
    pub newborn: Cell<Option<Newborn>>,
    spare_fields: [RefCell<ManuallyDrop<Fields>>; MAX_FORMATTING_DEPTH],
}

#[inline(always)]
fn state<'thread>() -> &'thread ThreadState {
    // SAFETY: it has no destructor, and is not `Sync`.
    unsafe { os::thread::local(&STATE) }
}

/// Runs `action`, which may lock spans, unless an allocator or a signal handler has come back into one.
#[inline(always)]
pub(super) fn exclusively<T>(action: impl FnOnce(&ThreadState) -> T) -> Option<T> {
    let state = state();
    if state.is_busy.replace(true) {
        return None;
    }
    if state.posted_seen.get() != POSTED.load(Relaxed) {
        state.collect_mail();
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

/// Has the thread that made `entry` end it, as of now.
#[cold]
pub(super) fn post_end(task: u64, entry: Entry) {
    let end = PostedEnd { task, serials: entry.serials, ticks: crate::clock::now() };
    MAILBOXES.with(|mailboxes| mailboxes.get_mut(&entry.thread).map(|mailbox| mailbox.push(end)));
    POSTED.fetch_add(1, Relaxed);
}

impl ThreadState {
    #[inline(always)]
    pub fn id(&self) -> ThreadId {
        if self.id.get() == 0 {
            self.sign_on();
        }
        self.id.get()
    }

    #[inline(always)]
    pub fn moment(&self) -> Moment {
        (self.id.get(), self.entries.get())
    }

    #[inline(always)]
    pub fn count_entry(&self) {
        self.entries.update(|entries| entries + 1);
    }

    #[cold]
    fn sign_on(&self) {
        self.id.set(NEXT_THREAD.fetch_add(1, Relaxed));
        if SIGNS_OFF.try_with(|_| {}).is_ok() {
            MAILBOXES.with(|mailboxes| mailboxes.insert(self.id.get(), Vec::new()));
        }
    }

    #[cold]
    fn collect_mail(&self) {
        self.posted_seen.set(POSTED.load(Relaxed));
        let mail =
            MAILBOXES.with(|mailboxes| mailboxes.get_mut(&self.id.get()).map(std::mem::take));
        for end in mail.into_iter().flatten() {
            write::end_at(end.serials, end.ticks);
            running::leave(end.task);
        }
    }
}

struct SignsOff;

impl Drop for SignsOff {
    fn drop(&mut self) {
        exclusively(|state| {
            MAILBOXES.with(|mailboxes| mailboxes.remove(&state.id.get()));
            let spares = state.spare_fields.iter().filter_map(|it| it.try_borrow_mut().ok());
            spares.for_each(|mut fields| **fields = Fields::new());
        });
    }
}
