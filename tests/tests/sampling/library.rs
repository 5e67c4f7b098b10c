//! The profiler as a library, where an output or a provider can be made to stall.

use crate::support::{Lab, NOBODY, Profile, request_work, with_workload};
use fxtrace_format::stacks::Sample;
use fxtrace_profiler::{Loss, Options, Profiler, Rate, Sampling, Target};
use fxtrace_tests::{Running, wait_for};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use rustix::thread::{Gid, Uid, set_thread_res_gid, set_thread_res_uid};
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

const WORK: [&str; 3] = ["_start", "on_request", "original_work"];

/// An output that blocks while its lock is held.
#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Vec<u8>>>);

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn profile(&self) -> Profile {
        Profile::read(self.0.lock().unwrap().as_slice())
    }
}

fn options(programs: &[&Running]) -> Options {
    let pids = programs.iter().map(|program| program.child.id()).collect();
    Options::new(Target::Pids(pids), Some(Sampling::default()))
}

#[test]
fn a_flush_writes_every_sample_so_far() {
    let (sandbox, output) = (with_workload(""), Shared::default());
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 100"));
    let profiler = Profiler::start(options(&[&program]), output.clone()).unwrap();
    request_work(&mut program);
    profiler.flush();
    let flushed = output.profile();
    flushed.assert_stacks(&WORK);
    let summary = profiler.stop();
    assert_eq!(output.profile().through(&WORK).len(), flushed.through(&WORK).len());
    assert_eq!(summary.samples, output.profile().samples.len() as u64);
}

#[test]
fn threads_born_during_an_attach_are_sampled_once() {
    let (sandbox, output) = (with_workload(""), Shared::default());
    let program = sandbox.start(&mut sandbox.shell("exec ./workload churn 10"));
    let profiler = Profiler::start(options(&[&program]), output.clone()).unwrap();
    program.finish().succeeded();
    profiler.stop();
    let mut profile = output.profile();
    profile.assert_stacks(&["standby", "burn"]);
    // Two events on one thread would fire together.
    profile.samples.sort_by_key(|sample| (sample.tid, sample.time_ns));
    let is_echo =
        |[a, b]: &&[Sample; 2]| (a.tid, a.cpu) == (b.tid, b.cpu) && b.time_ns - a.time_ns < 50_000;
    let echoes = profile.samples.array_windows().filter(is_echo).count();
    assert!(echoes < 5, "{echoes} of {}", profile.samples.len());
}

#[test]
#[ignore = "needs perf"]
fn samples_over_the_queues_cap_are_counted() {
    let (sandbox, output) = (with_workload(""), Shared::default());
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 1000"));
    let stall = output.0.lock().unwrap();
    let sampling = Some(Sampling { rate: Rate::Hz(4000), ..Sampling::default() });
    let options = Options { queue_bytes: 256 << 10, sampling, ..options(&[&program]) };
    let profiler = Profiler::start(options, output.clone()).unwrap();
    request_work(&mut program);
    drop(stall);
    let (summary, profile) = (profiler.stop(), output.profile());
    assert!(summary.losses[&Loss::QueueFull] > 1000, "{summary}");
    assert_eq!(profile.missing[Loss::QueueFull.cause()], summary.losses[&Loss::QueueFull]);
    assert!(summary.samples + summary.losses.values().sum::<u64>() >= 3600, "{summary}");
}

#[test]
fn an_abort_waits_for_no_output_and_drops_the_queue() {
    let (sandbox, output) = (with_workload(""), Shared::default());
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 1000"));
    let stall = output.0.lock().unwrap();
    let profiler = Profiler::start(options(&[&program]), output.clone()).unwrap();
    request_work(&mut program);
    drop(profiler);
    drop(stall);
    wait_for("the output to be closed", || (Arc::strong_count(&output.0) == 1).then_some(()));
    assert!(output.profile().samples.len() < 900);
}

#[test]
fn a_failed_output_is_reported() {
    let sandbox = with_workload("");
    let program = sandbox.start(&mut sandbox.shell("exec ./workload requests 0"));
    let profiler =
        Profiler::start(options(&[&program]), File::create("/dev/full").unwrap()).unwrap();
    profiler.flush();
    assert!(
        profiler.stop().to_string().contains("stopped early: its output failed: No space left")
    );
}

#[test]
#[ignore = "needs root"]
fn samples_wait_for_late_maps_alone_and_are_skipped_until_those_come() {
    let (sandbox, output) = (with_workload(""), Shared::default());
    let start = || sandbox.start(&mut sandbox.shell_as_nobody("exec ./workload requests 100"));
    let (mut late, mut prompt) = (start(), start());
    let providers = Arc::new([&late, &prompt].map(|program| {
        let pid = program.child.id();
        (pid, Mutex::new(File::open(format!("/proc/{pid}/maps")).unwrap()))
    }));
    let (stall, asked) = (providers[0].1.lock().unwrap(), providers.clone());
    let open_maps = Arc::new(move |wanted| {
        let (_, maps) = asked.iter().find(|(pid, _)| *pid == wanted)?;
        maps.lock().unwrap().try_clone().ok()
    });
    let options = Options { open_maps: Some(open_maps), ..options(&[&late, &prompt]) };
    // perf goes by the real ids and /proc by the effective ones, which the profiler's threads inherit.
    let start_with_split_ids = || {
        set_thread_res_gid(Gid::from_raw(NOBODY), Gid::from_raw(NOBODY - 1), None).unwrap();
        set_thread_res_uid(Uid::from_raw(NOBODY), Uid::from_raw(NOBODY), None).unwrap();
        // The other tests' rings count against this process's locked memory.
        let effective = CapabilitySet::IPC_LOCK;
        set_capabilities(None, CapabilitySets { effective, ..capabilities(None).unwrap() })
            .unwrap();
        Profiler::start(options, output.clone()).unwrap()
    };
    let profiler = std::thread::scope(|scope| scope.spawn(start_with_split_ids).join().unwrap());
    request_work(&mut late);
    request_work(&mut prompt);
    profiler.flush();
    let profile = output.profile();
    profile.assert_stacks(&WORK);
    assert!(profile.samples.iter().all(|sample| sample.pid == prompt.child.id()));
    assert!(profile.missing[Loss::NoMaps.cause()] > 50);

    assert_eq!(profiler.summary().losses[&Loss::NoMaps], profile.missing[Loss::NoMaps.cause()]);

    drop(stall);
    request_work(&mut late);
    profiler.stop();
    let mut profile = output.profile();
    profile.samples.retain(|sample| sample.pid == late.child.id());
    profile.assert_stacks(&WORK);
}
