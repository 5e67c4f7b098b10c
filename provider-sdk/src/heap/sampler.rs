//! What runs around each of an allocator's calls, and the choice of the allocations to sample.
#![allow(unsafe_code)]

use super::blocks::{self, Detached};
use super::reports;
use crate::os::stack::keeping_errno;
use crate::os::{fork, thread};
use crate::states::switch;
use std::cell::Cell;

/// The count of bytes is kept below this, so that it has room to grow.
const MAX_COUNTED: u64 = 1 << 62;

struct Countdown {
    /// The bytes that the thread has allocated during recordings.
    counted: Cell<u64>,
    /// The allocation that takes `counted` past this is sampled.
    sample_after: Cell<u64>,
    /// The switch under which `interval` was looked up.
    switch: Cell<u32>,
    interval: Cell<Option<u64>>,
    /// The state of the random numbers, and the fork generation in which they were seeded.
    random: Cell<(u64, u32)>,
    /// Whether the thread is reporting a block, which may allocate or be interrupted by a signal handler.
    is_busy: Cell<bool>,
}

thread_local! {
    static COUNTDOWN: Countdown = const {
        Countdown {
            counted: Cell::new(0),
            sample_after: Cell::new(0),
            switch: Cell::new(0),
            interval: Cell::new(None),
            random: Cell::new((0, 0)),
            is_busy: Cell::new(false),
        }
    };
}

#[inline(always)]
fn countdown<'thread>() -> &'thread Countdown {
    // SAFETY: a countdown has no destructor, and is not `Sync`.
    unsafe { thread::local(&COUNTDOWN) }
}

/// A number that changes whenever this thread allocates through here during a recording.
#[inline(always)]
pub fn counted_bytes() -> u64 {
    countdown().counted.get()
}

/// Calls `inner` for a block of `size` bytes. It gives the block, or null, and whether it may be sampled.
#[inline(always)]
pub fn allocate(size: usize, inner: impl FnOnce(bool) -> (*mut u8, bool)) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn allocate_due(size: usize, inner: impl FnOnce(bool) -> (*mut u8, bool)) -> *mut u8 {
        let (block, may_sample) = inner(true);
        sample(if may_sample { block.addr() } else { 0 }, size);
        block
    }
    if is_due(size) { allocate_due(size, inner) } else { inner(false).0 }
}

/// The same for an `inner` that may itself allocate through here, as C++'s `new` does.
#[inline(always)]
pub fn allocate_unless_counted(size: usize, inner: impl FnOnce() -> *mut u8) -> *mut u8 {
    let countdown = countdown();
    let before = countdown.counted.get();
    let block = inner();
    if countdown.counted.get() == before && is_due(size) {
        sample(block.addr(), size);
    }
    block
}

/// Runs `action`, whose allocations are not the program's.
pub fn unsampled<T>(action: impl FnOnce() -> T) -> T {
    let was_busy = countdown().is_busy.replace(true);
    let result = action();
    countdown().is_busy.set(was_busy);
    result
}

/// Calls `inner` to free `block`.
#[inline(always)]
pub fn free(block: *mut u8, inner: impl FnOnce()) {
    #[cold]
    #[inline(never)]
    fn free_followed(block: *mut u8, inner: impl FnOnce()) {
        // Once the block is free, another thread may be given its address.
        blocks::detach(block.addr()).into_iter().for_each(report_free);
        inner();
    }
    if may_be_followed(block) { free_followed(block, inner) } else { inner() }
}

