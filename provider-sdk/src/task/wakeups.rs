//! Records when a task is woken, and after a long wait the waker's stack and the await sites.

use super::await_sites::{self, AwaitSites};
use super::budget;
use super::poll::task_argument;
use super::waker::{self, Observer, WakerSource};
use crate::registry::WAKE_INDEX;
use crate::stacks::StackKind;
use crate::states::{Category, switch};
use crate::{clock, write};
use fxtrace_format::conventions::wakeups::{WAITED, WAKER_STACKS};
use fxtrace_format::record::{Arguments, Event, EventKind, StringRef};
use fxtrace_ipc::clock::boottime_ns;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, RawWakerVTable, Waker};

/// Values of [`TaskObserver::waiting_since`] that are no times.
const WOKEN: u64 = 0;
const POLLING: u64 = 1;

static WAKER_KIND: StackKind = StackKind::new(WAKER_STACKS);

struct TaskObserver {
    task: u64,
    category: Category,
    takes_stacks: bool,
    /// When the last poll ended, if `takes_stacks`. It publishes nothing, so it needs no ordering.
    waiting_since: AtomicU64,
}

/// Nested tasks are woken together. They share one time, and so one stack.
#[derive(Default)]
struct Wake {
    ticks: u64,
    has_stack: bool,
}

impl TaskObserver {
    #[inline(always)]
    fn write(&self, name: StringRef, ticks: u64) -> Option<()> {
        let backends = self.category.current_backends()?;
        let instant = write::event(EventKind::Instant, self.category, name, Arguments::NONE, 0);
        let (instant, id) = (Event { timestamp: ticks, ..instant }, [task_argument(self.task)]);
        if write::try_plain(backends, instant.with_arguments(id)).is_none() {
            write::with_arguments(backends, &instant, &[task_argument(self.task)]);
        }
        Some(())
    }

    #[inline(never)]
    fn take_stack(&self, wake: &mut Wake) {
        let since = self.waiting_since.swap(WOKEN, Relaxed);
        if since > POLLING && !wake.has_stack {
            let now = boottime_ns();
            wake.has_stack = budget::take(since, now);
            if let Some(kind) = WAKER_KIND.wanted().filter(|_| wake.has_stack) {
                kind.at(wake.ticks).write_stack(now - since, 0);
            }
        }
    }
}

impl Observer for TaskObserver {
    type Wake = Wake;

    #[inline(always)]
    fn table() -> &'static RawWakerVTable {
        static TABLE: RawWakerVTable = waker::table::<TaskObserver>();
        &TABLE
    }

    #[inline(always)]
    fn cloned(&self) {
        if self.takes_stacks {
            await_sites::add();
        }
    }

    #[inline(always)]
    fn woken(&self, wake: &mut Wake) {
        if wake.ticks == 0 {
            wake.ticks = clock::now();
        }
        if self.write(StringRef::Index(WAKE_INDEX), wake.ticks).is_some() && self.takes_stacks {
            self.take_stack(wake);
        }
    }
}

/// One task's wakers and await sites, under one set of recordings.
pub(super) struct Wakeups {
    source: WakerSource<TaskObserver>,
    switch: u32,
    /// Only the outermost task of a poll has sites.
    sites: Option<Arc<AwaitSites>>,
    /// When the last poll ended, if it was the outermost and stacks are taken. Otherwise 0.
    polled_ns: u64,
}

impl Wakeups {
    pub fn new(task: u64, category: Category) -> Self {
        let (switch, takes_stacks) = (switch::get(), await_sites::KIND.wanted().is_some());
        let observer = TaskObserver { task, category, takes_stacks, waiting_since: WOKEN.into() };
        Self { source: WakerSource::new(observer), switch, sites: None, polled_ns: 0 }
    }

    /// Calls `poll` with a waker that stands for `real`.
    #[inline(always)]
    pub fn poll<T>(&mut self, real: &Waker, poll: impl FnOnce(&mut Context) -> T) -> T {
        // A new waker makes each pending future clone it again, which shows the await sites.
        if self.switch != switch::get() {
            self.renew();
        }
        let takes_stacks = self.source.observer().takes_stacks;
        let waker = if takes_stacks { self.waker_with_stacks(real) } else { self.waker_for(real) };
        let frame = std::ptr::from_ref(&waker).addr();
        let collecting = if takes_stacks { self.begin_collecting(frame) } else { None };
        let result = poll(&mut Context::from_waker(&waker));
        if takes_stacks {
            self.begin_waiting(collecting);
        }
        result
    }

    /// The sites of the wait that the last poll began.
    pub fn sites(&self) -> Option<Arc<AwaitSites>> {
        let takes_stacks = self.source.observer().takes_stacks;
        takes_stacks.then(|| await_sites::current().or_else(|| self.sites.clone()))?
    }

    /// Writes the await sites, if the wait that ends here was long.
    #[inline]
    pub fn end_wait(&mut self) {
        if let since @ 1.. = std::mem::take(&mut self.polled_ns) {
            self.write_sites(since);
        }
    }

    #[inline(always)]
    fn waker_for(&mut self, real: &Waker) -> Waker {
        loop {
            match self.source.waker_for(real) {
                Some(waker) => return waker,
                None => self.renew(),
            }
        }
    }

    #[inline(never)]
    fn waker_with_stacks(&mut self, real: &Waker) -> Waker {
        self.end_wait();
        await_sites::ignoring(|| self.waker_for(real))
    }

    #[cold]
    fn renew(&mut self) {
        let TaskObserver { task, category, .. } = *self.source.observer();
        *self = Self::new(task, category);
    }

    #[inline(never)]
    fn begin_collecting(&mut self, frame: usize) -> Option<await_sites::Collecting> {
        let was_woken = self.source.observer().waiting_since.swap(POLLING, Relaxed) == WOKEN;
        (!await_sites::is_collecting()).then_some(())?;
        let sites = self.sites.get_or_insert_with(|| Arc::new(AwaitSites::new()));
        // After a poll without a wake-up, the futures may keep the wakers that they have.
        if was_woken {
            sites.clear();
        }
        sites.collect(frame)
    }

    #[inline(never)]
    fn begin_waiting(&mut self, collecting: Option<await_sites::Collecting>) {
        let (now, since) = (boottime_ns(), &self.source.observer().waiting_since);
        let _ = since.compare_exchange(POLLING, now, Relaxed, Relaxed);
        self.polled_ns = if collecting.is_some() { now } else { 0 };
    }

    #[inline(never)]
    fn write_sites(&self, since_ns: u64) -> Option<()> {
        let (sites, now) = (self.sites.as_ref()?, boottime_ns());
        (budget::is_long(since_ns, now) && !sites.is_empty() && budget::take(since_ns, now))
            .then_some(())?;
        sites.write_after(now - since_ns, || {
            let ticks = clock::now();
            self.source.observer().write(WAITED.into(), ticks).map(|()| ticks)
        })
    }
}
