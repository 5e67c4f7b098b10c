//! Getting chunks from a backend's buffer, and counting the events that find none.

use super::buffer_mapping::BufferMapping;
use super::gate::{self, Pass};
use crate::clock;
use crate::os::memory::{Backing, Permanent, READ_WRITE};
use crate::states::{self, BACKEND_COUNT};
use fxtrace_ipc::buffer::{Control, DropReason, Dropped};
use fxtrace_ipc::clock::boottime_ns;
use fxtrace_ipc::hello::MANAGER_DIED;
use fxtrace_ipc::{futex, memfd};
use rustix::mm::ProtFlags;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};
use std::time::{Duration, Instant};

/// The manager reads on a timer. Writers wake it early once this many pages are unread: 3 MiB.
const WAKE_BACKLOG: u32 = 768;
/// A writer gives up waiting after this long without progress.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a provider that could not connect tries again.
const RETRY_PERIOD_NS: u64 = 1_000_000_000;

pub(crate) static BACKENDS: [Backend; BACKEND_COUNT] = [const { Backend::new() }; _];

pub(crate) struct Backend {
    mapping: BufferMapping,
    /// Whether the mapping is a buffer that a manager has been given.
    is_attached: AtomicBool,
    /// Whether a seccomp filter may kill the process at any system call.
    is_sandboxed: AtomicBool,
    /// The manager's futex. Writers use no descriptor, so a program may close all of its own.
    doorbell: Permanent<AtomicU32>,
    /// See [`MANAGER_DIED`].
    liveness: Permanent<AtomicU32>,
    /// Whether those two words are the current manager's.
    has_manager_words: AtomicBool,
    /// For writers that drop and writers that wait: one more than the manager's progress when such a
    /// writer last found no room. Until that moves, others need not look, or wait, again.
    refused_at: [AtomicU64; 2],
    /// Events that a recording wanted while there was no buffer to count them in.
    unattached_drops: AtomicU64,
    next_retry_ns: AtomicU64,
}

/// A slot that a writer may open.
pub(crate) struct Claimed {
    pub control: &'static Control,
    pub slot: usize,
    pub words: *mut u64,
    /// Keeps the buffer in place until the slot is open.
    pub pass: Pass,
    /// Whether to ring the doorbell once the previous chunk is handed over.
    pub wakes_manager: bool,
    /// When the writer began to wait, in ticks.
    pub waited_since: Option<u64>,
}

impl Backend {
    const fn new() -> Self {
        Self {
            mapping: BufferMapping::new(),
            is_attached: AtomicBool::new(false),
            is_sandboxed: AtomicBool::new(false),
            doorbell: Permanent::new(),
            liveness: Permanent::new(),
            has_manager_words: AtomicBool::new(false),
            refused_at: [const { AtomicU64::new(0) }; 2],
            unattached_drops: AtomicU64::new(0),
            next_retry_ns: AtomicU64::new(0),
        }
    }

    /// The buffer's first part, if a manager reads it.
    pub fn control(&self) -> Option<&'static Control> {
        // Pairs with the store in `attach`.
        self.is_attached.load(Acquire).then(|| self.mapping.control())?
    }

    /// Whether the SDK must make no system call on the program's threads.
    pub fn is_sandboxed(&self) -> bool {
        self.is_sandboxed.load(Relaxed)
    }

    pub fn set_sandboxed(&self, is_sandboxed: bool) {
        self.is_sandboxed.store(is_sandboxed, Relaxed);
    }

    /// Gets a free chunk. `waits` overrides what the recordings asked for.
    pub fn claim(&self, waits: Option<bool>) -> Result<Claimed, DropReason> {
        let mut waited_since = None;
        loop {
            let pass = gate::enter().ok_or(DropReason::Reentered)?;
            let Some(control) = self.control().filter(|_| !self.has_manager_died()) else {
                self.recheck_connection();
                return Err(DropReason::NoMemory);
            };
            let header = &control.header;
            // Pairs with the manager's increment, which follows its freeing of chunks.
            let progress = header.progress.load(Acquire);
            let waits =
                waits.unwrap_or_else(|| header.waits.load(Relaxed) != 0) && !self.is_sandboxed();
            let refused_at = &self.refused_at[usize::from(waits)];
            if refused_at.load(Relaxed) >> 1 == u64::from(progress) + 1 {
                return Err(refusal(refused_at.load(Relaxed) & 1 != 0));
            }
            let limit = header.backlog_limit.load(Relaxed);
            let claim = control.slots().claim(limit);
            if let Some(slot) = claim.slot {
                if let Some(words) = self.mapping.chunk(slot, !self.is_sandboxed(), &pass) {
                    let wakes_manager = claim.backlog >= WAKE_BACKLOG.min(limit / 4);
                    return Ok(Claimed { control, slot, words, pass, wakes_manager, waited_since });
                }
                control.slots().release(slot);
            }
            drop(pass);
            self.ring();
            // With no backlog, live threads hold every chunk and the manager cannot help.
            if waits && claim.backlog > 0 {
                waited_since.get_or_insert_with(clock::now);
                // SeqCst pairs with the manager's increment and swap, so one side sees the other.
                header.has_waiters.store(1, SeqCst);
                if wait_for_change(&header.progress, progress) {
                    continue;
                }
            }
            if claim.slot.is_some() {
                return Err(DropReason::NoMemory);
            }
            refused_at
                .store((u64::from(progress) + 1) << 1 | u64::from(claim.backlog > 0), Relaxed);
            return Err(refusal(claim.backlog > 0));
        }
    }

    /// Wakes the manager if it sleeps.
    pub fn ring(&self) {
        let may_ring = self.has_manager_words() && !self.is_sandboxed();
        // Pairs with the manager's swap before it reads.
        if let Some(doorbell) =
            self.doorbell.get().filter(|it| may_ring && it.swap(1, Release) == 0)
        {
            futex::wake_all(doorbell);
        }
    }

    pub fn count_drop(&self, whose: Dropped, reason: DropReason) {
        match self.control() {
            Some(control) => control.count_drops(whose, reason, 1, clock::now()),
            None => _ = self.unattached_drops.fetch_add(1, Relaxed),
        }
    }

    /// Takes the number of events that were dropped for want of a buffer.
    pub fn take_unattached_drops(&self) -> u64 {
        self.unattached_drops.swap(0, Relaxed)
    }

    /// Has the next event look at the connection again, at most once in a while.
    fn recheck_connection(&self) {
        let now_ns = boottime_ns();
        if self.control().is_some() || now_ns >= self.next_retry_ns.load(Relaxed) {
            self.next_retry_ns.store(now_ns + RETRY_PERIOD_NS, Relaxed);
            states::invalidate_all();
        }
    }

    pub fn has_manager_words(&self) -> bool {
        // Pairs with the store in `map_manager_words`.
        self.has_manager_words.load(Acquire)
    }

    pub fn has_manager_died(&self) -> bool {
        self.has_manager_words()
            && self.liveness.get().is_some_and(|it| it.load(Relaxed) & MANAGER_DIED != 0)
    }
}

