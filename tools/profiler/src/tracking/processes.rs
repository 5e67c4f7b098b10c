//! The processes and threads that events have told of, and the code that each process has mapped.

use super::maps::Request;
use super::system::System;
use crate::unwound::{Item, Items};
use fxtrace_format::conventions::LifetimeChange;
use fxtrace_format::stacks::Kind;
use fxtrace_symbols::{AddressSpace, Binaries, MappedCode};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// With `--all`, a thread is still sampled for a moment after its exit is reported.
const KEEP_EXITED_NS: u64 = 2_000_000_000;
/// A process's maps are read at most this often.
const ASK_EVERY_NS: u64 = 1_000_000_000;
/// A child that calls `exec` this soon, with no sample taken, is not shown as a process of its own.
const PROMPT_EXEC_NS: u64 = 100_000_000;

#[derive(Default)]
pub struct Thread {
    name: Vec<u8>,
    /// Whether its state has ever been known. If not, it may have been running since the start.
    pub has_history: bool,
    /// Whether a source will report its exit. The threads of a provider's stacks may have none.
    pub is_followed: bool,
    pub has_exited: bool,
    /// When it exited, or was found to be gone.
    ended_ns: Option<u64>,
    /// For each CPU and kind, the perf event whose samples count.
    perf_events: Vec<((u16, Kind), u64)>,
}

impl Thread {
    fn newborn() -> Self {
        Self { has_history: true, is_followed: true, ..Self::default() }
    }

    /// A thread that is born during an attach can have both inherited events and its own.
    pub fn counts_samples_of(&mut self, perf_event: u64, cpu: u16, kind: Kind) -> bool {
        let known = self.perf_events.iter().find(|(place, _)| *place == (cpu, kind));
        known.map(|(_, known)| *known == perf_event).unwrap_or_else(|| {
            self.perf_events.push(((cpu, kind), perf_event));
            true
        })
    }
}

/// One program in one process: `exec` makes a new [`Process`].
pub struct Process {
    /// Tells this program from the others that have had its pid.
    pub image: u64,
    pub started_ns: u64,
    pub space: Arc<AddressSpace>,
    /// The space of the pid's previous program, for a provider's stacks that come late.
    pub earlier_space: Option<Arc<AddressSpace>>,
    /// Whether `space` has what was mapped before the profiler looked.
    pub maps_known: bool,
    /// Whether events that may have changed `space` were lost.
    pub may_be_stale: bool,
    /// When its maps were last asked for.
    pub asked_ns: Option<u64>,
    pub awaits_answer: bool,
    /// True from `exec` until it is seen in its new code. Meanwhile its user registers are stale.
    pub is_loading: bool,
    /// True from `exec` until the first mapping.
    is_unmapped: bool,
    /// Whether it was forked, and has had no sample since.
    pub is_fresh_fork: bool,
    threads: FxHashMap<u32, Thread>,
    /// How many of the threads have not ended.
    live_threads: usize,
}

pub struct Processes {
    pub system: Box<dyn System>,
    /// When code was last mapped.
    pub mapped_ns: u64,
    by_pid: FxHashMap<u32, Process>,
    binaries: Binaries,
    last_image: u64,
    may_have_missed_exits: bool,
}

impl Processes {
    pub fn new(system: Box<dyn System>, binaries: Binaries) -> Self {
        let (mapped_ns, by_pid, last_image, may_have_missed_exits) = Default::default();
        Self { system, mapped_ns, by_pid, binaries, last_image, may_have_missed_exits }
    }

    pub fn get(&mut self, pid: u32) -> Option<&mut Process> {
        self.by_pid.get_mut(&pid)
    }

    /// The process. If it is new to the tracker, it was there before the profiler looked.
    #[inline]
    pub fn process(&mut self, pid: u32, out: &mut Items) -> &mut Process {
        self.add_if_unknown(pid, out);
        self.by_pid.get_mut(&pid).expect("it was just added")
    }

    #[inline]
    pub fn thread(&mut self, pid: u32, tid: u32, out: &mut Items) -> &mut Thread {
        self.add_if_unknown(pid, out);
        let process = self.by_pid.get_mut(&pid).expect("it was just added");
        process.threads.entry(tid).or_insert_with(|| {
            let name = self.system.thread_name(pid, tid).unwrap_or_default();
            out.list.push(Item::ThreadName { pid, tid, name: name.clone() });
            process.live_threads += 1;
            Thread { name, ..Thread::default() }
        })
    }

