//! The thread that asks the sources for events, round after round, and passes them on in batches.

use crate::queue::{Budget, Charge, Queue};
use crate::source::{Batch, Purpose, Round, Source, Waker};
use crate::unwound::Flush;
use crate::{rotation, threads};
use fxtrace_format::record::Thread;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs::Load;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::ops::{ControlFlow, Range};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, mpsc};

/// The longest time between rounds.
const QUIET_WAIT_NS: u64 = 60_000_000;
/// Samples and switches are in no hurry, and each batch costs every later thread a wake-up.
const GATHER_FOR_NS: u64 = 100_000_000;
/// A larger batch would have left the cache by the time that it is unwound.
const GATHER_BYTES: usize = 1 << 20;
/// Beside more runnable threads than this, one thread's share of the CPUs may not empty perf's rings.
const CROWD: usize = 16;
/// In a crowd, a preempted thread waits hundreds of times as long as it has run, so rounds must be short.
const CROWDED_WAIT_NS: u64 = 10_000_000;

/// How the profiler's owner reaches the collector.
pub struct Control {
    /// The flushes that no round has served yet. `None` tells the collector to quit.
    flushes: Mutex<Option<Vec<Flush>>>,
    waker: Waker,
}

impl Control {
    pub fn new(waker: Waker) -> Self {
        Self { flushes: Mutex::new(Some(Vec::new())), waker }
    }

    pub fn flush(&self, flush: Flush) {
        if let Some(flushes) = &mut *self.flushes.lock().unwrap() {
            flushes.push(flush);
        }
        self.waker.wake();
    }

    pub fn quit(&self) {
        self.flushes.lock().unwrap().take();
        self.waker.wake();
    }
}

/// The events of one or more rounds, on their way to the tracker.
pub struct Collected {
    pub batch: Batch,
    pub flushes: Vec<Flush>,
    /// When the last of those rounds began and ended.
    pub round_ns: Range<u64>,
    /// The thread that ran that round.
    pub thread: Thread,
    /// Takes the batch back, for its memory.
    pub recycle: mpsc::SyncSender<Batch>,
    pub _charge: Charge,
}

pub struct Collector {
    sources: Vec<Box<dyn Source>>,
    control: Arc<Control>,
    budget: Budget,
    next: Arc<Queue<Collected>>,
    batch: Batch,
    /// When the batch is due.
    gather_until_ns: u64,
    /// `None` if the collector stays on one thread however crowded the CPUs are.
    load: Option<Load>,
    is_crowded: bool,
    recycle: mpsc::SyncSender<Batch>,
    recycled: mpsc::Receiver<Batch>,
}

impl Collector {
    pub fn new(
        sources: Vec<Box<dyn Source>>,
        control: Arc<Control>,
        budget: Budget,
        next: Arc<Queue<Collected>>,
    ) -> Self {
        let (recycle, recycled) = mpsc::sync_channel(2);
        let (batch, gather_until_ns, load, is_crowded) = Default::default();
        Self {
            sources,
            control,
            budget,
            next,
            batch,
            gather_until_ns,
            load,
            is_crowded,
            recycle,
            recycled,
        }
    }

    /// Runs until the profiler quits. With `has_rings`, several threads take turns in a crowd.
    pub fn run(mut self, has_rings: bool) {
        // A panic must not leave the owner waiting for a flush.
        struct QuitOnExit(Arc<Control>);
        impl Drop for QuitOnExit {
            fn drop(&mut self) {
                self.0.quit();
            }
        }
        let _quit = QuitOnExit(self.control.clone());
        threads::run_ahead_of_others();
        if has_rings {
            self.load = Load::open();
            rotation::run(self, Self::take_turn);
        } else {
            let _ = self.take_turn();
        }
    }

    /// Runs rounds until the profiler quits, or one round if the CPUs are crowded.
    fn take_turn(&mut self) -> ControlFlow<()> {
        let this_thread = threads::this_thread();
        loop {
            self.wait();
            let flushes = self.control.flushes.lock().unwrap().as_mut().map(std::mem::take);
            let Some(flushes) = flushes else { return ControlFlow::Break(()) };
            let purpose = match flushes.iter().map(|flush| flush.is_last).max() {
                None => Purpose::Routine,
                Some(false) => Purpose::Flush,
                Some(true) => Purpose::Last,
            };
            if purpose == Purpose::Last {
                self.sources.iter_mut().for_each(|source| source.stop());
            }
            let round = Round { began_ns: trace_time_ns(), purpose };
            self.batch.begin_round(self.budget.cap, self.budget.used());
            self.sources.iter_mut().for_each(|source| source.collect(&round, &mut self.batch));
            if purpose == Purpose::Last {
                // Empty rounds go on, since the tracker may still await a process's maps.
                self.sources.clear();
            }
            // A crowd of other programs does not fill the rings.
            self.is_crowded = self.batch.is_round_large()
                && self.load.as_ref().and_then(Load::runnable_threads) > Some(CROWD);
            self.pass_on(flushes, round.began_ns, this_thread);
            if self.is_crowded {
                return ControlFlow::Continue(());
            }
        }
    }

    /// Hands the batch to the tracker, if it is due.
    fn pass_on(&mut self, flushes: Vec<Flush>, began_ns: u64, thread: Thread) {
        let is_due = self.batch.is_urgent
            || began_ns >= self.gather_until_ns
            || self.batch.bytes() >= GATHER_BYTES.min(self.budget.cap / 8);
        let has_room = self.budget.used() < self.budget.cap;
        if flushes.is_empty() && !(is_due && (has_room || !self.batch.events.is_empty())) {
            return;
        }
        // A flush may wait for maps, which are applied with the next batch.
        self.gather_until_ns = began_ns + if flushes.is_empty() { GATHER_FOR_NS } else { 0 };
        let batch =
            std::mem::replace(&mut self.batch, self.recycled.try_recv().unwrap_or_default());
        self.next.push(Collected {
            _charge: self.budget.charge(size_of::<Collected>() + batch.bytes()),
            batch,
            flushes,
            round_ns: began_ns..trace_time_ns(),
            thread,
            recycle: self.recycle.clone(),
        });
    }

    fn wait(&self) {
        let of_sources = self.sources.iter().flat_map(|source| source.descriptors());
        let descriptors = [self.control.waker.as_fd()].into_iter().chain(of_sources);
        let mut polled: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let now_ns = trace_time_ns();
        let wanted = self.sources.iter().map(|it| it.next_round_ns(now_ns).saturating_sub(now_ns));
        let longest_ns = if self.is_crowded { CROWDED_WAIT_NS } else { QUIET_WAIT_NS };
        let wait = Timespec { tv_sec: 0, tv_nsec: wanted.fold(longest_ns, u64::min) as _ };
        // An interrupted wait only makes a round early.
        let _ = poll(&mut polled, Some(&wait));
        if !polled[0].revents().is_empty() {
            self.control.waker.reset();
        }
    }
}
