//! Opens perf events, within what this machine allows.
//!
//! Each CPU has one ring, owned by an event that counts nothing, so that it outlives any profiled
//! thread. The *sources*, the events that do the work, send their records there.

mod access;
pub mod record;
mod ring;
mod sources;

pub use access::{Access, diagnose};
pub use ring::Ring;
pub use sources::{Sources, Totals};

use crate::sys::{self, SECOND_NS};
use crate::{Error, Event, Rate, Sampling, Summary, Target, Unwind, procfs};
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

/// A ring should outlast a reader that is kept off the CPUs for a twentieth of a second.
const RING_FILLS_PER_SECOND: usize = 20;
const MIN_WANTED_RING_BYTES: usize = 4 << 20;
const MAX_BYTES_IN_ALL_RINGS: usize = 256 << 20;
const MIN_RING_BYTES: usize = 8 << 10;
/// What a sample takes in a ring, apart from its stack copy, if its chains are of common length.
const SAMPLE_BYTES: usize = 512;
/// The kernel's default for kernel.perf_event_max_stack.
const DEFAULT_CHAIN_LIMIT: i64 = 127;

/// How the sources of one profiler are opened.
pub struct Setup {
    attributes: perf_event_attr,
    /// Each CPU, and the descriptor of its ring.
    rings: Vec<(u16, RawFd)>,
    sampling: Option<Sampling>,
    shrunk_ring_bytes: Option<usize>,
    /// The most frames in a sample's two chains.
    pub chain_limit: usize,
}

impl Setup {
    /// The setup refers to the rings, which must stay open until its sources are.
    pub fn new(target: &Target, sampling: Option<Sampling>) -> Result<(Self, Vec<Ring>), Error> {
        let access = diagnose()?;
        if *target == Target::All && !access.whole_machine {
            return Err(Error::AllNeedsPrivilege);
        }
        let mut attributes = idle_event();
        attributes.set_task(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_context_switch(1);
        attributes.set_inherit((*target != Target::All).into());
        attributes.set_disabled((*target == Target::Children).into());
        attributes.set_enable_on_exec((*target == Target::Children).into());
        attributes.read_format = abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        if access.recent_kernel {
            attributes.read_format |= u64::from(abi::PERF_FORMAT_LOST);
        }
        if let Some(sampling) = sampling {
            ask_for_samples(&mut attributes, sampling, access)?;
        }

        let cpus = procfs::online_cpus().map_err(Error::system("list the CPUs"))?;
        let wanted_bytes = wanted_ring_bytes(sampling, attributes.sample_stack_user, cpus.len());
        let (rings, ring_bytes) = map_rings(&cpus, wanted_bytes)?;
        // A ring must hold a few samples, or none would ever fit.
        attributes.sample_stack_user = attributes.sample_stack_user.min(ring_bytes as u32 / 4);

        let chain_limit = procfs::kernel_setting("perf_event_max_stack");
        let setup = Self {
            attributes,
            rings: rings.iter().map(|ring| (ring.cpu, ring.owner.as_raw_fd())).collect(),
            sampling,
            shrunk_ring_bytes: (ring_bytes < wanted_bytes).then_some(ring_bytes),
            chain_limit: chain_limit.unwrap_or(DEFAULT_CHAIN_LIMIT) as usize,
        };
        Ok((setup, rings))
    }

    pub fn empty_summary(&self) -> Summary {
        Summary {
            event: self.sampling.map(|sampling| sampling.event),
            period_ns: self.sampling.and_then(clock_period_ns),
            kernel_hidden: self.attributes.exclude_kernel() != 0,
            shrunk_ring_bytes: self.shrunk_ring_bytes,
            ..Summary::default()
        }
    }

    fn open_source(&self, tid: i32, (cpu, ring): (u16, RawFd)) -> io::Result<File> {
        let event = sys::open_event(self.attributes, tid, cpu.into())?;
        sys::redirect_event(&event, ring)?;
        Ok(event)
    }
}

/// An event that counts nothing and that any user may open.
fn idle_event() -> perf_event_attr {
    let mut attributes = perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_DUMMY.into(),
        sample_type: record::COMMON_FIELDS.into(),
        clockid: libc::CLOCK_BOOTTIME,
        ..Default::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

fn clock_period_ns(sampling: Sampling) -> Option<u64> {
    match (sampling.event, sampling.rate) {
        (Event::CpuClock, Rate::Hz(hz)) => SECOND_NS.checked_div(hz.into()),
        (Event::CpuClock, Rate::Every(nanoseconds)) => Some(nanoseconds),
        _ => None,
    }
}

fn ask_for_samples(
    attributes: &mut perf_event_attr,
    sampling: Sampling,
    access: Access,
) -> Result<(), Error> {
    let (kind, counter) = match sampling.event {
        Event::CpuClock => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK),
        Event::PageFaults => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS),
        Event::MajorFaults => (abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        Event::Cycles => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES),
        Event::Instructions => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS),
        Event::CacheMisses => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CACHE_MISSES),
        Event::BranchMisses => (abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_BRANCH_MISSES),
    };
    (attributes.type_, attributes.config) = (kind, counter.into());
    match sampling.rate {
        Rate::Hz(hz) => {
            let limit = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
            if !(1..=limit).contains(&hz.into()) {
                return Err(Error::BadRate { hz, limit });
            }
            attributes.set_freq(1);
            attributes.__bindgen_anon_1.sample_freq = hz.into();
        }
        Rate::Every(events) => attributes.__bindgen_anon_1.sample_period = events,
    }
    attributes.set_exclude_kernel((!access.kernel_stacks).into());
    // Some kernels refuse chains to the unprivileged unless this is said as well.
    attributes.set_exclude_callchain_kernel((!access.kernel_stacks).into());
    attributes.set_exclude_idle((sampling.event == Event::CpuClock).into());
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_build_id(access.recent_kernel.into());
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
    if sampling.unwind == Unwind::Dwarf {
        attributes.sample_type |=
            u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        attributes.sample_regs_user = crate::unwind::REGISTER_MASK;
        let bytes = sampling.stack_copy_bytes.min(Sampling::MAX_STACK_COPY_BYTES);
        attributes.sample_stack_user = bytes.next_multiple_of(8);
    }

    let mut trial = *attributes;
    trial.set_disabled(1);
    match sys::open_event(trial, 0, -1) {
        Ok(_) => Ok(()),
        Err(_) if kind == abi::PERF_TYPE_HARDWARE => Err(Error::NoSuchCounter(sampling.event)),
        Err(error) => Err(Error::system("open a perf event")(error)),
    }
}

