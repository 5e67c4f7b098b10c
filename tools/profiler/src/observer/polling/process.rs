//! Polls one process: which of its threads ran, came and went, and whether it runs a new program.
//!
//! The process's CPU clock tells in one call whether any thread ran. Threads are read, the most recently
//! active first, only until their gains explain the clock's. So idle threads cost next to nothing.

use super::caution::Caution;
use super::os;
use super::timeline::Activity;
use crate::source::{Body, Event};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs::{self, SchedulerTotals, ThreadStat};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;

/// Reading a process's maps takes at most one part in this many of the time.
const MAPS_REST_FACTOR: u64 = 50;
/// A library can be replaced by one of its size, so maps are checked for one part in this many of the
/// process's CPU time.
const MAPS_CHECK_FACTOR: u64 = 500;
/// About what the kernel takes to list maps.
const MAPS_NS_PER_BYTE: u64 = 5;

/// What one pass finds.
#[derive(Default)]
pub struct Findings {
    /// When the previous pass was made. Whatever began since then is dated to that moment.
    pub since_ns: u64,
    pub events: Vec<Event>,
    pub activities: Vec<Activity>,
    /// The pids and tids of the threads that have exited.
    pub exited: Vec<(u32, u32)>,
    /// The threads that are blocked and have not been looked at, each with its totals.
    pub blocked: Vec<((u32, u32), SchedulerTotals)>,
    /// The children of the threads that ran, each with that thread's pid and tid.
    pub children: Vec<(u32, (u32, u32))>,
}

#[derive(Default)]
pub struct Thread {
    pub tid: u32,
    pub stat: ThreadStat,
    pub totals: SchedulerTotals,
    /// Whether it has gained CPU time or a CPU since the previous pass.
    pub has_run: bool,
    /// Whether it had gone to sleep since the pass before, when it was last read.
    pub has_slept: bool,
    /// Whether a debugger had it attached.
    pub is_traced: bool,
    /// The CPU time that no sample stands for yet.
    pub unsampled_ns: u64,
    /// How often it has gone to sleep, which each of our stops adds to.
    pub sleeps: u64,
    pub caution: Caution,
    is_runnable: bool,
    has_exited: bool,
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    /// The most recently active first.
    pub threads: Vec<Thread>,
    /// How many threads, from the first, the latest pass has read.
    pub polled: usize,
    /// The CPU time since it last forked or began a program.
    pub age_ns: u64,
    /// Its threads' part of the process's CPU clock, and a lower bound of its ended threads' part.
    threads_ns: u64,
    ended_ns: u64,
    /// Changes with each `exec`.
    program: Option<(u64, u64)>,
    /// The size of its code when its maps were last read, and now.
    code_kib: [u64; 2],
    next_maps_ns: u64,
    /// The age at which its maps are read in any case, and a hash of the code that they last listed.
    maps_check_age_ns: u64,
    code_hash: u64,
}

impl Process {
    /// A process that was there before the profiler.
    pub fn found(pid: u32, findings: &mut Findings) -> Self {
        let mut process = Self::new(pid);
        process.age_ns = os::process_cpu_ns(pid).unwrap_or(0);
        for tid in procfs::threads(pid) {
            let totals = procfs::scheduler_totals(pid, tid);
            let Some((totals, stat)) = totals.zip(procfs::thread_stat(pid, tid)) else { continue };
            let [sleeps] = procfs::thread_numbers(pid, tid, "status", ["voluntary_ctxt_switches"]);
            let (is_runnable, has_exited) = (stat.state == b'R', has_exited(&stat));
            if !has_exited {
                process.program = program(&stat).or(process.program);
                findings.push((pid, tid), stat.cpu, Body::Found);
            }
            if !(has_exited || is_runnable) {
                findings.push((pid, tid), stat.cpu, Body::FoundBlocked);
                findings.blocked.push(((pid, tid), totals));
            }
            process.threads_ns += totals.running_ns;
            let thread = Thread { tid, stat, totals, sleeps, ..Thread::default() };
            process.threads.push(Thread { is_runnable, has_exited, ..thread });
        }
        process.threads.sort_by_key(|thread| !thread.is_runnable);
        process
    }

