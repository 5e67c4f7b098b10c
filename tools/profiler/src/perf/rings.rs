//! One source's rings: mapping them within the limit on locked memory, and emptying them.

use super::attributes::{HybridUnits, idle_event};
use super::record::Parser;
use super::ring::Ring;
use super::sys;
use crate::error::Error;
use crate::source::Batch;
use fxtrace_ipc::{clock, procfs};
use perf_event_open_sys::bindings::perf_event_attr;
use rustix::time::{ClockId, clock_gettime};
use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

const MIN_RING_BYTES: usize = 8 << 10;
/// A smaller change in the offset between two clocks is the noise of reading them, and no suspend.
const OFFSET_NOISE_NS: u64 = 1_000_000;

/// How to open an event on one CPU, so that its records reach that CPU's ring.
#[derive(Clone, Copy)]
pub struct Slot {
    pub attributes: perf_event_attr,
    pub cpu: u16,
    /// The ring must stay open for as long as the slot is used.
    pub ring: RawFd,
}

impl Slot {
    /// Opens the event on one thread, on the calling thread with 0, or on every thread with -1.
    pub fn open(&self, tid: i32) -> io::Result<File> {
        let event = sys::open_event(self.attributes, tid, self.cpu.into())?;
        sys::redirect_event(&event, self.ring)?;
        Ok(event)
    }
}

/// What the kernel has counted for an event.
#[derive(Clone, Copy)]
pub struct Totals {
    pub running_ns: u64,
    /// The records that it lost, or 0 before Linux 6.0.
    pub lost: u64,
}

impl Totals {
    pub fn of(mut event: &File) -> Self {
        let mut values = [[0; 8]; 3];
        let _ = event.read(values.as_flattened_mut());
        let [_count, running_ns, lost] = values.map(u64::from_ne_bytes);
        Self { running_ns, lost }
    }
}

pub struct Rings {
    rings: Vec<Ring>,
    /// The size of each.
    pub bytes: usize,
    /// How far the trace's clock is ahead of the records', if they have another.
    clock_offset_ns: Option<u64>,
}

impl Rings {
    /// Maps the largest rings, up to `bytes` each, that the limits on locked memory allow. CPUs that are
    /// offline get a ring too, since they may come online.
    pub fn map(clockid: libc::clockid_t, mut bytes: usize) -> Result<Self, Error> {
        let cpus = procfs::present_cpus().map_err(Error::system("list the CPUs"))?;
        while bytes >= MIN_RING_BYTES.max(rustix::param::page_size()) {
            let mut attributes = perf_event_attr { clockid, ..idle_event() };
            attributes.set_disabled(1);
            attributes.set_watermark(1);
            attributes.__bindgen_anon_2.wakeup_watermark = bytes as u32 / 2;
            let map = |cpu: &u16| {
                let owner = sys::open_event(attributes, std::process::id() as i32, (*cpu).into())?;
                Ring::map(*cpu, owner, bytes)
            };
            match cpus.iter().map(map).collect::<io::Result<_>>() {
                Ok(rings) => {
                    let clock_offset_ns =
                        (clockid != libc::CLOCK_BOOTTIME).then(monotonic_offset_ns);
                    return Ok(Self { rings, bytes, clock_offset_ns });
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    bytes /= 2
                }
                Err(error) => return Err(Error::system("map perf's rings")(error)),
            }
        }
        Err(Error::LockedMemory)
    }

    pub fn slots(&self, attributes: perf_event_attr, units: &HybridUnits) -> Vec<Slot> {
        let slot = |ring: &Ring| Slot {
            attributes: units.adapt(attributes, ring.cpu),
            cpu: ring.cpu,
            ring: ring.owner.as_raw_fd(),
        };
        self.rings.iter().map(slot).collect()
    }

    /// The kernel makes each readable when its ring is half full.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.iter().map(|ring| ring.owner.as_fd()).collect()
    }

    /// Moves the records from before `before_ns` into `batch`.
    pub fn drain(&mut self, before_ns: u64, parser: &mut Parser, batch: &mut Batch) {
        if let Some(offset_ns) = &mut self.clock_offset_ns {
            let now = monotonic_offset_ns();
            if now.abs_diff(*offset_ns) > OFFSET_NOISE_NS {
                *offset_ns = now;
            }
            parser.clock_offset_ns = *offset_ns;
        }
        for ring in &mut self.rings {
            let cpu = ring.cpu;
            ring.drain(|words| match parser.time_ns(words) {
                Some(time_ns) if time_ns >= before_ns => ControlFlow::Break(()),
                _ => ControlFlow::Continue(_ = parser.parse(words, cpu, batch)),
            });
        }
    }

    /// Whether the kernel may have found a ring full, and not have said so yet.
    pub fn may_hide_loss(&self) -> bool {
        self.rings.iter().any(Ring::may_hide_loss)
    }
}

/// How far the trace's clock is ahead of `CLOCK_MONOTONIC` outside any time namespace: the time for
/// which the machine has been suspended.
fn monotonic_offset_ns() -> u64 {
    let read = || {
        let trace_ns = clock::trace_time_ns();
        let time = clock_gettime(ClockId::Monotonic);
        let monotonic_ns = time.tv_sec * 1_000_000_000 + time.tv_nsec;
        trace_ns.saturating_sub_signed(monotonic_ns - procfs::own_time_offsets().monotonic_ns)
    };
    // A delay between the two reads makes the result too small.
    read().max(read()).max(read())
}
