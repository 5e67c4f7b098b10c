//! Ids for flows and async spans.

use crate::os::fork::ForkHandlers;
use crate::os::thread;
use fxtrace_format::conventions::ids;
use fxtrace_ipc::clock::boottime_ns;
use rustix::rand::{GetRandomFlags, getrandom};
use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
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
    NEXT_ID.with(|next| match thread::increment_own(next) {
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
    choose_first_block();
    NEXT_BLOCK.fetch_add(BLOCK, Relaxed)
}

/// Picks the process's start, unless it has one. `init` does so early, before any seccomp filter.
pub(crate) fn choose_first_block() {
    static AT_FORK: ForkHandlers = ForkHandlers::in_child(start_afresh);
    if NEXT_BLOCK.load(Relaxed) == 0 {
        AT_FORK.install();
        let _ = NEXT_BLOCK.compare_exchange(0, first_block(random()), Relaxed, Relaxed);
    }
}

/// A random number. Should the kernel refuse, the clock and the thread's id still tell processes apart.
pub(crate) fn random() -> u64 {
    let mut random = [0; 8];
    let _ = getrandom(&mut random, GetRandomFlags::INSECURE);
    mixed_with_time(u64::from_ne_bytes(random))
}

fn mixed_with_time(seed: u64) -> u64 {
    let bytes = [seed, boottime_ns(), thread::id().into()].map(u64::to_ne_bytes);
    BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes.as_flattened())
}

fn first_block(random: u64) -> u64 {
    ids::unique_from(random) / BLOCK * BLOCK
}

/// Keeps a forked child from repeating its parent's ids, without a system call.
extern "C" fn start_afresh() {
    NEXT_BLOCK.store(first_block(mixed_with_time(NEXT_BLOCK.load(Relaxed))), Relaxed);
    NEXT_TASK_ID.set(0);
    NEXT_ID.with(|next| next.store(0, Relaxed));
}
