//! Sets perf's sources up, within what this machine allows.

use super::access::{Access, diagnose};
use super::attach::Attacher;
use super::attributes::{HybridUnits, ask_for_samples, ask_for_totals, idle_event};
use super::record::{Layout, Parser, StackLayout};
use super::rings::Rings;
use super::sampler::Sampler;
use super::sys;
use super::wakeups::Wakeups;
use crate::error::Error;
use crate::options::{Options, Rate, Sampling, Target};
use crate::source::{Source, StackRoots};
use crate::summary::Summary;
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::procfs;
use perf_event_open_sys::bindings::perf_event_attr;
use std::sync::{Arc, mpsc};

/// A ring should outlast a collector that is kept off the CPUs for a twentieth of a second.
const RING_FILLS_PER_SECOND: usize = 20;
const MIN_WANTED_RING_BYTES: usize = 4 << 20;
const MAX_BYTES_IN_ALL_RINGS: usize = 256 << 20;
/// What a sample takes in a ring, apart from its stack copy, if its chains are of common length.
const SAMPLE_BYTES: usize = 512;
/// The kernel's default for kernel.perf_event_max_stack.
const DEFAULT_CHAIN_LIMIT: i64 = 127;

/// Adds perf's sources, and notes in `summary` what they can see. They report no thread until the
/// result has attached them. After an error, neither argument has changed.
pub fn add_sources(
    options: &Options,
    stack_roots: &Arc<StackRoots>,
    sources: &mut Vec<Box<dyn Source>>,
    summary: &mut Summary,
) -> Result<Attacher, Error> {
    let access = diagnose().map_err(|error| match error {
        Error::Paranoid(level) if options.target == Target::All => Error::ParanoidForAll(level),
        _ => error,
    })?;
    if options.target == Target::All && !access.whole_machine {
        return Err(Error::AllNeedsPrivilege);
    }
    let mut attributes = following(options, access);
    let units = HybridUnits::read("/sys/bus/event_source/devices".as_ref());
    let chain_limit = procfs::kernel_setting("perf_event_max_stack").unwrap_or(DEFAULT_CHAIN_LIMIT);
    let mut layout = StackLayout {
        chain_limit: chain_limit as usize,
        roots: stack_roots.clone(),
        ..StackLayout::default()
    };
    if let Some(sampling) = options.sampling {
        layout.kind = sampling.event;
        layout.weight = ask_for_samples(&mut attributes, sampling, access.kernel_stacks)?;
        try_counter(attributes, sampling.event, &units)?;
    }

    let wanted_bytes = wanted_ring_bytes(options.sampling, attributes.sample_stack_user);
    let (sampler, attacher, ring_bytes) = open_sampler(attributes, layout, &units, wanted_bytes)?;
    sources.push(Box::new(sampler));
    summary.kernel_hidden = attributes.exclude_kernel() != 0;
    summary.shrunk_ring_bytes = (ring_bytes < wanted_bytes).then_some(ring_bytes);
    if options.thread_states
        && access.whole_machine
        && let Some(wakeups) = Wakeups::open(access.recent_kernel)
    {
        sources.push(Box::new(wakeups));
        summary.has_wakeups = true;
    }
    Ok(attacher)
}

/// An event that reports the target's threads as they come, map code, switch and go.
fn following(options: &Options, access: Access) -> perf_event_attr {
    let mut attributes = idle_event();
    attributes.set_task(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_build_id(access.recent_kernel.into());
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_context_switch(options.thread_states.into());
    attributes.set_inherit((options.target != Target::All).into());
    attributes.set_disabled((options.target == Target::Children).into());
    attributes.set_enable_on_exec((options.target == Target::Children).into());
    ask_for_totals(&mut attributes, access.recent_kernel);
    attributes
}

fn try_counter(
    mut attributes: perf_event_attr,
    kind: Kind,
    units: &HybridUnits,
) -> Result<(), Error> {
    attributes.set_disabled(1);
    let cpu = rustix::thread::sched_getcpu() as u16;
    sys::open_event(units.adapt(attributes, cpu), 0, cpu.into()).map(drop).map_err(|error| {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => {
                Error::NoSuchCounter(kind, error)
            }
            _ => Error::CounterRefused(kind, error),
        }
    })
}

