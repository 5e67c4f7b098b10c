//! The source of wake-ups: the scheduler's `sched_waking` tracepoint, which needs privilege.
//!
//! The tracepoint fires in the waker, which can be any thread or an interrupt. So its events cover every
//! CPU, and the tracker keeps the wake-ups of the threads that it follows. The events have rings of
//! their own, so that a busy neighbour cannot crowd samples out.

use super::attributes::{HybridUnits, ask_for_totals, idle_event, set_counter};
use super::cpu_wide::CpuWideEvents;
use super::record::{Layout, Parser, WakeupFields};
use super::rings::Rings;
use crate::source::{Batch, Purpose, Round, Source};
use fxtrace_ipc::clock::trace_time_ns;
use perf_event_open_sys::bindings as abi;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

const FORMAT_FILE: &str = "events/sched/sched_waking/format";
const RING_BYTES: usize = 1 << 20;
/// The inode number that the kernel gives its first pid namespace.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

pub struct Wakeups {
    events: CpuWideEvents,
    rings: Rings,
    parser: Parser,
    /// How many records the kernel lost in all, known once the events are closed.
    lost: u64,
}

impl Wakeups {
    /// `None` if the tracepoint cannot be had here.
    pub fn open(counts_lost: bool) -> Option<Self> {
        // The tracepoint gives the woken thread's id in that namespace alone.
        (std::fs::metadata("/proc/self/ns/pid").ok()?.ino() == FIRST_PID_NAMESPACE).then_some(())?;
        let (id, fields) = parse_format(&read_format()?)?;
        let mut attributes = idle_event();
        set_counter(&mut attributes, abi::PERF_TYPE_TRACEPOINT, id);
        ask_for_totals(&mut attributes, counts_lost);
        attributes.set_exclude_kernel(0);
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_RAW);
        attributes.__bindgen_anon_1.sample_period = 1;
        let rings = Rings::map(attributes.clockid, RING_BYTES).ok()?;
        let slots = rings.slots(attributes, &HybridUnits::default());
        let events = CpuWideEvents::open(&slots, trace_time_ns()).ok()?;
        Some(Self { events, rings, parser: Parser::new(Layout::Wakeups(fields)), lost: 0 })
    }
}

impl Source for Wakeups {
    fn collect(&mut self, round: &Round, batch: &mut Batch) {
        self.rings.drain(round.began_ns, &mut self.parser, batch);
        self.events.follow_cpus(round.began_ns);
        if round.purpose == Purpose::Last && self.lost > self.parser.lost {
            batch.count_loss(WakeupFields::RING_FULL, self.lost - self.parser.lost);
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    fn stop(&mut self) {
        self.lost = self.events.close();
    }
}

/// Where tracefs is not mounted, a mount that no process can see serves, and goes with its descriptor.
fn read_format() -> Option<String> {
    std::fs::read_to_string(format!("/sys/kernel/tracing/{FORMAT_FILE}")).ok().or_else(|| {
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        fsconfig_create(&context).ok()?;
        let root =
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
                .ok()?;
        let file = rustix::fs::openat(root, FORMAT_FILE, OFlags::CLOEXEC, Mode::empty()).ok()?;
        std::io::read_to_string(File::from(file)).ok()
    })
}

/// The tracepoint's id and the places of its fields.
fn parse_format(format: &str) -> Option<(u64, WakeupFields)> {
    let after = |label: &str| {
        format.split_once(label)?.1.split([';', '\n']).next()?.trim().parse::<usize>().ok()
    };
    let offset = |field: &str| after(&format!(" {field};\toffset:"));
    let fields = WakeupFields {
        flags: offset("common_flags")?,
        tid: offset("pid")?,
        cpu: offset("target_cpu")?,
    };
    Some((after("\nID:")? as u64, fields))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_gives_the_id_and_the_fields() {
        let format = "name: sched_waking\nID: 321\nformat:\n\
            \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\
            \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
            \tfield:pid_t pid;\toffset:24;\tsize:4;\tsigned:1;\n\
            \tfield:int target_cpu;\toffset:32;\tsize:4;\tsigned:1;\n";
        assert_eq!(parse_format(format), Some((321, WakeupFields { flags: 2, tid: 24, cpu: 32 })));
    }
}
