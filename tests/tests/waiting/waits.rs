//! What a wait says, and how many waits are seen.

use crate::support::{EITHER, Lab, Perf, assert_split, is_in};
use fxtrace_format::stacks::{Kind, Sample, WaitClass};
use fxtrace_tests::Perfetto;
use std::time::{Duration, Instant};

/// Checks the waits of `stuck`, which printed `said`.
fn assert_objects(lab: &Lab, said: &str) {
    use WaitClass::*;
    let numbers: Vec<u32> = said.split(' ').map_while(|word| word.parse().ok()).collect();
    let (pid, peer, address) = (numbers[0], Some(numbers[1]), format!("127.0.0.1:{}", numbers[2]));
    let locked = lab.sandbox.path("locked").canonicalize().unwrap().display().to_string();
    let waits = lab.samples(Kind::Wait);
    for (function, syscall, class, object, peer_pid) in [
        ("on_pipe", "read", Pipe, "", peer),
        ("on_tcp", "recv", Socket, &*address, peer),
        ("on_unix", "poll", Socket, "stuck.sock", peer),
        ("on_accept", "accept", Connection, &address, None),
        ("on_mutex", "futex", Lock, "", None),
        ("on_timer", "nanosleep", Timer, "", None),
        ("on_select", "select", Timer, "", None),
        ("on_child", "wait", Child, "", peer),
        ("on_file_lock", "flock", File, &locked, None),
        ("on_fifo", "open", Pipe, "fifo", None),
        ("on_events", "epoll", Events, "", None),
    ] {
        let longest = waits.iter().filter(|it| is_in(it, function)).max_by_key(|it| it.weight);
        let Sample { wait: Some(wait), stack, .. } = longest.expect(function) else { panic!() };
        let cause = &wait.cause;
        assert!(cause.syscall.contains(syscall), "{function}: {cause:?}");
        assert_eq!(
            (cause.class, &*cause.object, wait.peer_pid),
            (class, object, peer_pid),
            "{function}"
        );
        assert!(!stack[0].function.starts_with("[cut"), "{function}: {}", stack[0].function);
        assert_eq!(wait.holder_tid, (class == Lock).then_some(pid), "{function}");
    }
}

#[test]
fn each_wait_has_its_stack_its_call_and_its_object() {
    for perf in EITHER {
        let lab = Lab::new(perf, &["stuck"]);
        assert_objects(&lab, &lab.record("-- ./stuck 1000").stdout);
    }
}

#[test]
#[ignore = "needs root, or no Yama"]
fn attaching_to_a_hung_program_says_where_it_hangs_and_wakes_no_thread() {
    for perf in EITHER {
        let lab = Lab::new(perf, &["stuck"]);
        let stuck = lab.start(&mut lab.sandbox.command(lab.sandbox.path("stuck")));
        let pid = stuck.child.id();
        let turns = || {
            let threads = fxtrace_ipc::procfs::threads(pid).into_iter();
            let is_blocked = |tid| fxtrace_ipc::procfs::blocked_call(pid, tid).unwrap().is_some();
            let totals = |tid| fxtrace_ipc::procfs::scheduler_totals(pid, tid).map(|it| it.turns);
            threads.map(|tid| totals(tid).filter(|_| is_blocked(tid))).collect::<Option<Vec<_>>>()
        };
        let before = fxtrace_tests::wait_for("the threads to block", turns);
        lab.record(&format!("--duration 1s --pid {pid}"));
        assert_objects(&lab, &stuck.stdout());
        assert_eq!(turns(), Some(before));
        let report = lab.report("out.fxt");
        let mut waits = report["waits"].as_array().unwrap().iter();
        assert!(
            waits.any(|it| it["function"] == "on_mutex" && it["unfinished"] == 1),
            "{report:#}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn with_privilege_a_wait_has_the_kernel_s_frames() {
    let lab = Lab::new(Perf::AsAllowed, &["stuck"]);
    lab.record("-- ./stuck 300");
    let waits = lab.samples(Kind::Wait);
    let stack = &waits.iter().find(|it| is_in(it, "on_pipe")).unwrap().stack;
    let in_kernel = stack.iter().skip_while(|frame| frame.module.path != "[kernel]");
    assert!(in_kernel.clone().all(|frame| frame.module.path == "[kernel]"), "{stack:?}");
    assert!(in_kernel.into_iter().any(|frame| frame.function.ends_with("pipe_read")), "{stack:?}");
}

/// Runs `work`, and also says whether a sleeping thread always woke on time meanwhile.
fn with_punctuality<T: Send>(work: impl FnOnce() -> T + Send) -> (T, bool) {
    std::thread::scope(|scope| {
        let (worker, mut is_punctual) = (scope.spawn(work), true);
        while !worker.is_finished() {
            let began = Instant::now();
            std::thread::sleep(Duration::from_millis(1));
            is_punctual &= began.elapsed() < Duration::from_millis(5);
        }
        (worker.join().unwrap(), is_punctual)
    })
}

#[test]
fn nearly_every_wait_of_20_ms_has_a_stack() {
    for perf in EITHER {
        let lab = Lab::new(perf, &["splits"]);
        let (_, is_punctual) = with_punctuality(|| lab.record("-- ./splits wait 25 20000"));
        let waits = lab.samples(Kind::Wait);
        let count = waits.iter().filter(|it| is_in(it, "first") || is_in(it, "second")).count();
        let least = if is_punctual { 99 } else { 50 };
        assert!((least..=100).contains(&count), "{perf:?}: {count}, of at least {least}");
    }
}

#[test]
fn short_waits_keep_their_split() {
    for perf in EITHER {
        let lab = Lab::new(perf, &["splits"]);
        // Polling, and a busy machine, make for fewer looks.
        let has_perf = perf == Perf::AsAllowed && fxtrace_profiler::diagnose().is_ok();
        let (outcome, is_punctual) = with_punctuality(|| lab.record("-- ./splits wait 2000 500"));
        let points = if has_perf && is_punctual { 3.0 } else { 10.0 };
        assert_split(&lab.samples(Kind::Wait), &outcome, points);
    }
}

#[test]
#[ignore = "needs perf"]
fn waits_that_no_look_found_are_counted_without_a_stack() {
    let lab = Lab::new(Perf::AsAllowed, &["splits"]);
    lab.record("-- ./splits wait 1 100").said("without");
    let waits = lab.samples(Kind::Wait);
    assert!(waits.iter().map(|it| it.weight).sum::<u64>() >= 300_000, "{waits:?}");
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_shows_a_long_wait_with_its_stack() {
    for perf in EITHER {
        let lab = Lab::new(perf, &["stuck"]);
        lab.record("-- ./stuck 300");
        let [shown, sampled] = Perfetto::new(lab.sandbox.path("out.fxt")).numbers([
            "select count(*) from slice where name like 'flock: %/locked'
                and extract_arg(arg_set_id, 'debug.stack') like '%on_file_lock%'",
            "select count(*) from perf_sample join thread using (utid) where thread.name = 'stuck'
                and not is_main_thread",
        ]);
        assert!(shown == 1 && sampled < 10, "{shown} {sampled}");
    }
}
