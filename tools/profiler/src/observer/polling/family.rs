//! The processes that are followed: the targets, and each child that a pass finds.

use super::process::{Findings, Process, Thread};
use crate::error::Error;
use crate::options::Target;
use fxtrace_ipc::procfs;
use rustc_hash::{FxHashMap, FxHashSet};

/// An orphan whose parent was never seen is looked for this often, even if nothing seems to run.
const FIND_ORPHANS_EVERY_NS: u64 = 250_000_000;

/// How to find the command, and the orphans that this process adopts from it.
struct Launcher {
    /// The thread that launches, and the first thread, which gets the orphans.
    tids: Vec<u32>,
    earlier_children: Vec<u32>,
    next_search_ns: u64,
}

#[derive(Default)]
pub struct Family {
    pub processes: FxHashMap<u32, Process>,
    launcher: Option<Launcher>,
    /// Children that were in the midst of an `exec` at the latest pass, each with its parent.
    unready: Vec<(u32, (u32, u32))>,
}

impl Family {
    /// For [`Target::Children`], call this on the thread that will launch them.
    pub fn new(target: &Target, findings: &mut Findings) -> Result<Self, Error> {
        let (mut family, own_pid) = (Self::default(), std::process::id());
        match target {
            Target::All => return Err(Error::AllNeedsPrivilege),
            Target::Children => {
                let mut tids = vec![rustix::thread::gettid().as_raw_pid().cast_unsigned(), own_pid];
                tids.dedup();
                let earlier_children = procfs::descendants(own_pid);
                family.launcher = Some(Launcher { tids, earlier_children, next_search_ns: 0 });
            }
            Target::Pids(pids) => {
                let mut own: FxHashSet<_> = procfs::descendants(own_pid).into_iter().collect();
                own.insert(own_pid);
                for pid in pids {
                    let root =
                        procfs::status_number(*pid, "Tgid").ok_or(Error::NoSuchProcess(*pid))?;
                    let others =
                        procfs::descendants(root).into_iter().filter(|it| !own.contains(it));
                    for pid in others.chain([root]) {
                        family
                            .processes
                            .entry(pid)
                            .or_insert_with(|| Process::found(pid, findings));
                    }
                }
            }
        }
        Ok(family)
    }

    pub fn poll(&mut self, findings: &mut Findings) {
        self.processes.retain(|_, process| process.poll(findings));
        findings.children.append(&mut self.unready);
        let is_quiet = findings.activities.is_empty() && findings.exited.is_empty();
        if let Some(launcher) = &mut self.launcher
            && (!is_quiet
                || self.processes.is_empty()
                || findings.since_ns >= launcher.next_search_ns)
        {
            launcher.next_search_ns = findings.since_ns + FIND_ORPHANS_EVERY_NS;
            let lists =
                launcher.tids.iter().map(|tid| procfs::thread_children(std::process::id(), *tid));
            let new: Vec<_> =
                lists.flatten().filter(|it| !launcher.earlier_children.contains(it)).collect();
            new.into_iter().for_each(|pid| self.adopt(pid, findings));
        }
        // Each new process adds its own children.
        while let Some((pid, parent)) = findings.children.pop() {
            if pid != std::process::id() && !self.processes.contains_key(&pid) {
                match Process::born(pid, Some(parent), findings) {
                    Some(process) => self.add(process, findings),
                    None if procfs::has_program(pid) => self.unready.push((pid, parent)),
                    None => {}
                }
            }
        }
    }

    pub fn thread(&mut self, (pid, tid): (u32, u32)) -> Option<&mut Thread> {
        self.processes.get_mut(&pid)?.threads.iter_mut().find(|thread| thread.tid == tid)
    }

    /// Follows a child of this process.
    fn adopt(&mut self, pid: u32, findings: &mut Findings) {
        if self.processes.contains_key(&pid) {
            return;
        }
        let program_of =
            |pid| procfs::thread_stat(pid, pid).map(|it| (it.code_start, it.stack_start));
        if let Some(process) = Process::born(pid, None, findings) {
            self.add(process, findings);
        } else if procfs::has_program(pid)
            && program_of(pid)
                .is_some_and(|it| it.0 != 0 && Some(it) != program_of(std::process::id()))
        {
            // This is no copy of ours on its way to `exec`, but a daemon that has outlived its parent.
            let process = Process::found(pid, findings);
            self.add(process, findings);
        }
    }

    fn add(&mut self, mut process: Process, findings: &mut Findings) {
        if process.poll(findings) {
            self.processes.insert(process.pid, process);
        }
    }
}
