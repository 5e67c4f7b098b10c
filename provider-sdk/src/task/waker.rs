//! A waker that tells an observer when it is cloned or woken, and is otherwise the executor's own.
//!
//! Some executors drop a task when its last waker goes, so a task must not keep its own waker alive.
//! The real waker is therefore held only while a clone of ours exists, and the task owns just the memory.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::task::{RawWaker, RawWakerVTable, Waker};

/// Set in [`Shared::holders`] while the [`WakerSource`] exists.
const SOURCE: usize = 1;
/// Added to [`Shared::holders`] for each waker.
const WAKER: usize = 2;

pub(super) trait Observer: Send + Sync + 'static {
    /// What the observers of one wake-up pass on, from the innermost task outwards.
    type Wake: Default;

    /// The one table of this observer's wakers, which must be a `static` made by [`table`].
    fn table() -> &'static RawWakerVTable;
    fn cloned(&self);
    /// Not called once the task has dropped its [`WakerSource`].
    fn woken(&self, wake: &mut Self::Wake);
}

struct Shared<O> {
    holders: AtomicUsize,
    /// Valid and unchanged while there is a waker. Otherwise only the source may touch it.
    real: UnsafeCell<MaybeUninit<Waker>>,
    observer: O,
}

/// A task's maker of wakers.
pub(super) struct WakerSource<O: Observer>(NonNull<Shared<O>>, PhantomData<O>);

// SAFETY: the observer and a `Waker` are `Send` and `Sync`, and `real` is written only through `&mut self`.
unsafe impl<O: Observer> Send for WakerSource<O> {}
// SAFETY: as above.
unsafe impl<O: Observer> Sync for WakerSource<O> {}

impl<O: Observer> WakerSource<O> {
    pub fn new(observer: O) -> Self {
        let (holders, real) = (AtomicUsize::new(SOURCE), UnsafeCell::new(MaybeUninit::uninit()));
        Self(NonNull::from(Box::leak(Box::new(Shared { holders, real, observer }))), PhantomData)
    }

    #[inline(always)]
    pub fn observer(&self) -> &O {
        // SAFETY: the source keeps the memory.
        unsafe { &self.0.as_ref().observer }
    }

    /// A waker that stands for `real`. Gives `None` while earlier ones stand for another waker.
    #[inline(always)]
    pub fn waker_for(&mut self, real: &Waker) -> Option<Waker> {
        // SAFETY: the source keeps the memory.
        let shared = unsafe { self.0.as_ref() };
        // Acquire pairs with the updates in `release` and `wake`, which read `real` first.
        let join = |holders| (holders != SOURCE).then_some(holders + WAKER);
        let has_joined = shared.holders.try_update(Acquire, Acquire, join).is_ok();
        // SAFETY: with no waker left, nobody else uses `real` or the count. Either way the count now
        // includes the new waker, so `real` is valid.
        unsafe {
            if !has_joined {
                shared.real.get().write(MaybeUninit::new(real.clone()));
                shared.holders.store(SOURCE + WAKER, Relaxed);
            }
            let waker = Waker::new(self.0.as_ptr().cast_const().cast(), O::table());
            (!has_joined || shared.real().will_wake(real)).then_some(waker)
        }
    }
}

impl<O: Observer> Drop for WakerSource<O> {
    fn drop(&mut self) {
        // SAFETY: the source keeps the memory until this update, and then the last holder frees it.
        // AcqRel pairs with the updates in `release` and `wake`.
        unsafe {
            if self.0.as_ref().holders.fetch_sub(SOURCE, AcqRel) == SOURCE {
                drop(Box::from_raw(self.0.as_ptr()));
            }
        }
    }
}

impl<O: Observer> Shared<O> {
    /// # Safety
    /// A waker of this `Shared` outlives the reference.
    #[inline(always)]
    unsafe fn real(&self) -> &Waker {
        // SAFETY: the caller promises it.
        unsafe { (*self.real.get()).assume_init_ref() }
    }

    /// Tells the observer, and those of the tasks around its task. Gives the executor's waker.
    ///
    /// # Safety
    /// As for [`Self::real`].
    #[inline(always)]
    unsafe fn notify(&self) -> &Waker {
        let (mut shared, mut wake) = (self, O::Wake::default());
        loop {
            if shared.holders.load(Relaxed) & SOURCE != 0 {
                shared.observer.woken(&mut wake);
            }
            // SAFETY: the caller has a waker of the first `Shared`, and each has one of the next.
            let real = unsafe { shared.real() };
            if !std::ptr::eq(real.vtable(), O::table()) {
                return real;
            }
            // SAFETY: only a `Shared<O>` goes with this table.
            shared = unsafe { &*real.data().cast() };
        }
    }
}

/// The functions behind a waker. Each gets the address of a `Shared<O>` whose count includes that waker.
pub(super) const fn table<O: Observer>() -> RawWakerVTable {
    RawWakerVTable::new(clone::<O>, wake::<O>, wake_by_ref::<O>, release::<O>)
}