    /// A process that is new since the previous pass. Without a `parent`, it is followed only from
    /// its `exec` on.
    pub fn born(pid: u32, parent: Option<(u32, u32)>, findings: &mut Findings) -> Option<Self> {
        let stat = procfs::thread_stat(pid, pid).filter(|stat| !has_exited(stat))?;
        let mut process = Self::new(pid);
        process.program = Some(program(&stat).unwrap_or_default());
        let body = match (is_forked(&stat), parent) {
            (true, Some((parent_pid, parent_tid))) => Body::Forked { parent_pid, parent_tid },
            (false, _) if stat.code_start != 0 => Body::Executed(stat.name.as_bytes().into()),
            _ => return None,
        };
        findings.push((pid, pid), stat.cpu, body);
        process.threads.push(Thread { tid: pid, stat, is_runnable: true, ..Thread::default() });
        Some(process)
    }

    fn new(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    /// Returns false once the process has ended.
    pub fn poll(&mut self, findings: &mut Findings) -> bool {
        // If the process is gone, every thread is read, and found to be gone too.
        let clock_ns = os::process_cpu_ns(self.pid).unwrap_or(u64::MAX);
        let is_explained = |process: &Self| clock_ns <= process.threads_ns + process.ended_ns;
        let (mut index, mut has_listed, program) = (0, false, self.program);
        while let Some(thread) = self.threads.get(index) {
            if !(thread.is_runnable || thread.has_run) && is_explained(self) {
                break;
            }
            self.poll_thread(index, findings);
            let (thread, count) = (&self.threads[index], self.threads.len());
            let is_miscounted = thread.has_run && thread.stat.threads != count;
            if !has_listed && (is_miscounted || index + 1 == count && !is_explained(self)) {
                has_listed = true;
                self.list_threads(index + 1, findings);
            }
            index += 1;
        }
        if index == self.threads.len() && clock_ns != u64::MAX {
            self.ended_ns = self.ended_ns.max(clock_ns.saturating_sub(self.threads_ns));
        }
        self.threads[..index].sort_by_key(|thread| !(thread.is_runnable || thread.has_run));
        // The first thread stays listed until the whole process has ended.
        let ended = self.threads.extract_if(..index, |it| it.has_exited && it.tid != self.pid);
        for thread in ended {
            self.threads_ns -= thread.totals.running_ns;
            self.ended_ns += thread.totals.running_ns;
            index -= 1;
        }
        if program != self.program {
            // The thread that called `exec` has brought its CPU time along to the first thread's id.
            self.ended_ns = 0;
        }
        self.polled = index;
        self.read_maps_if_changed(findings);
        self.threads.iter().any(|thread| !thread.has_exited)
    }

    /// Adds the new threads at `place`, to be read next.
    fn list_threads(&mut self, place: usize, findings: &mut Findings) {
        let known: FxHashSet<_> = self.threads.iter().map(|thread| thread.tid).collect();
        let parent = self.threads.iter().find(|thread| !thread.has_exited);
        let (parent_pid, parent_tid) = (self.pid, parent.map_or(self.pid, |thread| thread.tid));
        let new = procfs::threads(self.pid).into_iter().filter(|tid| !known.contains(tid));
        let new = new.map(|tid| {
            findings.push((self.pid, tid), 0, Body::Forked { parent_pid, parent_tid });
            Thread { tid, is_runnable: true, ..Thread::default() }
        });
        self.threads.splice(place..place, new);
    }

    fn poll_thread(&mut self, index: usize, findings: &mut Findings) {
        let thread = &mut self.threads[index];
        let ids @ (pid, tid) = (self.pid, thread.tid);
        let totals = procfs::scheduler_totals(pid, tid);
        thread.has_run = totals.is_some_and(|totals| totals != thread.totals);
        if totals.is_some() && !thread.has_run && !thread.is_runnable {
            return;
        }
        let Some((totals, mut stat)) = totals.zip(procfs::thread_stat(pid, tid)) else {
            return thread.exit(pid, findings);
        };
        let before = std::mem::replace(&mut thread.totals, totals);
        self.threads_ns = self.threads_ns - before.running_ns + totals.running_ns;
        if has_exited(&stat) {
            return thread.exit(pid, findings);
        }

        let running_ns = totals.running_ns.saturating_sub(before.running_ns);
        self.age_ns += running_ns;
        // In mid-`exec` the new name shows before the new program, and must not rename the old one.
        if program(&stat).is_none() && program(&thread.stat).is_some() {
            stat.name.clone_from(&thread.stat.name);
        }
        let program = program(&stat);
        if program.is_some() && std::mem::replace(&mut self.program, program) != program {
            findings.push((pid, pid), stat.cpu, Body::Executed(stat.name.as_bytes().into()));
            (self.age_ns, self.code_kib, self.next_maps_ns, thread.has_exited) =
                (0, [0; 2], 0, false);
        } else if stat.code_start != 0 && stat.name != thread.stat.name {
            findings.push(ids, stat.cpu, Body::Renamed(stat.name.as_bytes().into()));
        }
        let keys = ["voluntary_ctxt_switches", "TracerPid", "VmExe", "VmLib"];
        let [sleeps, tracer, program_kib, library_kib] =
            procfs::thread_numbers(pid, tid, "status", keys);
        self.code_kib[1] = program_kib + library_kib;
        let has_slept = std::mem::replace(&mut thread.sleeps, sleeps) < sleeps;
        thread.has_slept = has_slept;
        thread.caution.note_activity(has_slept, running_ns);
        // A thread that we ourselves have stopped is about to go on.
        let is_ours = tracer == rustix::thread::gettid().as_raw_pid() as u64;
        let is_runnable = stat.state == b'R' || stat.state == b't' && is_ours;
        let queued_ns = totals.queued_ns.saturating_sub(before.queued_ns);
        let cpu = stat.cpu;
        // A thread that blocked during the previous pass gained its last CPU time before its wait.
        if is_runnable || thread.is_runnable || totals.turns != before.turns {
            let activity = Activity { ids, cpu, running_ns, queued_ns, has_slept, is_runnable };
            findings.activities.push(activity);
        }
        findings.blocked.extend((!is_runnable).then_some((ids, totals)));
        findings.children.extend(procfs::thread_children(pid, tid).into_iter().map(|it| (it, ids)));
        (thread.stat, thread.is_runnable, thread.is_traced) =
            (stat, is_runnable, tracer != 0 && !is_ours);
        thread.unsampled_ns += running_ns;
    }

    fn read_maps_if_changed(&mut self, findings: &mut Findings) {
        let [read_kib, now_kib] = self.code_kib;
        let is_resized = read_kib != now_kib;
        let is_due = is_resized || self.age_ns > self.maps_check_age_ns;
        if !is_due || findings.since_ns < self.next_maps_ns {
            return;
        }
        let Some(thread) = self.threads.iter().find(|thread| !thread.has_exited) else { return };
        let began_ns = trace_time_ns();
        let text = std::fs::read(format!("/proc/{}/maps", thread.tid)).unwrap_or_default();
        self.maps_check_age_ns =
            self.age_ns + text.len() as u64 * MAPS_NS_PER_BYTE * MAPS_CHECK_FACTOR;
        let code_hash = hash_of_code(&text);
        let is_changed = std::mem::replace(&mut self.code_hash, code_hash) != code_hash;
        if !text.is_empty() && (is_resized || is_changed) {
            findings.push((self.pid, thread.tid), thread.stat.cpu, Body::Maps(text.into()));
        }
        self.code_kib[0] = now_kib;
        if is_resized {
            self.next_maps_ns = findings.since_ns + (trace_time_ns() - began_ns) * MAPS_REST_FACTOR;
        }
    }
}

impl Thread {
    fn exit(&mut self, pid: u32, findings: &mut Findings) {
        (self.is_runnable, self.has_run) = (false, false);
        if !std::mem::replace(&mut self.has_exited, true) {
            findings.exited.push((pid, self.tid));
        }
    }
}

impl Findings {
    fn push(&mut self, (pid, tid): (u32, u32), cpu: u16, body: Body) {
        self.events.push(Event { time_ns: self.since_ns, pid, tid, cpu, body });
    }
}

/// A hash of the executable mappings in the text of `/proc/PID/maps`.
fn hash_of_code(maps: &[u8]) -> u64 {
    let code = procfs::maps_entries(maps).filter(|entry| entry.is_executable);
    FxBuildHasher.hash_one(code.collect::<Vec<_>>())
}

fn has_exited(stat: &ThreadStat) -> bool {
    matches!(stat.state, b'Z' | b'X')
}

/// Whether a process still runs the program that it was forked from.
fn is_forked(main_thread: &ThreadStat) -> bool {
    main_thread.flags & libc::PF_FORKNOEXEC as u64 != 0
}

/// Tells one program of a process from the next. `None` if that cannot be seen just now.
fn program(stat: &ThreadStat) -> Option<(u64, u64)> {
    (stat.code_start > 1).then_some((stat.code_start, stat.stack_start))
}
