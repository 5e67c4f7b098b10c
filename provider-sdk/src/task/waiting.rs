//! The watched futures that are waiting, so that a recording can show those that hung before it began.
//!
//! When the recordings change, each is woken once. A poll without a cause is allowed, and makes the future
//! show where it waits. The SDK's thread also lists the long waits, which needs no help from the executor.

use super::await_sites::AwaitSites;
use super::description::{Description, WATCH_SITE};
use super::poll::task_argument;
use crate::backend::BACKENDS;
use crate::link::listener::{self, Listener};
use crate::lock::Locked;
use crate::site::ThisThread;
use crate::{clock, os, write};
use fxtrace_format::conventions::COUNT_ARGUMENT;
use fxtrace_format::conventions::wakeups::{
    AGE_ARGUMENT, NAME_ARGUMENT, WAITING, WAITING_ARGUMENT, WAITING_TASKS,
};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, Value};
use fxtrace_ipc::THREAD_NAME;
use fxtrace_ipc::clock::coarse_ns;
use fxtrace_ipc::control::ToProvider;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

const SHARD_COUNT: usize = 32;
/// How many futures one list names.
const MAX_LISTED: usize = 32;
/// The shortest wait that is listed at a tick, and before a snapshot or a stop.
const LISTED_AT_TICK_NS: u64 = 400_000_000;
const LISTED_AT_FLUSH_NS: u64 = 10_000_000;

/// Each thread adds to its own shard, so that threads seldom meet.
#[repr(align(64))]
struct Shard(Locked<Slots>);

static SHARDS: [Shard; SHARD_COUNT] =
    [const { Shard(Locked::new(Slots { entries: Vec::new(), vacant: Vec::new() })) }; _];

thread_local! {
    static OWN_SHARD: Cell<Option<&'static Shard>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Slots {
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
}

/// A waker runs the executor's code, so none is cloned, woken or dropped under a shard's lock.
struct Entry {
    /// A forked child leaves its parent's futures alone.
    generation: u32,
    /// Absent from when the SDK has woken the future until its next poll.
    waker: Option<Waker>,
    state: State,
}

#[derive(Clone)]
struct State {
    description: Description,
    first_waited_ns: u64,
    polled_ns: u64,
    recorded: Recorded,
}

/// What the recordings know of a future.
#[derive(Clone, Default)]
pub(super) struct Recorded {
    /// Its task's id, or 0.
    pub task: u64,
    pub sites: Option<Arc<AwaitSites>>,
}

/// A future's place among the waiting ones, which it leaves when dropped.
pub(super) struct Registration {
    shard: &'static Shard,
    slot: usize,
    /// A forked child may have had to empty the shard.
    generation: u32,
    first_waited_ns: u64,
}

impl Registration {
    #[inline]
    pub fn new(description: &Description, waker: &Waker, recorded: Recorded) -> Self {
        let (shard, now) = (OWN_SHARD.get().unwrap_or_else(choose_shard), coarse_ns());
        let (waker, generation) = (Some(waker.clone()), os::fork::generation());
        let slot = shard.0.with(|slots| {
            let slot = slots.vacant.pop().unwrap_or_else(|| {
                slots.entries.push(None);
                slots.entries.len() - 1
            });
            let description = description.clone();
            let state = State { description, first_waited_ns: now, polled_ns: now, recorded };
            slots.entries[slot] = Some(Entry { generation, waker, state });
            slot
        });
        Self { shard, slot, generation, first_waited_ns: now }
    }

    pub fn age_ns(&self) -> u64 {
        coarse_ns().saturating_sub(self.first_waited_ns)
    }

    /// Notes that another poll has left the future waiting.
    pub fn update(&self, waker: &Waker, recorded: Recorded) {
        let now = coarse_ns();
        let is_current = self.with_entry(|entry| {
            entry.state.recorded = recorded;
            // A poll that the SDK caused does not end the wait.
            if entry.waker.is_some() {
                entry.state.polled_ns = now;
            }
            entry.waker.as_ref().is_some_and(|kept| kept.will_wake(waker))
        });
        if is_current == Some(false) {
            let mut waker = Some(waker.clone());
            self.with_entry(|entry| std::mem::swap(&mut entry.waker, &mut waker));
        }
    }

    #[inline(always)]
    fn with_slots<T>(&self, action: impl FnOnce(&mut Slots) -> Option<T>) -> Option<T> {
        (self.generation == os::fork::generation()).then(|| self.shard.0.with(action))?
    }

