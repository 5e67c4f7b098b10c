//! What the profiler asks of `perf_event_open`.

use crate::error::Error;
use crate::options::{Rate, Sampling, Unwind};
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::procfs;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use std::path::Path;

/// The fields that open every sample and close every other record.
const COMMON_FIELDS: u32 = abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ID;

/// The user registers that a sample carries: a mask of perf's numbers, and in that order DWARF's.
#[cfg(target_arch = "x86_64")]
pub const REGISTERS: (u64, [u16; 17]) =
    (0xff_01ff, [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15]);
/// The user registers that a sample carries: a mask of perf's numbers, and in that order DWARF's.
#[cfg(target_arch = "aarch64")]
pub const REGISTERS: (u64, [u16; 4]) = (0b1111 << 29, [29, 30, 31, 32]);

/// The type and the config of the event that counts each kind of sample.
const COUNTERS: [(Kind, u32, u32); 7] = [
    (Kind::CpuClock, abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_CPU_CLOCK),
    (Kind::PageFaults, abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS),
    (Kind::MajorFaults, abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    (Kind::Cycles, abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CPU_CYCLES),
    (Kind::Instructions, abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_INSTRUCTIONS),
    (Kind::CacheMisses, abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_CACHE_MISSES),
    (Kind::BranchMisses, abi::PERF_TYPE_HARDWARE, abi::PERF_COUNT_HW_BRANCH_MISSES),
];

/// An event that counts nothing and that any user may open.
pub fn idle_event() -> perf_event_attr {
    let mut attributes =
        perf_event_attr { sample_type: COMMON_FIELDS.into(), ..Default::default() };
    set_counter(&mut attributes, abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_hv(1);
    attributes
}

/// Also picks the clock. The trace's own is not safe to read in a non-maskable interrupt, so the kernel
/// refuses it for all but software events.
pub fn set_counter(attributes: &mut perf_event_attr, type_: u32, config: u64) {
    (attributes.type_, attributes.config) = (type_, config);
    attributes.clockid = match type_ {
        abi::PERF_TYPE_SOFTWARE => libc::CLOCK_BOOTTIME,
        _ => libc::CLOCK_MONOTONIC,
    };
}

/// Has a `read` of the event give its running time, and its lost records where the kernel counts them.
pub fn ask_for_totals(attributes: &mut perf_event_attr, counts_lost: bool) {
    let lost = if counts_lost { abi::PERF_FORMAT_LOST } else { 0 };
    attributes.read_format = (abi::PERF_FORMAT_TOTAL_TIME_RUNNING | lost).into();
}

/// Makes the event take stacks. Returns each sample's weight, unless the samples carry their own.
pub fn ask_for_samples(
    attributes: &mut perf_event_attr,
    sampling: Sampling,
    with_kernel: bool,
) -> Result<Option<u64>, Error> {
    let Some((_, type_, config)) = COUNTERS.into_iter().find(|(kind, ..)| *kind == sampling.event)
    else {
        return Err(Error::CounterRefused(sampling.event, std::io::ErrorKind::Unsupported.into()));
    };
    set_counter(attributes, type_, config.into());
    attributes.set_exclude_kernel((!with_kernel).into());
    // Some kernels refuse chains to the unprivileged unless this is said as well.
    attributes.set_exclude_callchain_kernel((!with_kernel).into());
    attributes.set_exclude_idle((sampling.event == Kind::CpuClock).into());
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN);
    if sampling.unwind == Unwind::Dwarf {
        attributes.sample_type |=
            u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        attributes.sample_regs_user = REGISTERS.0;
        let bytes = sampling.stack_copy_bytes.min(Sampling::MAX_STACK_COPY_BYTES);
        attributes.sample_stack_user = bytes.next_multiple_of(8);
    }
    let hz = match sampling.rate {
        Rate::Hz(hz) => hz,
        Rate::Every(events) => {
            attributes.__bindgen_anon_1.sample_period = events;
            return Ok(Some(events));
        }
    };
    let limit = procfs::kernel_setting("perf_event_max_sample_rate").unwrap_or(i64::MAX);
    if !(1..=limit).contains(&hz.into()) {
        return Err(Error::BadRate { hz, limit });
    }
    attributes.set_freq(1);
    attributes.__bindgen_anon_1.sample_freq = hz.into();
    if sampling.event == Kind::CpuClock {
        return Ok(Some(1_000_000_000 / u64::from(hz)));
    }
    // To keep the rate, the kernel varies how many events pass between two samples.
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_PERIOD);
    Ok(None)
}

/// The counting units of a processor with several kinds of core: each unit's type and its CPUs.
#[derive(Default)]
pub struct HybridUnits(Vec<(u32, Vec<u16>)>);

impl HybridUnits {
    /// `devices` is `/sys/bus/event_source/devices`. Only a core's own unit has a file called `cpus`.
    pub fn read(devices: &Path) -> Self {
        let units = std::fs::read_dir(devices).into_iter().flatten().flatten().filter_map(|unit| {
            let type_ =
                std::fs::read_to_string(unit.path().join("type")).ok()?.trim().parse().ok()?;
            Some((type_, procfs::cpu_list(unit.path().join("cpus")).ok()?))
        });
        Self(Some(units.collect::<Vec<_>>()).filter(|units| units.len() > 1).unwrap_or_default())
    }

    /// The event as `cpu` needs it. A hardware event that names no unit counts on only one kind of core.
    pub fn adapt(&self, mut attributes: perf_event_attr, cpu: u16) -> perf_event_attr {
        if attributes.type_ == abi::PERF_TYPE_HARDWARE
            && let Some((unit, _)) = self.0.iter().find(|(_, cpus)| cpus.contains(&cpu))
        {
            attributes.config |= u64::from(*unit) << abi::PERF_PMU_TYPE_SHIFT;
        }
        attributes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fxtrace_format::stacks::Kinds;

    #[test]
    fn every_kind_that_is_taken_on_a_cpu_has_a_counter() {
        assert!(Kinds::ON_CPU.iter().skip(1).eq(COUNTERS.map(|(kind, ..)| kind)));
    }

    #[test]
    fn each_kind_of_core_gets_its_own_unit() {
        let devices = tempfile::tempdir().unwrap();
        let add = |name: &str, files: &[(&str, &str)]| {
            std::fs::create_dir(devices.path().join(name)).unwrap();
            for (file, text) in files {
                std::fs::write(devices.path().join(name).join(file), text).unwrap();
            }
        };
        let configs = |event| {
            let mut attributes = idle_event();
            ask_for_samples(
                &mut attributes,
                Sampling { event, rate: Rate::Every(9), ..Sampling::default() },
                false,
            )
            .unwrap();
            [0, 3, 4].map(|cpu| HybridUnits::read(devices.path()).adapt(attributes, cpu).config)
        };
        add("cpu_core", &[("type", "4\n"), ("cpus", "0-3\n")]);
        add("uncore", &[("type", "12\n"), ("cpumask", "0\n")]);
        assert_eq!(configs(Kind::Instructions), [1, 1, 1]);
        add("cpu_atom", &[("type", "10\n"), ("cpus", "4-7\n")]);
        assert_eq!(configs(Kind::Instructions), [4 << 32 | 1, 4 << 32 | 1, 10 << 32 | 1]);
        assert_eq!(configs(Kind::PageFaults), [2, 2, 2]);
    }
}
