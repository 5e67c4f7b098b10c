//! One manager's view of this process: a buffer, and the way to get room in it.

use crate::os::mapping::Mapping;
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::futex;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

/// The manager that `init` finds, or the connection that it is given.
pub(crate) const SYSTEM: usize = 0;
/// The manager that runs inside this process.
pub(crate) const IN_PROCESS: usize = 1;
pub(crate) const COUNT: usize = 2;

/// The manager reads on a timer. Writers wake it early once this many pages are unread: 3 MiB.
const WAKE_BACKLOG: u32 = 768;
/// A writer gives up waiting after this long without progress.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) static BACKENDS: [Backend; COUNT] = [const { Backend::new() }; COUNT];

pub(crate) struct Backend {
    pub mapping: Mapping<SharedBuffer>,
    /// The manager's futex. Writers use no descriptor, so a program may close all of its own.
    pub doorbell: Mapping<AtomicU32>,
    /// A futex: nonzero once the link has learnt what is being recorded, or that nothing is.
    ready: AtomicU32,
    /// For writers that drop and writers that wait: one more than the manager's progress when such a
    /// writer last found no room. Until that moves, others need not look, or wait, again.
    refused_at: [AtomicU64; 2],
}

/// A slot that a writer may open.
pub(crate) struct Claimed {
    pub buffer: &'static SharedBuffer,
    pub slot: usize,
    /// Whether to ring the doorbell once the previous chunk is handed over.
    pub wakes_manager: bool,
    /// When the writer began to wait, in ticks.
    pub waited_since: Option<u64>,
}

impl Backend {
    const fn new() -> Self {
        Self {
            mapping: Mapping::new(),
            doorbell: Mapping::new(),
            ready: AtomicU32::new(0),
            refused_at: [const { AtomicU64::new(0) }; 2],
        }
    }

    pub fn buffer(&self) -> Option<&'static SharedBuffer> {
        self.mapping.get()
    }

    /// Gets a free chunk. `waits` overrides what the recordings asked for.
    pub fn claim(&self, waits: Option<bool>) -> Option<Claimed> {
        let buffer = self.buffer()?;
        let header = &buffer.header;
        let mut waited_since = None;
        loop {
            // Pairs with the manager's increment, which follows its freeing of chunks.
            let progress = header.progress.load(Acquire);
            let waits = waits.unwrap_or_else(|| header.waits.load(Relaxed) != 0);
            let refused_at = &self.refused_at[usize::from(waits)];
            if refused_at.load(Relaxed) == u64::from(progress) + 1 {
                return None;
            }
            let limit = header.backlog_limit.load(Relaxed);
            let claim = buffer.slots().claim(limit);
            if let Some(slot) = claim.slot {
                let wakes_manager = claim.backlog >= WAKE_BACKLOG.min(limit / 4);
                return Some(Claimed { buffer, slot, wakes_manager, waited_since });
            }
            self.ring();
            // With no backlog, live threads hold every chunk and the manager cannot help.
            if waits && claim.backlog > 0 {
                waited_since.get_or_insert_with(crate::clock::now);
                // SeqCst pairs with the manager's increment and swap, so one side sees the other.
                header.has_waiters.store(1, SeqCst);
                if wait_for_change(&header.progress, progress, PATIENCE) {
                    continue;
                }
            }
            refused_at.store(u64::from(progress) + 1, Relaxed);
            return None;
        }
    }

    /// Wakes the manager if it sleeps.
    pub fn ring(&self) {
        // Pairs with the manager's swap before it reads.
        if let Some(doorbell) =
            self.doorbell.get().filter(|doorbell| doorbell.swap(1, Release) == 0)
        {
            futex::wake_all(doorbell);
        }
    }

    /// Has the manager ask the link thread, which alone has the socket, for its messages.
    pub fn announce_mail(&self) {
        if let Some(buffer) = self.buffer() {
            buffer.header.has_mail.store(1, Relaxed);
            self.ring();
        }
    }

    pub fn mark_ready(&self) {
        // Pairs with the load in `wait_for_change`, so that the waiter sees the categories that are on.
        if self.ready.swap(1, Release) == 0 {
            futex::wake_all(&self.ready);
        }
    }

    pub fn mark_unready(&self) {
        self.ready.store(0, Relaxed);
    }

    pub fn wait_until_ready(&self, limit: Duration) {
        wait_for_change(&self.ready, 0, limit);
    }

    /// In a forked child: lets go of the parent's buffer and manager.
    pub fn disown(&self) {
        self.mapping.disown();
        self.doorbell.disown();
        self.mark_unready();
        self.refused_at.iter().for_each(|refused_at| refused_at.store(0, Relaxed));
    }
}

/// Whether `word` left `value` within `limit`, however many signals arrive.
fn wait_for_change(word: &AtomicU32, value: u32, limit: Duration) -> bool {
    let started = Instant::now();
    while word.load(SeqCst) == value {
        let Some(left) = limit.checked_sub(started.elapsed()) else { return false };
        futex::wait(word, value, left);
    }
    true
}