    pub fn rename(&mut self, pid: u32, tid: u32, name: &[u8], out: &mut Items) {
        self.thread(pid, tid, out).name = name.to_vec();
        if pid == tid {
            out.list.push(Item::ProcessName { pid, name: name.to_vec() });
        }
        out.list.push(Item::ThreadName { pid, tid, name: name.to_vec() });
    }

    /// Names a provider's process, unless a source follows it. `exec_ns` is given if another program has
    /// had its pid.
    pub fn introduce(&mut self, pid: u32, name: &[u8], exec_ns: Option<u64>, out: &mut Items) {
        let is_followed = |it: &Process| it.threads.values().any(|thread| thread.is_followed);
        if self.by_pid.get(&pid).is_some_and(is_followed) {
            return;
        }
        if let Some(time_ns) = exec_ns {
            out.list.push(Item::Lifetime(LifetimeChange { id: pid, time_ns, starts: true }));
            self.replace(pid, time_ns);
        }
        // The kernel's name may be a later program's by now.
        self.rename(pid, pid, name, out);
    }

    /// Gives a provider's thread the name that it reports, if it was gone before its own was read.
    pub fn name_if_unnamed(&mut self, pid: u32, tid: u32, name: &[u8], out: &mut Items) {
        if self.thread(pid, tid, out).name.is_empty() && !name.is_empty() {
            self.rename(pid, tid, name, out);
        }
    }

    /// Adds the code in the text of a `maps` file to a space that belongs to no process here.
    pub fn add_maps_to(&mut self, space: &mut Arc<AddressSpace>, text: &[u8], time_ns: u64) {
        self.mapped_ns = time_ns;
        for code in MappedCode::in_maps(text) {
            if !space.has_mapped(&code) {
                Arc::make_mut(space).map(&mut self.binaries, &code, time_ns);
            }
        }
    }

    /// Starts a thread, and a process if `pid` is not the parent's. Nothing is left of whoever had
    /// these ids before.
    pub fn fork(
        &mut self,
        (pid, tid): (u32, u32),
        parent: (u32, u32),
        time_ns: u64,
        out: &mut Items,
    ) {
        let name = self.thread(parent.0, parent.1, out).name.clone();
        out.list.push(Item::Lifetime(LifetimeChange { id: tid, time_ns, starts: true }));
        if pid != parent.0 {
            let parent = self.process(parent.0, out);
            let (space, maps_known) = (parent.space.fork(pid, time_ns), parent.maps_known);
            let child = self.replace(pid, time_ns);
            (child.space, child.maps_known) = (Arc::new(space), maps_known);
            child.is_fresh_fork = true;
        }
        let process = self.process(pid, out);
        let replaced = process.threads.insert(tid, Thread::newborn());
        process.live_threads += usize::from(replaced.is_none_or(|it| it.ended_ns.is_some()));
        self.rename(pid, tid, &name, out);
    }

    /// Starts a program with nothing mapped. Returns the threads of the earlier program, which end here.
    pub fn exec(&mut self, pid: u32, name: &[u8], time_ns: u64, out: &mut Items) -> Vec<u32> {
        let is_prompt = |it: &Process| it.is_fresh_fork && time_ns < it.started_ns + PROMPT_EXEC_NS;
        let mut ended = Vec::new();
        if !self.by_pid.get(&pid).is_some_and(is_prompt) {
            ended.extend(self.by_pid.get(&pid).into_iter().flat_map(|it| it.threads.keys()));
            out.list.push(Item::Lifetime(LifetimeChange { id: pid, time_ns, starts: true }));
        }
        let process = self.replace(pid, time_ns);
        (process.maps_known, process.is_loading, process.live_threads) = (true, true, 1);
        process.is_unmapped = true;
        process.threads.insert(pid, Thread::newborn());
        self.rename(pid, pid, name, out);
        ended
    }

    /// Ends a thread. `lists_all_threads` is false if its process may have threads that no event has
    /// told of, and otherwise the process ends with its last thread.
    pub fn exit(
        &mut self,
        (pid, tid): (u32, u32),
        time_ns: u64,
        lists_all_threads: bool,
        out: &mut Items,
    ) {
        let thread = self.thread(pid, tid, out);
        thread.has_exited = true;
        if thread.ended_ns.replace(time_ns).is_none() {
            let end = |id| Item::Lifetime(LifetimeChange { id, time_ns, starts: false });
            let process = self.by_pid.get_mut(&pid).expect("its thread was just found");
            process.live_threads -= 1;
            out.list.extend((tid != pid).then(|| end(tid)));
            out.list.extend((process.live_threads == 0 && lists_all_threads).then(|| end(pid)));
        }
    }

