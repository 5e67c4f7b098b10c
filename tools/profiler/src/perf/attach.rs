//! Opens the events that produce records: one for each CPU, times each thread that is attached to.
//!
//! That product soon passes any limit on descriptors. The limit applies to each descriptor table,
//! so attached events are held by threads with tables of their own, as many as it takes. The rest of
//! the process keeps all of its descriptors.

use super::cpu_wide::CpuWideEvents;
use super::rings::{Slot, Totals};
use super::sys;
use crate::error::Error;
use crate::options::Target;
use crate::source::{Body, Event};
use crate::threads::spawn;
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// Threads that appear during the attach need another pass. Nearly all inherit their events instead,
/// so a program that never stops making threads need not be chased for ever.
const MAX_ATTACH_PASSES: usize = 4;

/// The open events of one source. Dropping them stops them.
#[derive(Default)]
pub struct Events {
    /// Those that the calling thread's children inherit.
    for_children: Vec<File>,
    pub cpu_wide: CpuWideEvents,
    holders: Vec<Holder>,
}

impl Events {
    /// Stops the events, and returns how many records they lost.
    pub fn close(&mut self) -> u64 {
        // Collecting releases every holder before the first is waited for.
        let held: Vec<_> = self.holders.drain(..).map(|holder| holder.thread).collect();
        let own = self.for_children.drain(..).map(|event| Totals::of(&event).lost).sum::<u64>();
        let held = held.into_iter().filter_map(|thread| thread.join().ok()).sum::<u64>();
        own + held + self.cpu_wide.close()
    }
}

/// Opens a source's events while the collector already empties its rings.
pub struct Attacher {
    pub(super) slots: Arc<[Slot]>,
    pub(super) hand_over: mpsc::Sender<Events>,
}

impl Attacher {
    /// Returns what the tracker must know about the threads that were already running.
    pub fn attach(self, target: &Target) -> Result<Vec<Event>, Error> {
        let (mut events, mut found) = (Events::default(), Vec::new());
        let failed = Error::system("open a perf event");
        match target {
            Target::Children => {
                let opened = self.slots.iter().map(|slot| slot.open(0));
                events.for_children = opened.collect::<Result<_, _>>().map_err(failed)?;
            }
            Target::All => {
                events.cpu_wide =
                    CpuWideEvents::open(&self.slots, trace_time_ns()).map_err(failed)?;
            }
            Target::Pids(pids) => found = with_raised_limit(|| self.attach_to(pids, &mut events))?,
        }
        let _ = self.hand_over.send(events);
        Ok(found)
    }

    fn attach_to(&self, pids: &[u32], events: &mut Events) -> Result<Vec<Event>, Error> {
        let process_of =
            |pid: &u32| procfs::status_number(*pid, "Tgid").ok_or(Error::NoSuchProcess(*pid));
        let roots = pids.iter().map(process_of).collect::<Result<Vec<_>, _>>()?;
        let (mut found, mut tried, mut denied) = (Vec::new(), FxHashSet::default(), Vec::new());
        let event = |time_ns, (pid, tid), body| Event { time_ns, pid, tid, cpu: 0, body };
        for _ in 0..MAX_ATTACH_PASSES {
            let mut threads = threads_of_families(&roots);
            threads.retain(|thread| tried.insert(*thread));
            if threads.is_empty() {
                break;
            }
            let time_ns = trace_time_ns();
            let outcomes = self.hold(&threads, events)?;
            for (thread, outcomes) in threads.into_iter().zip(outcomes.chunks(self.slots.len())) {
                match outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
                    None => found.push(event(time_ns, thread, Body::Found)),
                    Some(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Some(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        denied.push(thread.0)
                    }
                    Some(error) => {
                        return Err(Error::system("attach")(io::Error::other(error.to_string())));
                    }
                }
            }
        }
        match roots.into_iter().find(|root| found.iter().all(|event| event.pid != *root)) {
            Some(root) if denied.contains(&root) => return Err(Error::ProcessDenied(root)),
            Some(root) => return Err(Error::NoSuchProcess(root)),
            None => {}
        }
        denied.sort_unstable();
        denied.dedup();
        found.extend(denied.into_iter().map(|pid| {
            let what = format!("the samples of {}", procfs::name(pid).unwrap_or_default());
            let missing = Missing::new(what, Error::ProcessDenied(pid).to_string());
            event(trace_time_ns(), (0, 0), Body::Missing(Box::new(missing)))
        }));
        Ok(found)
    }

