//! Gives each machine its place on the common clock, and ids of its own.

use super::boot::{Boot, boot_ns};
use crate::processes::Process;
use crate::rewriter::Rewriter;
use fxtrace_format::conventions::ids::{ID_STRIDE, is_notes_track, notes_track};
use fxtrace_format::conventions::{MAX_CPU, Missing, Origin};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::Thread;
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::Sample;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;

/// Spreads machines' numbers over 64 bits: 2^64 over the golden ratio.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Default)]
pub(super) struct Machine {
    shift_ns: u64,
    first_cpu: u32,
    /// Changes flow, async and task ids.
    salt: u64,
    /// The pids and tids that an earlier machine has too.
    new_ids: FxHashMap<u64, u64>,
    shows_host: bool,
}

/// The result's origin, and a machine for each boot.
pub(super) fn arrange(boots: &[Boot]) -> (Option<Origin>, Vec<Machine>) {
    // The clock of the machine that booted first has room for every other's times.
    let origins = boots.iter().filter_map(|boot| boot.process_table.origin.as_ref());
    let origin = origins.min_by_key(|origin| boot_ns(origin)).cloned();
    let (shows_host, mut taken_ids, mut cpus) = (boots.len() > 1, FxHashSet::default(), 0);
    let machines = boots.iter().zip(0u64..).map(|(boot, number)| {
        let origins = boot.process_table.origin.as_ref().zip(origin.as_ref());
        let machine = Machine {
            shift_ns: origins.map_or(0, |(own, first)| (boot_ns(own) - boot_ns(first)) as u64),
            first_cpu: cpus,
            salt: number.wrapping_mul(SPREAD),
            new_ids: renumber(boot, number, &mut taken_ids),
            shows_host,
        };
        cpus = machine.cpu(boot.cpus);
        machine
    });
    let machines = machines.collect();
    (origin, machines)
}

fn renumber(boot: &Boot, machine: u64, taken: &mut FxHashSet<u64>) -> FxHashMap<u64, u64> {
    let threads = boot.process_table.threads.keys().filter(|thread| !is_notes_track(**thread));
    let mut ids: BTreeSet<_> = threads.map(|thread| thread.tid).collect();
    ids.extend(boot.process_table.processes.keys().chain(&boot.scheduled_tids));
    // Perfetto keeps only the low 32 bits of an id.
    let key = |id: u64| u64::from(id as u32);
    let colliding: Vec<_> = ids.iter().copied().filter(|id| taken.contains(&key(*id))).collect();
    taken.extend(ids.into_iter().map(key));
    let renumbered = colliding.into_iter().map(|id| {
        let mut candidates =
            (machine..).map(|step| key(id.wrapping_add(step.wrapping_mul(ID_STRIDE))));
        (id, candidates.find(|candidate| taken.insert(*candidate)).unwrap_or(id))
    });
    renumbered.collect()
}

impl Machine {
    pub fn renumbered(&self) -> usize {
        self.new_ids.len()
    }

    pub fn time(&self, nanos: u64) -> u64 {
        nanos.saturating_add(self.shift_ns)
    }

    /// Only our own traces are ever shifted, and their ticks are nanoseconds.
    pub fn ticks(&self, ticks: u64, tables: &Tables) -> u64 {
        if self.shift_ns == 0 { ticks } else { self.time(tables.nanos(ticks)) }
    }

    pub fn id(&self, id: u64) -> u64 {
        id ^ self.salt
    }

    pub fn cpu(&self, cpu: u32) -> u32 {
        cpu.wrapping_add(self.first_cpu) % (u32::from(MAX_CPU) + 1)
    }

    fn koid(&self, id: u64) -> u64 {
        self.new_ids.get(&id).copied().unwrap_or(id)
    }

    pub fn thread(&self, thread: Thread) -> Thread {
        let pid = self.koid(thread.pid);
        if is_notes_track(thread) {
            notes_track(pid)
        } else {
            Thread { pid, tid: self.koid(thread.tid) }
        }
    }

    pub fn schedule(&self, event: ScheduleEvent) -> Option<ScheduleEvent> {
        let (time_ns, cpu) = (self.time(event.time_ns), self.cpu(event.cpu.into()) as u16);
        ScheduleEvent { time_ns, cpu, ..event }.map_tids(|tid| Some(self.koid(tid)))
    }

    pub fn sample(&self, mut sample: Sample) -> Sample {
        let waited_for =
            sample.wait.iter_mut().flat_map(|wait| [&mut wait.peer_pid, &mut wait.holder_tid]);
        for id in waited_for.flatten().chain([&mut sample.pid, &mut sample.tid]) {
            *id = self.koid((*id).into()) as u32;
        }
        Sample { time_ns: self.time(sample.time_ns), cpu: self.cpu(sample.cpu), ..sample }
    }

    pub fn write_missing(&self, boot: &Boot, out: &mut Rewriter) {
        let mut sorted: Vec<_> = boot.missing.iter().collect();
        sorted.sort_by_key(|missing| (missing.from_ns, missing.pid, &missing.what, &missing.cause));
        for missing in sorted {
            let [from_ns, until_ns] =
                [missing.from_ns, missing.until_ns].map(|time| Some(self.time(time?)));
            let moved =
                Missing { pid: self.koid(missing.pid), from_ns, until_ns, ..missing.clone() };
            out.writer.write_missing(&moved, self.time(boot.last_ns));
        }
    }

    pub fn write_names(&self, boot: &Boot, out: &mut Rewriter) {
        let process_table = &boot.process_table;
        for (pid, process) in &process_table.processes {
            let mut process = process.clone();
            if self.shows_host && process.host.is_none() {
                let host = process_table.host(*pid).unwrap_or(boot.parts[0].input.file_name());
                process = Process {
                    name: process_table.process_label(*pid),
                    host: Some(host.to_owned()),
                };
            }
            out.name_process(self.koid(*pid), &process);
        }
        for (thread, name) in &process_table.threads {
            out.writer.name_thread(self.thread(*thread), name.as_bytes());
        }
    }
}
