//! The reader, which empties the rings. It does nothing that could block.
//!
//! Each round takes the records from before the moment at which it began. Whatever caused one of them,
//! on any CPU, was written before that moment too, so a batch in time order needs nothing from a
//! later one.

use crate::perf::{Ring, Totals};
use crate::queue::{Budget, Charge, Queue, take_contents};
use crate::record::{Body, Record};
use crate::stack_roots::StackRoots;
use crate::{Error, Loss, procfs, relay, sys};
use fxtrace_format::record::Thread;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::collections::BTreeMap;
use std::mem::replace;
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};

/// The kernel wakes us when a ring is half full. Slower trickles are fetched this often.
const QUIET_WAIT_NS: u64 = 60_000_000;
/// While programs start or load code, whose files are best opened before they can go.
const BUSY_WAIT_NS: u64 = 20_000_000;
const BUSY_FOR_NS: u64 = sys::SECOND_NS;
/// For a while after an `exec`, since scripts often delete a program as soon as it has run.
const HURRIED_WAIT_NS: u64 = 2_000_000;
const HURRY_FOR_NS: u64 = 100_000_000;
/// Samples and switches are in no hurry, and each batch costs every later thread a wake-up.
const GATHER_FOR_NS: u64 = 100_000_000;
/// A larger batch would have left the cache by the time that it is unwound.
const GATHER_BYTES: usize = 1 << 20;
/// Beside more runnable threads than this, one thread's share may not be enough. See [`relay`].
const CROWD: usize = 16;
/// In a crowd, a thread that is preempted waits hundreds of times as long as it has run, so rounds must be short.
const CROWDED_WAIT_NS: u64 = 10_000_000;

/// A request to write everything so far. Dropping it tells the caller that this is done.
pub struct Flush {
    /// For the last flush.
    pub totals: Option<Totals>,
    pub _done: mpsc::Sender<()>,
}

/// What the profiler's owner has asked for. It travels down the pipeline with the next batch.
#[derive(Default)]
pub struct Requests {
    /// The pid and tid of threads that were running before the start.
    pub attached: Vec<(u32, u32)>,
    pub flushes: Vec<Flush>,
}

pub struct Control {
    /// `None` tells the reader to quit.
    requests: Mutex<Option<Requests>>,
    wakeup: OwnedFd,
}

impl Control {
    pub fn new() -> Result<Self, Error> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let wakeup = wakeup.map_err(Error::system("make an eventfd"))?;
        Ok(Self { requests: Mutex::new(Some(Requests::default())), wakeup })
    }

    pub fn announce(&self, threads: Vec<(u32, u32)>) {
        self.change(|requests| requests.attached = threads);
    }

    pub fn flush(&self, flush: Flush) {
        self.change(|requests| requests.flushes.push(flush));
    }

    pub fn quit(&self) {
        self.requests.lock().unwrap().take();
        self.change(|_| ());
    }

    fn change(&self, change: impl FnOnce(&mut Requests)) {
        self.requests.lock().unwrap().as_mut().map(change);
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }
}

/// Where a record is in its batch.
pub struct Entry {
    pub time_ns: u64,
    pub cpu: u16,
    pub words: Range<usize>,
}

/// The records of one or more rounds.
pub struct Batch {
    pub words: Vec<u64>,
    pub entries: Vec<Entry>,
    pub losses: BTreeMap<Loss, u64>,
    pub requests: Requests,
    /// When the last round began and ended. Every record from before it is in this batch or an earlier one.
    pub round_ns: Range<u64>,
    pub reader: Thread,
    /// Takes `words` back, because fresh memory costs more than the copy into it.
    pub recycle: mpsc::SyncSender<Vec<u64>>,
    pub _charge: Charge,
}

pub struct Reader {
    rings: Vec<Ring>,
    control: Arc<Control>,
    budget: Budget,
    next: Arc<Queue<Batch>>,
    pub stack_roots: Arc<StackRoots>,
    /// What no batch has carried yet.
    words: Vec<u64>,
    entries: Vec<Entry>,
    losses: BTreeMap<Loss, u64>,
    lost_in_rings: u64,
    hurry_until_ns: u64,
    busy_until_ns: u64,
    /// When the next batch is due.
    gather_until_ns: u64,
    load: Option<procfs::Load>,
    is_crowded: bool,
    recycle: mpsc::SyncSender<Vec<u64>>,
    recycled: mpsc::Receiver<Vec<u64>>,
}

impl Reader {
    pub fn new(
        rings: Vec<Ring>,
        control: Arc<Control>,
        budget: Budget,
        next: Arc<Queue<Batch>>,
    ) -> Self {
        let (recycle, recycled) = mpsc::sync_channel(2);
        Self {
            rings,
            control,
            budget,
            next,
            stack_roots: Arc::default(),
            words: Vec::new(),
            entries: Vec::new(),
            losses: BTreeMap::new(),
            lost_in_rings: 0,
            hurry_until_ns: sys::now_ns() + HURRY_FOR_NS,
            busy_until_ns: 0,
            gather_until_ns: 0,
            load: procfs::Load::open(),
            is_crowded: false,
            recycle,
            recycled,
        }
    }