/// Calls `inner` to resize `block`, which counts as a free and an allocation of the whole new size.
#[inline(always)]
pub fn reallocate(
    block: *mut u8,
    size: usize,
    inner: impl FnOnce(bool) -> (*mut u8, bool),
) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn reallocate_followed(
        block: *mut u8,
        size: usize,
        inner: impl FnOnce(bool) -> (*mut u8, bool),
    ) -> *mut u8 {
        let old = blocks::detach(block.addr());
        allocate(size, |is_due| {
            let (new, may_sample) = inner(is_due);
            match old {
                // C's `realloc` frees the block for a size of 0, and otherwise keeps it if it fails.
                Some(old) if new.is_null() && size > 0 => old.follow(block.addr()),
                old => old.into_iter().for_each(report_free),
            }
            (new, may_sample)
        })
    }
    match may_be_followed(block) {
        true => reallocate_followed(block, size, inner),
        false => allocate(size, inner),
    }
}

/// A block that is freed between recordings stays in the table, until its address is next sampled or freed
/// during one. That recording has never heard of the block, and ignores its free.
#[inline(always)]
fn may_be_followed(block: *mut u8) -> bool {
    switch::get() != 0 && blocks::may_be_followed(block.addr())
}

/// Counts an allocation, and says whether [`sample`] must see it.
#[inline(always)]
fn is_due(size: usize) -> bool {
    let switch = switch::get();
    switch != 0 && {
        let countdown = countdown();
        let counted = countdown.counted.get().wrapping_add(size as u64);
        countdown.counted.set(counted);
        (counted > countdown.sample_after.get()) | (switch != countdown.switch.get())
    }
}

/// Starts the next countdown, and reports the block if it ended the last. An `address` of 0 is no block.
#[cold]
#[inline(never)]
fn sample(address: usize, size: usize) {
    let (countdown, size) = (countdown(), size as u64);
    let was_reported = countdown.unless_busy(|| {
        let (switch, mut is_sampled) = (switch::get(), true);
        if countdown.switch.replace(switch) != switch {
            countdown.interval.set(reports::interval());
            is_sampled = countdown.draw() < size;
        }
        countdown.restart();
        if let Some(interval) = countdown.interval.get().filter(|_| is_sampled && address != 0) {
            reports::allocation(address, size, interval, countdown.uniform());
        }
    });
    if !was_reported {
        countdown.restart();
    }
}

#[inline(never)]
fn report_free(block: Detached) {
    let mut block = Some(block);
    countdown().unless_busy(|| block.take().into_iter().for_each(reports::free));
    block.into_iter().for_each(reports::free_later);
}

/// Closing a file or sleeping would act on a pending `pthread_cancel`, which `malloc` must not.
#[inline(always)]
fn without_cancellation<T>(action: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, earlier: *mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut earlier = 0;
    // SAFETY: the pointer is to a live local.
    unsafe { pthread_setcancelstate(DISABLE, &mut earlier) };
    let result = action();
    // SAFETY: likewise.
    unsafe { pthread_setcancelstate(earlier, &mut 0) };
    result
}

impl Countdown {
    /// Runs `action` if the thread may write now, and says whether it did.
    #[inline(always)]
    fn unless_busy(&self, action: impl FnOnce()) -> bool {
        if self.is_busy.replace(true) {
            return false;
        }
        let has_run =
            keeping_errno(|| without_cancellation(|| reports::may_write().then(action).is_some()));
        self.is_busy.set(false);
        has_run
    }

    fn restart(&self) {
        self.counted.set(self.counted.get() % MAX_COUNTED);
        self.sample_after.set(self.counted.get().saturating_add(self.draw()));
    }

    /// How many bytes lie before the next sampled one.
    fn draw(&self) -> u64 {
        self.interval
            .get()
            .map_or(u64::MAX, |interval| (-self.uniform().ln() * interval as f64) as u64)
    }

    /// A random number in (0, 1], by SplitMix64.
    fn uniform(&self) -> f64 {
        let (state, generation) = match self.random.get() {
            (state, generation) if generation == fork::generation() => (state, generation),
            _ => (crate::new_id(), fork::generation()),
        };
        let state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.random.set((state, generation));
        let mixed = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed >> 11) + 1) as f64 / (1u64 << 53) as f64
    }
}
