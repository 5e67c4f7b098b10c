//! Whatever the samples miss, the summary and the file say so, and their times are true.

use crate::support::{Lab, Profile, interrupt, request_work, with_workload};
use fxtrace_tests::{Sandbox, program};

fn with_setuid_workload() -> Sandbox {
    let sandbox = with_workload("");
    let script = "chmod 755 .; cp workload setuid; chown 65533 setuid; chmod 4755 setuid";
    sandbox.run(&mut sandbox.shell(script)).succeeded();
    sandbox
}

fn sampled_ns(profile: &Profile) -> u64 {
    profile.samples.iter().map(|sample| sample.weight).sum()
}

#[test]
#[ignore = "needs root"]
fn a_setuid_child_is_named_and_its_time_is_counted() {
    let sandbox = with_setuid_workload();
    let (profile, outcome) =
        sandbox.record("--sample -- sh -c './setuid named 300; ./workload named 100'");
    outcome.said("the trace lacks the samples of setuid (pid ").said("is not in the profile");
    assert!(
        matches!(&*profile.lacks, [only] if only.cause.contains("setuid")),
        "{:?}",
        profile.lacks
    );
    assert!(profile.cpu_ns >= sampled_ns(&profile) + 250_000_000, "{}\n{profile}", profile.cpu_ns);
}

#[test]
#[ignore = "needs root"]
fn a_setuid_command_is_explained() {
    let (profile, outcome) = with_setuid_workload().record("--sample -- ./setuid named 100");
    outcome.said("the trace lacks the samples of setuid").said("a program that is setuid");
    assert!(profile.lacks.len() == 1 && profile.cpu_ns >= 100_000_000, "{}", profile.cpu_ns);
}

#[test]
#[ignore = "needs root"]
fn the_whole_machine_includes_setuid_programs() {
    let (profile, _) = with_setuid_workload().record("--sample --all -- ./setuid forks 100");
    assert!(profile.through(&["forks", "forked_work"]).len() > 50, "{profile}");
    assert_eq!(profile.lacks, []);
}

#[test]
fn processes_that_really_exit_are_not_called_missing() {
    let line = "--sample -- sh -c 'for i in $(seq 40); do ./workload forks 1; done'";
    let (profile, _) = with_workload("").record(line);
    assert!(profile.lacks.iter().all(|it| !it.what.contains("samples")), "{:?}", profile.lacks);
}

#[test]
fn an_attach_counts_only_the_cpu_time_of_its_window() {
    let sandbox = with_workload("");
    let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 300"));
    let pid = program.child.id();
    request_work(&mut program);
    let used_ns = || {
        let totals = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
        totals.split(' ').next().unwrap().parse::<u64>().unwrap()
    };
    let before_ns = used_ns();
    let recording = sandbox.attach_to(&program, "--sample --no-sched -o out.fxt");
    request_work(&mut program);
    interrupt(recording);
    let (cpu_ns, real_ns) = (sandbox.profile("out.fxt").cpu_ns, used_ns() - before_ns);
    // Samples can stand for more, since their clock runs on while a hypervisor has the CPU.
    assert!((real_ns * 9 / 10..real_ns * 7 / 4).contains(&cpu_ns), "{cpu_ns} of {real_ns}");
}

#[test]
#[ignore = "needs root"]
fn time_namespaces_shift_no_sample_and_no_switch() {
    let sandbox = with_workload("");
    let now_ns = || {
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
        (uptime.split(' ').next().unwrap().parse::<f64>().unwrap() * 1e9) as u64
    };
    let shifted = "unshare --time --fork --monotonic 86400 --boottime";
    let record = "\"$TRACE\" record --sample -o out.fxt --";
    for script in [
        format!("{shifted} 5000 {record} ./workload naps 100"),
        format!("{shifted} -5 {record} ./workload naps 100"),
        format!("{record} {shifted} 5000 ./workload naps 100"),
    ] {
        let began_ns = now_ns();
        sandbox.run(&mut sandbox.shell(&script)).succeeded();
        let (window, profile) = (began_ns..now_ns() + 10_000_000, sandbox.profile("out.fxt"));
        profile.assert_stacks(&["_start", "naps", "burn"]);
        let samples = profile.samples.iter().chain(&profile.waits).map(|sample| sample.time_ns);
        let mut times = samples.chain(profile.schedule.iter().map(|event| event.time_ns));
        assert_eq!(times.find(|time_ns| !window.contains(time_ns)), None, "{script}: {window:?}");
    }
}

#[test]
#[ignore = "needs QEMU, BusyBox, cpio and Debian's package lists"]
fn cpus_that_come_online_are_sampled() {
    let sandbox = with_workload("");
    std::os::unix::fs::symlink(program("trace-under-test"), sandbox.path("trace")).unwrap();
    let tests = env!("CARGO_MANIFEST_DIR");
    let mut machine = sandbox.command(format!("{tests}/stock-kernel/run"));
    machine.arg(format!("{tests}/fixtures/sampling/late-cpu.sh")).args(["trace", "workload"]);
    // An emulated machine can take longer than the sandbox waits.
    let output = machine.env("CPUS", "2").output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(said.matches("sampled on the late CPU").count(), 3, "{said}");
}