unsafe fn clone<O: Observer>(data: *const ()) -> RawWaker {
    // SAFETY: see `table`.
    let shared = unsafe { &*data.cast::<Shared<O>>() };
    // As in `Arc`, a new holder needs no ordering, and a count that overflows would free live memory.
    if shared.holders.fetch_add(WAKER, Relaxed) > isize::MAX as usize {
        std::process::abort();
    }
    shared.observer.cloned();
    RawWaker::new(data, O::table())
}

unsafe fn wake_by_ref<O: Observer>(data: *const ()) {
    // SAFETY: see `table`.
    unsafe { (*data.cast::<Shared<O>>()).notify() }.wake_by_ref();
}

unsafe fn wake<O: Observer>(data: *const ()) {
    // SAFETY: see `table`. The copy of the real waker becomes its owner only if this was the last waker.
    // After that update the source may free or refill `shared`, which is not used again.
    unsafe {
        let shared = &*data.cast::<Shared<O>>();
        let (executor, copy) = (shared.notify(), shared.real.get().read());
        let is_direct = std::ptr::eq(executor, shared.real());
        // Release pairs with the updates in `waker_for` and in the source's `drop`.
        if is_direct
            && shared.holders.compare_exchange(SOURCE + WAKER, SOURCE, AcqRel, Relaxed).is_ok()
        {
            return copy.assume_init().wake();
        }
        // Dropped even if the executor's code panics.
        let _this = Waker::new(data, O::table());
        executor.wake_by_ref();
    }
}

unsafe fn release<O: Observer>(data: *const ()) {
    let shared = data.cast::<Shared<O>>();
    // SAFETY: as in `wake`. The last holder frees the memory.
    unsafe {
        let copy = (*shared).real.get().read();
        // Pairs with every other update that lowers the count, and with `waker_for`.
        let left = (*shared).holders.fetch_sub(WAKER, AcqRel) - WAKER;
        if left == 0 {
            drop(Box::from_raw(shared.cast_mut()));
        }
        if left <= SOURCE {
            drop(copy.assume_init());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;
    use std::task::Wake;

    /// Counts wake-ups, as an executor's task or as an observer.
    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    impl Observer for Arc<Count> {
        type Wake = ();

        fn table() -> &'static RawWakerVTable {
            static TABLE: RawWakerVTable = table::<Arc<Count>>();
            &TABLE
        }

        fn cloned(&self) {}

        fn woken(&self, (): &mut ()) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    fn state(count: &Arc<Count>) -> (usize, usize) {
        (count.0.load(Relaxed), Arc::strong_count(count))
    }

    #[test]
    fn the_real_waker_lives_exactly_as_long_as_a_clone() {
        let [task, seen] = <[Arc<Count>; 2]>::default();
        let mut source = WakerSource::new(seen.clone());
        let waker = source.waker_for(&task.clone().into()).unwrap();
        let kept = waker.clone();
        assert!(kept.will_wake(&waker));
        waker.wake();
        assert_eq!(state(&task), (1, 2));
        kept.wake();
        assert_eq!((state(&task), state(&seen)), ((2, 1), (2, 2)));

        let late = source.waker_for(&task.clone().into()).unwrap();
        drop(source);
        std::thread::spawn(|| late.wake()).join().unwrap();
        assert_eq!((state(&task), state(&seen)), ((3, 1), (2, 1)));
    }

    #[test]
    fn an_old_clone_keeps_waking_the_old_waker() {
        let [old, new, seen] = <[Arc<Count>; 3]>::default();
        let mut source = WakerSource::new(seen);
        let kept = source.waker_for(&old.clone().into()).unwrap();
        assert!(source.waker_for(&new.clone().into()).is_none());
        kept.wake();
        source.waker_for(&new.clone().into()).unwrap().wake();
        assert_eq!((state(&old), state(&new)), ((1, 1), (1, 1)));
    }

    #[test]
    fn nested_wakers_pass_each_wake_up_on_once_from_any_thread() {
        const ROUNDS: usize = 20_000;
        let [task, inner_seen, outer_seen] = <[Arc<Count>; 3]>::default();
        let real = Waker::from(task.clone());
        let [mut inner, mut outer] =
            [&inner_seen, &outer_seen].map(|it| WakerSource::new(it.clone()));
        let (send, wakers) = std::sync::mpsc::channel();
        let other = std::thread::spawn(move || wakers.iter().for_each(Waker::wake));
        for _ in 0..ROUNDS {
            let around = outer.waker_for(&real).unwrap();
            send.send(inner.waker_for(&around).unwrap()).unwrap();
            send.send(around).unwrap();
        }
        drop((send, real));
        other.join().unwrap();
        drop((inner, outer));
        let states = [&task, &inner_seen, &outer_seen].map(state);
        assert_eq!(states, [(2 * ROUNDS, 1), (ROUNDS, 1), (2 * ROUNDS, 1)]);
    }
}
