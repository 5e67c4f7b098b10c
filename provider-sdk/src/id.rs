//! Ids for flows and async spans.

use fxtrace_format::conventions::ids::unique_from;
use rustix::rand::{GetRandomFlags, getrandom};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each thread takes ids in blocks, so that threads do not contend.
const BLOCK: u64 = 1 << 12;

/// The next block, or 0 before the first.
static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Atomic because a signal handler may ask for an id too.
    static NEXT_ID: AtomicU64 = const { AtomicU64::new(0) };
    static NEXT_TASK_ID: Cell<u64> = const { Cell::new(0) };
}

/// An id that no other call in any process gives. It is never 0.
///
/// Each process counts up from a random 55-bit start, so this holds across containers and hosts.
#[inline]
pub fn new_id() -> u64 {
    NEXT_ID.with(|next| match crate::os::thread::increment_own(next) {
        // An exhausted block runs into its unused upper half, however many handlers interrupt.
        id if id >= BLOCK && id % BLOCK < BLOCK / 2 => id,
        _ => {
            let first = new_block();
            next.store(first + 1, Relaxed);
            first
        }
    })
}

/// Like [`new_id`], but cheaper, and not for signal handlers.
#[inline]
pub(crate) fn new_task_id() -> u64 {
    let id = Some(NEXT_TASK_ID.get()).filter(|id| id % BLOCK != 0).unwrap_or_else(new_block);
    NEXT_TASK_ID.set(id + 1);
    id
}

#[cold]
fn new_block() -> u64 {
    if NEXT_BLOCK.load(Relaxed) == 0 {
        crate::fork::install_handlers();
        let mut random = [0; 8];
        // Should the kernel refuse, the clock and the pid still tell processes apart.
        let _ = getrandom(&mut random, GetRandomFlags::INSECURE);
        let salt = (fxtrace_ipc::clock::boottime_ns() << 24).rotate_left(16)
            ^ u64::from(std::process::id()) << 40;
        let start = unique_from(u64::from_ne_bytes(random) ^ salt).next_multiple_of(BLOCK);
        let _ = NEXT_BLOCK.compare_exchange(0, start, Relaxed, Relaxed);
    }
    NEXT_BLOCK.fetch_add(BLOCK, Relaxed)
}

/// Keeps a forked child from repeating its parent's ids.
pub(crate) fn start_afresh() {
    NEXT_BLOCK.store(0, Relaxed);
    NEXT_TASK_ID.set(0);
    NEXT_ID.with(|next| next.store(0, Relaxed));
}