    /// The name of the process's program, if that has been executed but has not mapped any code yet.
    pub fn name_if_unmapped(&self, pid: u32) -> Option<String> {
        let process = self.by_pid.get(&pid).filter(|it| it.is_unmapped && !it.may_be_stale)?;
        let thread = process.threads.get(&pid).filter(|thread| !thread.has_exited)?;
        Some(String::from_utf8_lossy(&thread.name).into_owned())
    }

    pub fn map(&mut self, pid: u32, code: &MappedCode, time_ns: u64, out: &mut Items) {
        self.mapped_ns = time_ns;
        self.add_if_unknown(pid, out);
        let process = self.by_pid.get_mut(&pid).expect("it was just added");
        process.is_unmapped = false;
        Arc::make_mut(&mut process.space).map(&mut self.binaries, code, time_ns);
    }

    /// Adds the code in the text of a `maps` file.
    pub fn apply_maps(&mut self, pid: u32, text: &[u8], time_ns: u64, out: &mut Items) {
        let process = self.process(pid, out);
        (process.maps_known, process.may_be_stale) = (true, false);
        for code in MappedCode::in_maps(text) {
            // A file that is already open must not give way to a file that can no longer be found.
            if !self.process(pid, out).space.has_mapped(&code) {
                self.map(pid, &code, time_ns, out);
            }
        }
    }

    /// Asks for a process's maps, unless that was done a moment ago or is still under way.
    pub fn ask_for_maps(&mut self, pid: u32, now_ns: u64) {
        let Some(process) = self.by_pid.get_mut(&pid) else { return };
        if !process.awaits_answer
            && process.asked_ns.is_none_or(|asked_ns| now_ns >= asked_ns + ASK_EVERY_NS)
        {
            (process.asked_ns, process.awaits_answer) = (Some(now_ns), true);
            self.system.request_maps(Request { pid, image: process.image });
        }
    }

    /// Notes that mappings and exits may have gone unreported.
    pub fn missed_records(&mut self) {
        self.may_have_missed_exits = true;
        self.by_pid.values_mut().for_each(|process| process.may_be_stale = true);
    }

    /// Forgets the threads that ended a while ago, and the binaries that nobody maps. `forget` gets
    /// each thread whose exit no source reported.
    pub fn sweep(&mut self, now_ns: u64, mut forget: impl FnMut(u32)) {
        let after_loss = std::mem::take(&mut self.may_have_missed_exits);
        self.by_pid.retain(|pid, process| {
            process.threads.retain(|tid, thread| {
                if (after_loss || !thread.is_followed)
                    && thread.ended_ns.is_none()
                    && self.system.thread_name(*pid, *tid).is_none()
                {
                    // The thread's last events may still be in the queue.
                    thread.ended_ns = Some(self.system.now_ns());
                    process.live_threads -= 1;
                }
                let is_kept = thread.ended_ns.is_none_or(|it| now_ns < it + KEEP_EXITED_NS);
                if !is_kept && !thread.has_exited {
                    forget(*tid);
                }
                is_kept
            });
            process.earlier_space.take_if(|_| now_ns >= process.started_ns + KEEP_EXITED_NS);
            !process.threads.is_empty()
        });
        self.binaries.sweep(now_ns);
    }

    #[inline]
    fn add_if_unknown(&mut self, pid: u32, out: &mut Items) {
        if !self.by_pid.contains_key(&pid) {
            let started_ns = self.system.start_time_ns(pid).unwrap_or_else(|| self.system.now_ns());
            self.replace(pid, started_ns);
            let name = self.system.thread_name(pid, pid);
            out.list.extend(name.map(|name| Item::ProcessName { pid, name }));
        }
    }

    fn replace(&mut self, pid: u32, started_ns: u64) -> &mut Process {
        self.last_image += 1;
        let process = Process {
            image: self.last_image,
            started_ns,
            space: Arc::new(AddressSpace::new(pid, started_ns)),
            earlier_space: self.by_pid.remove(&pid).map(|earlier| earlier.space),
            maps_known: false,
            may_be_stale: false,
            asked_ns: None,
            awaits_answer: false,
            is_loading: false,
            is_unmapped: false,
            is_fresh_fork: false,
            threads: FxHashMap::default(),
            live_threads: 0,
        };
        self.by_pid.entry(pid).insert_entry(process).into_mut()
    }
}
