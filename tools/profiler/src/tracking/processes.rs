//! The processes and threads that records have told of.

use crate::output::Item;
use crate::procfs;
use crate::space::AddressSpace;
use crate::symbols::PerfMap;
use crate::sys::SECOND_NS;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// With `--all`, a thread is still sampled for a moment after its exit is reported.
const KEEP_EXITED_NS: u64 = 2 * SECOND_NS;

#[derive(Default)]
pub struct Thread {
    name: Vec<u8>,
    /// Whether a switch of it has been seen. If not, it may have been running since the start.
    pub has_history: bool,
    pub exited_ns: Option<u64>,
    /// When it was found missing, with no record of its exit.
    gone_ns: Option<u64>,
    /// For each CPU, the event whose samples count.
    sources: Vec<(u16, u64)>,
}

impl Thread {
    /// A thread that is born while we attach can have both inherited events and its own.
    pub fn is_own_source(&mut self, cpu: u16, source: u64) -> bool {
        let known = self.sources.iter().find(|(known_cpu, _)| *known_cpu == cpu);
        known.map(|(_, known)| *known == source).unwrap_or_else(|| {
            self.sources.push((cpu, source));
            true
        })
    }
}

/// One program in one process: `exec` makes a new one.
pub struct Process {
    pub image: u64,
    pub space: Arc<AddressSpace>,
    /// Whether `space` has what was mapped before we looked.
    pub maps_known: bool,
    /// Whether records that may have changed `space` were lost.
    pub may_be_stale: bool,
    /// When its maps were last asked for.
    pub asked_ns: Option<u64>,
    pub awaits_answer: bool,
    /// True from `exec` until it is seen in its new code. Meanwhile its user registers are stale.
    pub is_loading: bool,
    threads: FxHashMap<u32, Thread>,
}

#[derive(Default)]
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    last_image: u64,
    may_have_missed_exits: bool,
}

impl Processes {
    pub fn get(&mut self, pid: u32) -> Option<&mut Process> {
        self.by_pid.get_mut(&pid)
    }

    /// The process, which was there before we looked if it is new to us.
    pub fn process(&mut self, pid: u32, names: &mut Vec<Item>) -> &mut Process {
        if !self.by_pid.contains_key(&pid) {
            let started_ns = procfs::start_time_ns(pid).unwrap_or_else(crate::sys::now_ns);
            self.replace(pid, started_ns);
            names.extend(procfs::thread_name(pid, pid).map(|name| Item::ProcessName { pid, name }));
        }
        self.by_pid.get_mut(&pid).expect("it was just added")
    }

    pub fn thread(&mut self, pid: u32, tid: u32, names: &mut Vec<Item>) -> &mut Thread {
        self.process(pid, names).threads.entry(tid).or_insert_with(|| {
            let name = procfs::thread_name(pid, tid).unwrap_or_default();
            names.push(Item::ThreadName { pid, tid, name: name.clone() });
            Thread { name, ..Thread::default() }
        })
    }

    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], names: &mut Vec<Item>) {
        self.process(pid, names).threads.entry(tid).or_default().name = name.to_vec();
        if pid == tid {
            names.push(Item::ProcessName { pid, name: name.to_vec() });
        }
        names.push(Item::ThreadName { pid, tid, name: name.to_vec() });
    }

    /// Starts a thread, and a process if `pid` is not the parent's. Nothing is left of whoever had
    /// these ids before.
    pub fn fork(
        &mut self,
        (pid, tid): (u32, u32),
        parent: (u32, u32),
        time_ns: u64,
        names: &mut Vec<Item>,
    ) {
        let name = self.thread(parent.0, parent.1, names).name.clone();
        if pid != parent.0 {
            let parent = self.process(parent.0, names);
            let (space, maps_known) =
                (parent.space.fork(PerfMap::new(pid, time_ns)), parent.maps_known);
            let child = self.replace(pid, time_ns);
            (child.space, child.maps_known) = (Arc::new(space), maps_known);
        }
        self.process(pid, names)
            .threads
            .insert(tid, Thread { has_history: true, ..Thread::default() });
        self.rename(pid, tid, &name, names);
    }

    /// Empties the address space. Every mapping from here on is reported.
    pub fn exec(&mut self, pid: u32, time_ns: u64) {
        let process = self.replace(pid, time_ns);
        (process.maps_known, process.is_loading) = (true, true);
        process.threads.insert(pid, Thread { has_history: true, ..Thread::default() });
    }

    /// Notes that mappings and exits may have gone unreported.
    pub fn missed_records(&mut self) {
        self.may_have_missed_exits = true;
        self.by_pid.values_mut().for_each(|process| process.may_be_stale = true);
    }

    /// Forgets what has exited.
    pub fn sweep(&mut self, now_ns: u64) {
        let after_loss = std::mem::take(&mut self.may_have_missed_exits);
        self.by_pid.retain(|pid, process| {
            process.threads.retain(|tid, thread| {
                if after_loss
                    && thread.exited_ns.is_none()
                    && procfs::thread_name(*pid, *tid).is_none()
                {
                    // Its last records may still be in the queue.
                    thread.gone_ns.get_or_insert(crate::sys::now_ns());
                }
                thread
                    .exited_ns
                    .or(thread.gone_ns)
                    .is_none_or(|ended_ns| now_ns < ended_ns + KEEP_EXITED_NS)
            });
            !process.threads.is_empty()
        });
    }

    fn replace(&mut self, pid: u32, started_ns: u64) -> &mut Process {
        self.last_image += 1;
        let process = Process {
            image: self.last_image,
            space: Arc::new(AddressSpace::new(PerfMap::new(pid, started_ns))),
            maps_known: false,
            may_be_stale: false,
            asked_ns: None,
            awaits_answer: false,
            is_loading: false,
            threads: FxHashMap::default(),
        };
        self.by_pid.entry(pid).insert_entry(process).into_mut()
    }
}