    pub fn run(self) {
        sys::run_ahead_of_others();
        relay::run(self, Self::take_turn);
    }

    /// Reads until the profiler quits, or for one round if the CPUs are crowded.
    fn take_turn(&mut self) -> ControlFlow<()> {
        let this_thread = sys::this_thread();
        loop {
            self.wait();
            let requests = self.control.requests.lock().unwrap().as_mut().map(std::mem::take);
            let Some(requests) = requests else { return ControlFlow::Break(()) };
            let began_ns = sys::now_ns();
            self.drain(began_ns);
            self.pass_on(requests, began_ns, this_thread);
            let runnable = self.load.as_ref().and_then(procfs::Load::runnable_threads);
            self.is_crowded = runnable > Some(CROWD);
            if self.is_crowded {
                return ControlFlow::Continue(());
            }
        }
    }

    /// Makes a batch of what has been read, if one is due.
    fn pass_on(&mut self, requests: Requests, began_ns: u64, reader: Thread) {
        if let Some(totals) = requests.flushes.iter().find_map(|flush| flush.totals) {
            self.count_unreported(totals.lost);
        }
        let is_asked = !(requests.flushes.is_empty() && requests.attached.is_empty());
        let is_due = began_ns >= self.gather_until_ns
            || size_of_val(&*self.words) >= GATHER_BYTES.min(self.budget.cap / 8);
        let has_room = self.budget.used() < self.budget.cap;
        if is_asked || (is_due && (has_room || !self.entries.is_empty())) {
            // A request may wait for maps, which are applied with the next batch.
            self.gather_until_ns = began_ns + if is_asked { 0 } else { GATHER_FOR_NS };
            let words = replace(&mut self.words, self.recycled.try_recv().unwrap_or_default());
            self.words.clear();
            let entries = take_contents(&mut self.entries);
            let bytes = size_of::<Batch>() + size_of_val(&*words) + size_of_val(&*entries);
            self.next.push(Batch {
                words,
                entries,
                losses: std::mem::take(&mut self.losses),
                requests,
                round_ns: began_ns..sys::now_ns(),
                reader,
                recycle: self.recycle.clone(),
                _charge: self.budget.charge(bytes),
            });
        }
    }

    /// The kernel's `total` also has the losses that no record has reported.
    fn count_unreported(&mut self, total: u64) {
        if total > self.lost_in_rings {
            let was_full = self.rings.iter().any(Ring::may_hide_loss);
            let loss = if was_full { Loss::RingFull } else { Loss::NeverTaken };
            *self.losses.entry(loss).or_default() += total - self.lost_in_rings;
        }
    }

    fn wait(&self) {
        let rings = self.rings.iter().map(|ring| ring.owner.as_fd());
        let descriptors = [self.control.wakeup.as_fd()].into_iter().chain(rings);
        let mut polled: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let wait_ns = match sys::now_ns() {
            now_ns if now_ns < self.hurry_until_ns => HURRIED_WAIT_NS,
            _ if self.is_crowded => CROWDED_WAIT_NS,
            now_ns if now_ns < self.busy_until_ns => BUSY_WAIT_NS,
            _ => QUIET_WAIT_NS,
        };
        // An interrupted wait only makes a round early.
        let _ = poll(&mut polled, Some(&Timespec { tv_sec: 0, tv_nsec: wait_ns as _ }));
        if !polled[0].revents().is_empty() {
            let _ = rustix::io::read(&self.control.wakeup, &mut [0; 8]);
        }
    }

    fn drain(&mut self, before_ns: u64) {
        let (cap, queued) = (self.budget.cap, self.budget.used());
        for ring in &mut self.rings {
            let cpu = ring.cpu;
            ring.drain(|words| {
                let Some(mut record) = Record::parse(words) else {
                    return ControlFlow::Continue(());
                };
                let time_ns = record.time_ns;
                if time_ns >= before_ns {
                    return ControlFlow::Break(());
                }
                match &mut record.body {
                    Body::Sample(sample) => self.stack_roots.trim(record.pid, record.tid, sample),
                    Body::Lost(count) => self.lost_in_rings += *count,
                    Body::Named { by_exec: true, .. } => {
                        self.hurry_until_ns = before_ns + HURRY_FOR_NS
                    }
                    Body::Mapped(_) | Body::Forked { .. } | Body::Exited => {
                        (self.gather_until_ns, self.busy_until_ns) = (0, before_ns + BUSY_FOR_NS);
                    }
                    _ => {}
                }
                let used = queued + size_of_val(&*self.words);
                let (loss, count) = match record.body {
                    Body::Lost(count) if used >= cap => (Loss::RingFull, count),
                    // The rest is small, and later samples depend on it, so samples leave it room.
                    Body::Sample(_) if used >= cap - cap / 8 => (Loss::QueueFull, 1),
                    _ if used >= cap => (Loss::QueueFullForStates, 1),
                    _ => {
                        let start = self.words.len();
                        record.append_compacted(words, &mut self.words);
                        self.entries.push(Entry { time_ns, cpu, words: start..self.words.len() });
                        return ControlFlow::Continue(());
                    }
                };
                *self.losses.entry(loss).or_default() += count;
                ControlFlow::Continue(())
            });
        }
    }
}
