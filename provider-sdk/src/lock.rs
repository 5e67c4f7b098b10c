//! A lock that a forked child can take, whichever of its parent's threads held it.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;

/// How often a thread yields for a contended lock before it sleeps.
const YIELDS: u32 = 64;
const NAP: Duration = Duration::from_micros(50);

/// Holds the fork generation of its holder, or 0. A holder from before a fork no longer exists.
#[derive(Default)]
pub(crate) struct Lock(AtomicU32);

/// Unlocks when dropped.
pub(crate) struct Held<'a> {
    lock: &'a Lock,
    /// Whether a thread of a parent process was using what the lock protects.
    was_abandoned: bool,
}

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    #[inline(always)]
    pub fn lock(&self) -> Held<'_> {
        loop {
            if let Some(held) = self.try_lock().or_else(|| self.lock_within(Duration::MAX)) {
                return held;
            }
        }
    }

    /// Gives up after sleeping for `limit`.
    #[cold]
    pub fn lock_within(&self, limit: Duration) -> Option<Held<'_>> {
        retry(limit, || self.try_lock())
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<Held<'_>> {
        let generation = crate::os::fork::generation();
        // Pairs with the store in `Held::drop`.
        let holder = self.0.swap(generation, Acquire);
        (holder != generation).then(|| Held { lock: self, was_abandoned: holder != 0 })
    }
}

/// Repeats `attempt` until it succeeds, yielding and then sleeping in between, for about `limit`.
pub(crate) fn retry<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    (0..=u32::MAX).take_while(|nth| NAP * *nth <= limit).find_map(|nth| {
        match nth {
            0 => {}
            1..YIELDS => std::thread::yield_now(),
            _ => std::thread::sleep(NAP),
        }
        attempt()
    })
}

impl Drop for Held<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the swap in `Lock::try_lock`.
        self.lock.0.store(0, Release);
    }
}

/// A value behind a [`Lock`]. A child that finds it half changed starts again from the default.
#[derive(Default)]
pub(crate) struct Locked<T> {
    lock: Lock,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only under the lock.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T: Default> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self { lock: Lock::new(), value: UnsafeCell::new(value) }
    }

    /// `action` must not come back here.
    #[inline(always)]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let held = self.lock.lock();
        // SAFETY: we hold the lock. An abandoned value may be invalid, so it is neither read nor dropped.
        action(unsafe {
            if held.was_abandoned {
                self.value.get().write(T::default());
            }
            &mut *self.value.get()
        })
    }
}
