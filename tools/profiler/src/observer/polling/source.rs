//! The polling thread, and the source that hands on what it finds.
//!
//! Only the thread that has attached another can detach it, and the collector's rounds must not wait
//! for a stop, so polling has a thread of its own.

use super::family::Family;
use super::poller::Poller;
use super::process::Findings;
use super::sampler::Sampler;
use super::timeline::Timeline;
use crate::error::Error;
use crate::observer::look::{Looker, StackCopier};
use crate::observer::waits::{Pace, Waits};
use crate::options::{Options, Rate};
use crate::source::{Batch, Purpose, Round, Source, StackRoots};
use crate::threads::{run_ahead_of_others, spawn};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Each sample stops its thread for about 50 µs, so this rate slows a busy program by about 1%.
const MAX_HZ: u32 = 200;
/// The most that waits for the collector's next round.
const MAX_BYTES: usize = 64 << 20;
/// A pass can wait for a lock that a hung process holds, and the file must be completed all the same.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);
/// At the end, an interrupted thread gets this long to stop and have its call restored.
const LAST_STOPS_NS: u64 = 1_000_000_000;

/// Asks for a pass at once. Dropping the sender says that it has been made.
type Request = (Purpose, mpsc::Sender<()>);

pub struct Polling {
    found: Arc<Mutex<Batch>>,
    requests: mpsc::Sender<Request>,
}

impl Polling {
    pub fn start(options: &Options, stack_roots: &Arc<StackRoots>) -> Result<Self, Error> {
        let own_pid = std::process::id();
        if procfs::scheduler_totals(own_pid, own_pid).is_none_or(|totals| totals.turns == 0) {
            let cause =
                io::Error::other("this kernel has no /proc/PID/schedstat (CONFIG_SCHED_INFO)");
            return Err(Error::System { action: "poll threads in place of perf events", cause });
        }
        let mut findings = Findings { since_ns: trace_time_ns(), ..Findings::default() };
        let family = Family::new(&options.target, &mut findings)?;
        let (requests, requested) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let found = Arc::new(Mutex::new(empty_batch()));
        let (options, stack_roots, shared) = (options.clone(), stack_roots.clone(), found.clone());
        spawn("fxtrace-poll", move || match poller(&options, &stack_roots, family, findings) {
            Ok(poller) => {
                drop(report);
                run(poller, &requested, &shared);
            }
            Err(error) => _ = report.send(error),
        })?;
        started.recv().map_or(Ok(Self { found, requests }), Err)
    }

    fn await_pass(&self, purpose: Purpose) {
        let (done, finished) = mpsc::channel();
        let _ = self.requests.send((purpose, done));
        let _ = finished.recv_timeout(FLUSH_PATIENCE);
    }
}

impl Source for Polling {
    fn collect(&mut self, round: &Round, batch: &mut Batch) {
        if round.purpose == Purpose::Flush {
            self.await_pass(Purpose::Flush);
        }
        batch.append(&mut self.found.lock().unwrap());
    }

    fn stop(&mut self) {
        self.await_pass(Purpose::Last);
    }
}

fn empty_batch() -> Batch {
    let mut batch = Batch::default();
    batch.begin_round(MAX_BYTES, 0);
    batch
}

fn poller(
    options: &Options,
    stack_roots: &Arc<StackRoots>,
    family: Family,
    findings: Findings,
) -> Result<Poller, Error> {
    let wants_waits = options.sampling.is_some() && options.thread_states;

    let hz = match options.sampling.map(|sampling| sampling.rate) {
        Some(Rate::Hz(hz)) => hz.clamp(1, MAX_HZ),
        _ => MAX_HZ,
    };
    let period_ns = 1_000_000_000 / u64::from(hz);
    let sampler = options.sampling.map(|sampling| {
        Sampler::new(
            StackCopier::new(sampling.stack_copy_bytes as usize, stack_roots.clone()),
            period_ns,
        )
    });
    Ok(Poller {
        family,
        timeline: options.thread_states.then(Timeline::default),
        waits: wants_waits.then(|| Waits::new(options, None)),
        looker: options.sampling.map(|_| Looker::start(stack_roots)).transpose()?,
        sampler: sampler.transpose().map_err(Error::system("make a timer"))?,
        period_ns,
        pace: Pace::default(),
        findings,
        rested_ns: 0,
        random: fastrand::Rng::new(),
    })
}

fn run(mut poller: Poller, requested: &mpsc::Receiver<Request>, found: &Mutex<Batch>) {
    run_ahead_of_others();
    let (mut batch, mut due_ns) = (empty_batch(), 0u64);
    loop {
        poller.take_late_stops(due_ns, &mut batch);
        let rest = Duration::from_nanos(due_ns.saturating_sub(trace_time_ns()));
        let (purpose, _done) = match requested.recv_timeout(rest) {
            Ok((purpose, done)) => (purpose, Some(done)),
            Err(RecvTimeoutError::Timeout) => (Purpose::Routine, None),
            Err(RecvTimeoutError::Disconnected) => (Purpose::Last, None),
        };
        if purpose == Purpose::Last {
            poller.take_late_stops(trace_time_ns() + LAST_STOPS_NS, &mut batch);
        }
        due_ns = poller.pass(purpose, &mut batch);
        found.lock().unwrap().append(&mut batch);
        if purpose == Purpose::Last {
            return;
        }
    }
}