/// Also returns the size that each ring got.
fn open_sampler(
    mut attributes: perf_event_attr,
    layout: StackLayout,
    units: &HybridUnits,
    wanted_bytes: usize,
) -> Result<(Sampler, Attacher, usize), Error> {
    let rings = Rings::map(attributes.clockid, wanted_bytes)?;
    let ring_bytes = rings.bytes;
    // A ring must hold a few samples, or none would ever fit.
    attributes.sample_stack_user = attributes.sample_stack_user.min(ring_bytes as u32 / 4);
    let (hand_over, attached) = mpsc::channel();
    let attacher = Attacher { slots: rings.slots(attributes, units).into(), hand_over };
    Ok((Sampler::new(rings, Parser::new(Layout::Stacks(layout)), attached), attacher, ring_bytes))
}

fn wanted_ring_bytes(sampling: Option<Sampling>, stack_copy_bytes: u32) -> usize {
    let hz = match sampling.map(|sampling| sampling.rate) {
        Some(Rate::Hz(hz)) => hz as usize,
        // The rate is the program's to decide, so expect a high one.
        Some(Rate::Every(_)) => 10_000,
        None => 0,
    };
    let bytes = hz * (SAMPLE_BYTES + stack_copy_bytes as usize) / RING_FILLS_PER_SECOND;
    let cpus = procfs::present_cpus().map_or(1, |cpus| cpus.len());
    let most = 1 << (MAX_BYTES_IN_ALL_RINGS / cpus.clamp(8, 256)).ilog2();
    bytes.next_power_of_two().max(MIN_WANTED_RING_BYTES).min(most)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf::attributes::set_counter;
    use crate::source::{Batch, Body, Purpose, Round};
    use fxtrace_ipc::clock::trace_time_ns;
    use perf_event_open_sys::bindings as abi;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    /// The kernel treats breakpoints like hardware counters, and virtual machines have them.
    #[test]
    #[ignore = "needs perf"]
    fn a_counter_that_refuses_the_trace_s_clock_is_sampled_on_that_clock_all_the_same() {
        static WATCHED: AtomicU64 = AtomicU64::new(0);
        let sampling =
            Sampling { event: Kind::Cycles, rate: Rate::Every(10), ..Sampling::default() };
        let mut attributes = idle_event();
        let weight = ask_for_samples(&mut attributes, sampling, false).unwrap();
        let hardware_clock = attributes.clockid;
        set_counter(&mut attributes, abi::PERF_TYPE_BREAKPOINT, 0);
        assert_eq!(attributes.clockid, hardware_clock);
        attributes.bp_type = abi::HW_BREAKPOINT_W;
        attributes.__bindgen_anon_3.bp_addr = WATCHED.as_ptr().addr() as u64;
        attributes.__bindgen_anon_4.bp_len = 8;

        let units = HybridUnits::default();
        let refused = try_counter(
            perf_event_attr { clockid: libc::CLOCK_BOOTTIME, ..attributes },
            Kind::Cycles,
            &units,
        );
        assert!(
            refused.unwrap_err().to_string().ends_with("cycles: Invalid argument (os error 22)")
        );

        let layout = StackLayout { kind: Kind::Cycles, weight, ..StackLayout::default() };
        let (mut sampler, attacher, _) = open_sampler(attributes, layout, &units, 1 << 20).unwrap();
        attacher.attach(&Target::Children).unwrap();
        let began_ns = trace_time_ns();
        (0..100).for_each(|value| WATCHED.store(value, Relaxed));
        let (ended_ns, mut batch) = (trace_time_ns(), Batch::default());
        batch.begin_round(usize::MAX, 0);
        sampler.collect(&Round { began_ns: u64::MAX / 2, purpose: Purpose::Routine }, &mut batch);
        // Each CPU counts by itself, so a move to another can cost a sample.
        assert!((8..=10).contains(&batch.events.len()), "{:?}", batch.events);
        for event in &batch.events {
            let Body::Stack(index) = event.body else { panic!("{event:?}") };
            let sample = batch.stacks.get(index);
            assert!((began_ns..ended_ns).contains(&event.time_ns), "{event:?}");
            assert!(sample.weight == 10 && sample.user.registers.is_some());
        }
    }
}