    /// Opens an event for each thread on each CPU, and says in that order how it went.
    fn hold(
        &self,
        threads: &[(u32, u32)],
        events: &mut Events,
    ) -> Result<Vec<io::Result<()>>, Error> {
        let tids: Arc<[u32]> = threads.iter().map(|(_, tid)| *tid).collect();
        let mut outcomes = Vec::new();
        while outcomes.len() < tids.len() * self.slots.len() {
            let (holder, more) = Holder::start(tids.clone(), self.slots.clone(), outcomes.len())?;
            events.holders.push(holder);
            outcomes.extend(more);
        }
        Ok(outcomes)
    }
}

/// A thread that keeps events open until `_release` is dropped, and then returns what they lost.
struct Holder {
    _release: mpsc::Sender<()>,
    thread: JoinHandle<u64>,
}

impl Holder {
    /// Opens each slot on each thread, apart from the first `done` such pairs, until its table is full.
    /// It gets through at least one pair.
    fn start(
        tids: Arc<[u32]>,
        slots: Arc<[Slot]>,
        done: usize,
    ) -> Result<(Self, Vec<io::Result<()>>), Error> {
        let (_release, released) = mpsc::channel();
        let (report, reported) = mpsc::channel();
        let thread = spawn("fxtrace-events", move || {
            let rings: Vec<_> = slots.iter().map(|slot| slot.ring).collect();
            let mut lost = 0;
            let unshared = sys::with_private_descriptors(&rings, || {
                let (mut events, mut outcomes) = (Vec::new(), Vec::new());
                for pair in done..tids.len() * slots.len() {
                    match slots[pair % slots.len()].open(tids[pair / slots.len()] as i32) {
                        Err(error)
                            if error.raw_os_error() == Some(libc::EMFILE) && !events.is_empty() =>
                        {
                            break;
                        }
                        outcome => outcomes.push(outcome.map(|event| events.push(event))),
                    }
                }
                let _ = report.send(Ok(outcomes));
                let _ = released.recv();
                lost = events.into_iter().map(|event| Totals::of(&event).lost).sum();
            });
            if let Err(error) = unshared {
                let _ = report.send(Err(error));
            }
            lost
        })?;
        let outcomes = reported.recv().map_err(io::Error::other).flatten();
        Ok((
            Self { _release, thread },
            outcomes.map_err(Error::system("attach, which takes Linux 5.9"))?,
        ))
    }
}

/// Raises the soft limit on descriptors only while `work` runs, so that no child inherits it.
fn with_raised_limit<T>(work: impl FnOnce() -> T) -> T {
    let limit = getrlimit(Resource::Nofile);
    // If this fails, it only takes more holders.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let result = work();
    let _ = setrlimit(Resource::Nofile, limit);
    result
}

/// The threads of `roots` and of their descendants, other than this process.
fn threads_of_families(roots: &[u32]) -> Vec<(u32, u32)> {
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    for pid in procfs::processes().into_iter().filter(|pid| *pid != std::process::id()) {
        children.entry(procfs::parent(pid).unwrap_or(0)).or_default().push(pid);
    }
    let (mut pending, mut threads) = (roots.to_vec(), Vec::new());
    while let Some(pid) = pending.pop() {
        threads.extend(procfs::threads(pid).into_iter().map(|tid| (pid, tid)));
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
    threads
}
