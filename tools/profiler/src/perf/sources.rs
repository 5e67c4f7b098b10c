//! The events that produce records: one for each CPU, times each thread that is attached to.
//!
//! That product soon passes any limit on descriptors. The limit applies to each descriptor table,
//! so attached events are held by threads with tables of their own, as many as it takes. The rest of
//! the process keeps all of its descriptors.

use super::Setup;
use crate::{Error, Target, procfs, sys};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// Threads that appear while we attach need another pass. Nearly all inherit their events instead,
/// so a program that never stops making threads need not be chased for ever.
const MAX_ATTACH_PASSES: usize = 4;

/// A thread, and a CPU with its ring.
type Place = (u32, (u16, RawFd));

#[derive(Default)]
pub struct Sources {
    events: Vec<File>,
    /// Whether those run just while the profiled threads do, and none twice.
    measure_cpu_time: bool,
    holders: Vec<Holder>,
}

/// What the kernel has counted from start to end.
#[derive(Clone, Copy)]
pub struct Totals {
    /// The records that it lost.
    pub lost: u64,
    /// How long the profiled threads ran, or 0 if it cannot tell.
    pub running_ns: u64,
}

#[derive(Default)]
pub struct Attached {
    /// The pid and tid of each thread that was already running.
    pub threads: Vec<(u32, u32)>,
    /// How many more may not be profiled.
    pub denied: u64,
}

impl Sources {
    pub fn open(&mut self, target: &Target, setup: &Arc<Setup>) -> Result<Attached, Error> {
        let tid = match target {
            Target::Children => 0,
            Target::All => -1,
            Target::Pids(pids) => return with_raised_limit(|| self.attach(pids, setup)),
        };
        let events = setup.rings.iter().map(|ring| setup.open_source(tid, *ring));
        self.events =
            events.collect::<Result<_, _>>().map_err(Error::system("open a perf event"))?;
        self.measure_cpu_time = *target == Target::Children;
        Ok(Attached::default())
    }

    /// Stops every source.
    pub fn close(&mut self) -> Totals {
        let held = self.holders.drain(..).map(|Holder { release, thread }| {
            drop(release);
            thread
        });
        let held: Vec<_> = held.collect();
        let own: Vec<_> = self.events.drain(..).map(read_totals).collect();
        let lost_by_held = held.into_iter().filter_map(|thread| thread.join().ok());
        Totals {
            lost: own.iter().map(|totals| totals.lost).chain(lost_by_held).sum(),
            running_ns: own.iter().filter(|_| self.measure_cpu_time).map(|it| it.running_ns).sum(),
        }
    }

    fn attach(&mut self, pids: &[u32], setup: &Arc<Setup>) -> Result<Attached, Error> {
        let process_of =
            |pid: &u32| procfs::status_number(*pid, "Tgid").ok_or(Error::NoSuchProcess(*pid));
        let roots = pids.iter().map(process_of).collect::<Result<Vec<_>, _>>()?;
        let (mut attached, mut tried) = (Attached::default(), FxHashSet::default());
        let mut denied_pids = FxHashSet::default();
        for _ in 0..MAX_ATTACH_PASSES {
            let mut threads = threads_of_families(&roots);
            threads.retain(|thread| tried.insert(*thread));
            if threads.is_empty() {
                break;
            }
            let outcomes = self.hold(&threads, setup)?;
            for (thread, outcomes) in threads.into_iter().zip(outcomes.chunks(setup.rings.len())) {
                match outcomes.iter().find_map(|outcome| outcome.as_ref().err()) {
                    None => attached.threads.push(thread),
                    Some(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Some(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        denied_pids.insert(thread.0);
                        attached.denied += 1;
                    }
                    Some(error) => {
                        return Err(Error::system("attach")(io::Error::other(error.to_string())));
                    }
                }
            }
        }
        match roots.into_iter().find(|root| attached.threads.iter().all(|(pid, _)| pid != root)) {
            Some(root) if denied_pids.contains(&root) => Err(Error::ProcessDenied(root)),
            Some(root) => Err(Error::NoSuchProcess(root)),
            None => Ok(attached),
        }
    }

    /// Opens an event for each thread on each CPU, and says in that order how it went.
    fn hold(
        &mut self,
        threads: &[(u32, u32)],
        setup: &Arc<Setup>,
    ) -> Result<Vec<io::Result<()>>, Error> {
        let on_each_cpu = |&(_, tid)| setup.rings.iter().map(move |ring| (tid, *ring));
        let places: Arc<[Place]> = threads.iter().flat_map(on_each_cpu).collect();
        let mut outcomes = Vec::new();
        while outcomes.len() < places.len() {
            let (holder, more) = Holder::start(places.clone(), outcomes.len(), setup.clone())?;
            self.holders.push(holder);
            outcomes.extend(more);
        }
        Ok(outcomes)
    }
}

/// A thread that keeps events open until `release` is dropped.
struct Holder {
    release: mpsc::Sender<()>,
    thread: JoinHandle<u64>,
}

impl Holder {
    /// Opens `places` from `first` on, until its table is full. It gets through at least one.
    fn start(
        places: Arc<[Place]>,
        first: usize,
        setup: Arc<Setup>,
    ) -> Result<(Self, Vec<io::Result<()>>), Error> {
        let (release, released) = mpsc::channel();
        let (report, reported) = mpsc::channel();
        let thread = crate::spawn("fxtrace-events", move || {
            let rings: Vec<_> = setup.rings.iter().map(|(_, ring)| *ring).collect();
            let mut lost = 0;
            let unshared = sys::with_private_descriptors(&rings, || {
                let (mut events, mut outcomes) = (Vec::new(), Vec::new());
                for (tid, ring) in &places[first..] {
                    match setup.open_source(*tid as i32, *ring) {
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
                lost = events.into_iter().map(|event| read_totals(event).lost).sum();
            });
            if let Err(error) = unshared {
                let _ = report.send(Err(error));
            }
            lost
        })?;
        let outcomes = reported.recv().map_err(io::Error::other).flatten();
        Ok((
            Self { release, thread },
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

/// An event's count is followed by its time, and by its lost records where the kernel keeps that total.
fn read_totals(mut event: File) -> Totals {
    let mut values = [[0; 8]; 3];
    let _ = event.read(values.as_flattened_mut());
    let [_count, running_ns, lost] = values.map(u64::from_ne_bytes);
    Totals { lost, running_ns }
}