/// What only the holder of the string table may call.
impl Backend {
    /// Writes to `memfd` from now on. See [`BufferMapping::replace`] for the last two arguments.
    pub fn attach(
        &self,
        memfd: BorrowedFd,
        backlog_limit: u32,
        waits: u32,
        needs_all_names: bool,
        has_writers: bool,
    ) -> io::Result<()> {
        self.is_attached.store(false, Relaxed);
        self.mapping.replace(Some(memfd), needs_all_names, has_writers)?;
        if let Some(control) = self.mapping.control() {
            control.header.backlog_limit.store(backlog_limit, Relaxed);
            control.header.waits.store(waits, Relaxed);
        }
        self.refused_at.iter().for_each(|refused_at| refused_at.store(0, Relaxed));
        // Pairs with the load in `control`.
        self.is_attached.store(true, Release);
        Ok(())
    }

    /// Lets go of the buffer. A write that is under way harms nobody.
    pub fn detach(&self, has_writers: bool) {
        if self.is_attached.swap(false, Relaxed) && !self.is_sandboxed() {
            let _ = self.mapping.replace(None, false, has_writers);
        }
    }

    /// Stops claiming chunks, for good and without a system call. Any thread may call it.
    pub fn abandon(&self) {
        self.set_sandboxed(true);
        self.is_attached.store(false, Relaxed);
    }

    /// Gives back the address space of the chunks that no writer holds.
    pub fn shrink(&self) {
        self.mapping.shrink();
    }

    pub fn map_manager_words(&self, doorbell: BorrowedFd, liveness: BorrowedFd) -> io::Result<()> {
        for (word, memfd, access) in
            [(&self.doorbell, doorbell, READ_WRITE), (&self.liveness, liveness, ProtFlags::READ)]
        {
            memfd::check_sealed(memfd, size_of::<AtomicU32>())?;
            word.map(Backing::Shared(memfd, 0), access)?;
        }
        // Pairs with the load in `has_manager_words`.
        self.has_manager_words.store(true, Release);
        Ok(())
    }

    pub fn forget_manager_words(&self) {
        self.has_manager_words.store(false, Relaxed);
    }

    pub fn publish_names(&self, all: &[u64]) {
        if let Some(control) = self.control() {
            control.publish_names_to(self.mapping.names(), all);
        }
    }

    /// Says whether the buffer has room for any number of names.
    pub fn map_all_names(&self) -> bool {
        !self.is_sandboxed() && (self.control().is_none() || self.mapping.map_all_names())
    }
}

fn refusal(has_backlog: bool) -> DropReason {
    if has_backlog { DropReason::BufferFull } else { DropReason::TooManyThreads }
}

/// Whether `word` left `value` within [`PATIENCE`], however many signals arrive.
fn wait_for_change(word: &AtomicU32, value: u32) -> bool {
    let started = Instant::now();
    while word.load(SeqCst) == value {
        let Some(left) = PATIENCE.checked_sub(started.elapsed()) else { return false };
        futex::wait(word, value, left);
    }
    true
}