fn wanted_ring_bytes(sampling: Option<Sampling>, stack_copy_bytes: u32, cpus: usize) -> usize {
    let hz = match sampling.map(|sampling| sampling.rate) {
        Some(Rate::Hz(hz)) => hz as usize,
        // The rate is the program's to decide, so expect a high one.
        Some(Rate::Every(_)) => 10_000,
        None => 0,
    };
    let bytes = hz * (SAMPLE_BYTES + stack_copy_bytes as usize) / RING_FILLS_PER_SECOND;
    let most = 1 << (MAX_BYTES_IN_ALL_RINGS / cpus.clamp(8, 256)).ilog2();
    bytes.next_power_of_two().max(MIN_WANTED_RING_BYTES).min(most)
}

/// Maps the largest rings, up to `bytes` each, that the limits on locked memory allow.
fn map_rings(cpus: &[u16], mut bytes: usize) -> Result<(Vec<Ring>, usize), Error> {
    while bytes >= MIN_RING_BYTES.max(rustix::param::page_size()) {
        let mut attributes = idle_event();
        attributes.set_disabled(1);
        attributes.set_watermark(1);
        attributes.__bindgen_anon_2.wakeup_watermark = bytes as u32 / 2;
        let map = |cpu: &u16| {
            let owner = sys::open_event(attributes, std::process::id() as i32, (*cpu).into())?;
            Ring::map(*cpu, owner, bytes)
        };
        match cpus.iter().map(map).collect::<io::Result<_>>() {
            Ok(rings) => return Ok((rings, bytes)),
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                bytes /= 2
            }
            Err(error) => return Err(Error::system("map perf's rings")(error)),
        }
    }
    Err(Error::LockedMemory)
}