    #[inline(always)]
    fn with_entry<T>(&self, action: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.with_slots(|slots| slots.entries.get_mut(self.slot)?.as_mut().map(action))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.with_slots(|slots| {
            let slot = slots.entries.get_mut(self.slot)?;
            let waker = slot.as_mut()?.waker.take();
            *slot = None;
            slots.vacant.push(self.slot);
            waker
        });
    }
}

#[cold]
fn choose_shard() -> &'static Shard {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    start_listening();
    let shard = &SHARDS[NEXT.fetch_add(1, Relaxed) % SHARD_COUNT];
    OWN_SHARD.set(Some(shard));
    shard
}

/// Starts the SDK's thread, unless a seccomp filter may forbid that.
pub(crate) fn start_listening() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    let is_sandboxed = BACKENDS.iter().any(|backend| backend.is_sandboxed());
    if !cfg!(feature = "disabled") && !is_sandboxed && !HAS_STARTED.swap(true, Relaxed) {
        listener::add(|_| Box::new(WaitingListener { listed: 0 }));
    }
}

struct WaitingListener {
    /// How many futures the last list had.
    listed: usize,
}

fn for_each_entry(mut visit: impl FnMut(&mut Entry)) {
    let is_own = |entry: &&mut Entry| entry.generation == os::fork::generation();
    for shard in &SHARDS {
        shard
            .0
            .with(|slots| slots.entries.iter_mut().flatten().filter(is_own).for_each(&mut visit));
    }
}

impl WaitingListener {
    fn list(&mut self, shortest_ns: u64) -> Option<()> {
        WATCH_SITE.enabled(ThisThread)?;
        let (now, mut oldest, mut count) = (coarse_ns(), Vec::<State>::new(), 0);
        for_each_entry(|Entry { state, .. }| {
            if now.saturating_sub(state.polled_ns) >= shortest_ns {
                count += 1;
                let place = oldest.partition_point(|older| older.polled_ns <= state.polled_ns);
                if place < MAX_LISTED {
                    oldest.truncate(MAX_LISTED - 1);
                    oldest.insert(place, state.clone());
                }
            }
        });
        // An empty list withdraws the one before it.
        if std::mem::replace(&mut self.listed, count) + count > 0 {
            write_instant(
                WAITING_TASKS,
                &[Argument::new(COUNT_ARGUMENT, Value::U64(count as u64))],
            );
        }
        oldest.iter().for_each(|state| _ = state.write(now));
        Some(())
    }
}

impl State {
    fn write(&self, now_ns: u64) -> Option<()> {
        let on = self.description.site().enabled(ThisThread)?;
        let [age_ns, waiting_ns] =
            [self.first_waited_ns, self.polled_ns].map(|since| now_ns.saturating_sub(since));
        let values = self.description.values().into_iter().enumerate();
        let mut arguments: Vec<_> =
            values.map(|(at, value)| Argument { name: on.key(at).reference(), value }).collect();
        arguments.extend([
            task_argument(self.recorded.task),
            Argument::new(NAME_ARGUMENT, Value::String(on.literal_name().reference())),
            Argument::new(AGE_ARGUMENT, Value::U64(age_ns)),
            Argument::new(WAITING_ARGUMENT, Value::U64(waiting_ns)),
        ]);
        match &self.recorded.sites {
            Some(sites) => sites.write_after(waiting_ns, || write_instant(WAITING, &arguments)),
            None => write_instant(WAITING, &arguments).map(drop),
        }
    }
}

/// Gives the instant's time.
fn write_instant(name: &str, arguments: &[Argument]) -> Option<u64> {
    let category = WATCH_SITE.enabled(ThisThread)?.category();
    let instant = write::event(EventKind::Instant, category, name.into(), Arguments::NONE, 0);
    let instant = Event { timestamp: clock::now(), ..instant };
    write::with_arguments(category.current_backends()?, &instant, arguments);
    Some(instant.timestamp)
}

impl Listener for WaitingListener {
    fn recordings_changed(&mut self) {
        let mut wakers = Vec::new();
        if WATCH_SITE.enabled(ThisThread).is_some() {
            for_each_entry(|entry| wakers.extend(entry.waker.take()));
        }
        // The SDK's thread runs none of the program's code.
        if !wakers.is_empty() {
            os::thread::spawn(THREAD_NAME, || wakers.into_iter().for_each(Waker::wake));
        }
    }

    fn hear(&mut self, message: &ToProvider) {
        if matches!(message, ToProvider::Flush { .. }) {
            self.list(LISTED_AT_FLUSH_NS);
        }
    }

    fn tick(&mut self, _: bool) {
        self.list(LISTED_AT_TICK_NS);
    }
}
