//! Looks at the processes of a heap profile from outside.

use super::obstacle::Obstacle;
use crate::periodic::Periodic;
use crate::plan::Plan;
use crate::process_scope::ProcessScope;
use fxtrace_ipc::procfs;
use fxtrace_profiler::Inlet;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(50);
/// Memory that has not changed is written again now and then, so that each snapshot has it.
const LOOKS_PER_REPEAT: u64 = 20;
/// The loader needs some time to map the library.
const LOOKS_BEFORE_JUDGING: u64 = 2;

/// A process as it was last seen.
struct Seen {
    /// Its program's file, if we may know.
    path: Option<PathBuf>,
    /// How often that program has been looked at.
    looks: u64,
    memory: procfs::Memory,
}

struct Watch {
    scope: ProcessScope,
    inlet: Inlet,
    is_launched: bool,
    seen: HashMap<u32, Seen>,
    /// A program that runs many times is named once.
    named: HashSet<String>,
}

/// Adds each process's resident memory to the profile, and a note for each that has an [`Obstacle`].
pub fn watch(plan: &Plan, inlet: Inlet) -> io::Result<Periodic> {
    let (scope, is_launched) = (ProcessScope::of(plan), !plan.command.is_empty());
    let mut watch =
        Watch { scope, inlet, is_launched, seen: HashMap::new(), named: HashSet::new() };
    if let Some((path, obstacle)) = Obstacle::of_command(plan) {
        watch.name(path.display().to_string(), obstacle);
    }
    plan.config.pids.iter().for_each(|pid| watch.judge(*pid));
    Periodic::spawn("fxtrace-heap", PERIOD, move || watch.look())
}

impl Watch {
    fn look(&mut self) {
        let mut earlier = std::mem::take(&mut self.seen);
        for pid in self.scope.pids().to_vec() {
            let Some(memory) = procfs::memory(pid) else { continue };
            let path = program_of(pid);
            let before = earlier.remove(&pid).filter(|before| before.path == path);
            let looks = before.as_ref().map_or(1, |before| before.looks + 1);
            if before.is_none_or(|before| before.memory != memory)
                || looks.is_multiple_of(LOOKS_PER_REPEAT)
            {
                self.inlet.add_memory(pid, memory);
            }
            if looks == LOOKS_BEFORE_JUDGING && self.scope.is_named() {
                self.judge(pid);
            }
            self.seen.insert(pid, Seen { path, looks, memory });
        }
    }

    fn judge(&mut self, pid: u32) {
        let path = program_of(pid);
        let obstacle = Obstacle::of_process(pid, self.is_launched);
        let program =
            path.as_ref().map(|path| path.display().to_string()).or_else(|| procfs::name(pid));
        if let Some((program, obstacle)) = program.zip(obstacle).filter(|_| program_of(pid) == path)
        {
            self.name(program, obstacle);
        }
    }

    fn name(&mut self, program: String, obstacle: Obstacle) {
        let note = obstacle.note(&program);
        if self.named.insert(program) {
            self.inlet.add_missing(note);
        }
    }
}

fn program_of(pid: u32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}
