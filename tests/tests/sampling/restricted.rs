//! Machines that allow less. These tests expect the usual kernel.perf_event_paranoid of 2.

use crate::support::{Lab, interrupt, request_work, with_workload};
use fxtrace_tests::{Perfetto, Sandbox, program};

#[test]
#[ignore = "needs root"]
fn without_privilege_user_code_is_sampled_and_the_rest_is_owned_up_to() {
    let sandbox = with_workload("");
    let script = "\"$TRACE\" record --sample -o out.fxt -- sh -c './workload named 100; ./workload zeros 300'";
    let outcome = sandbox.run(&mut sandbox.shell_as_nobody(script)).succeeded();
    let profile = sandbox.profile("out.fxt");
    profile.assert_stacks(&["_start", "main", "original_work"]);
    assert!(profile.samples.len() < 200, "{profile}");
    outcome
        .said("of stacks are complete")
        .said("is not in the profile")
        .said("hides time in system calls");
}

#[test]
#[ignore = "needs root"]
fn rings_shrink_to_fit_the_limit_on_locked_memory() {
    // The outer recording takes the allowance that each user has beside the limit.
    let record = "\"$TRACE\" record --sample";
    let kib = "$((80 * $(getconf _NPROCESSORS_ONLN)))";
    let script = format!(
        "ulimit -l {kib}; {record} -o outer.fxt -- {record}=100 -o inner.fxt -- ./workload named 600"
    );
    let sandbox = with_workload("");
    sandbox.run(&mut sandbox.shell_as_nobody(&script)).succeeded();
    for file in ["outer.fxt", "inner.fxt"] {
        sandbox.profile(file).assert_stacks(&["_start", "main", "original_work"]);
    }
}

#[test]
#[ignore = "needs root"]
fn what_is_not_allowed_is_explained() {
    let sandbox = with_workload("");
    let roots = sandbox.start(&mut sandbox.shell("exec ./workload requests 0"));
    for (options, status, message) in [
        ("--sample --all".to_owned(), 1, "--all needs privilege; run as root or with CAP_PERFMON"),
        ("--sample=99999999 -- true".to_owned(), 1, "kernel.perf_event_max_sample_rate"),
        (format!("--sample --duration 10ms --pid {}", roots.child.id()), 0, "may not be profiled"),
    ] {
        let script = format!("\"$TRACE\" record -o out.fxt {options}");
        sandbox.run(&mut sandbox.shell_as_nobody(&script)).said(message).exited_with(status);
        assert_eq!(sandbox.path("out.fxt").exists(), status == 0);
    }
}

#[test]
fn where_perf_is_denied_polling_takes_over_and_says_so_once() {
    let sandbox = with_workload("");
    sandbox.compile("deny-perf.c -o deny-perf");
    let record = "WORKLOAD_SLOWDOWN=1 ./deny-perf \"$TRACE\" record --sample";
    let outcome = sandbox
        .run(&mut sandbox.shell(&format!("{record} -o out.fxt -- ./workload naps 600")))
        .succeeded();
    assert_eq!(outcome.stderr.matches("seccomp").count(), 1, "{outcome:#?}");
    let profile = sandbox.profile("out.fxt");
    profile.assert_stacks(&["_start", "naps", "burn"]);
    assert!(!profile.schedule.is_empty() && !profile.waits.is_empty());
    assert!(
        matches!(&*profile.lacks, [only] if only.cause.contains("polled")),
        "{:?}",
        profile.lacks
    );

    // Polling cannot count events, so the file says why it has no samples.
    let faults = format!("{record} -o faults.fxt --sample-event page-faults -- true");
    sandbox.run(&mut sandbox.shell(&faults)).succeeded().said("seccomp");
    let profile = sandbox.profile("faults.fxt");
    assert!(profile.samples.is_empty() && profile.lacks[0].cause.contains("seccomp"));
}

#[test]
#[ignore = "needs gcc and Perfetto"]
fn where_perf_is_denied_spans_are_still_recorded() {
    let sandbox = Sandbox::default();
    sandbox.compile("deny-perf.c -o deny-perf");
    let script = format!(
        "./deny-perf \"$TRACE\" record --sample -o out.fxt -- {:?}",
        program("sampling-spans")
    );
    sandbox.run(&mut sandbox.shell(&script)).succeeded().said("seccomp").said("--cap-add PERFMON");
    let perfetto = Perfetto::new(sandbox.path("out.fxt"));
    assert_eq!(perfetto.numbers(["select count(*) from slice where name = 'tick'"]), [400]);
    sandbox
        .run(&mut sandbox.shell("./deny-perf \"$TRACE\" doctor"))
        .said("seccomp")
        .said("--cap-add PERFMON");
}

#[test]
fn the_limit_on_descriptors_is_raised_for_nobody_else() {
    let sandbox = with_workload("");
    let record = "ulimit -Sn 300; exec \"$TRACE\" record --sample -o out.fxt";
    let launched = sandbox.run(&mut sandbox.shell(&format!("{record} -- sh -c 'ulimit -Sn'")));
    assert_eq!(launched.succeeded().stdout, "300\n");

    let program = sandbox.start(&mut sandbox.shell("exec ./workload requests 0"));
    let recording =
        sandbox.attach(&mut sandbox.shell(&format!("{record} --pid {}", program.child.id())));
    let limit =
        format!("prlimit --nofile --noheadings --output SOFT --pid {}", recording.child.id());
    assert_eq!(sandbox.run(&mut sandbox.shell(&limit)).stdout.trim(), "300");
    interrupt(recording);
}

#[test]
#[ignore = "needs perf"]
fn what_the_kernel_lost_is_counted_even_at_the_very_end() {
    for works_again in [true, false] {
        let sandbox = with_workload("");
        let mut program = sandbox.start(&mut sandbox.shell("exec ./workload requests 1000"));
        let recording = sandbox.attach_to(&program, "--sample -o out.fxt");
        recording.signal("STOP");
        request_work(&mut program);
        recording.signal("CONT");
        if works_again {
            request_work(&mut program);
        }
        interrupt(recording).said("the kernel's ring was full");
        let profile = sandbox.profile("out.fxt");
        let accounted = profile.samples.len() as u64 + profile.missing.values().sum::<u64>();
        assert!(profile.missing["the kernel's ring was full"] > 0, "{profile}");
        assert!(accounted >= if works_again { 1900 } else { 950 }, "{profile}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_provider_hands_over_maps_that_the_profiler_may_not_open() {
    let sandbox = Sandbox::default();
    sandbox.run(sandbox.command("cp").arg(program("sampling-spans")).arg("spans")).succeeded();
    let mut provider = sandbox.start(&mut sandbox.shell_as_nobody("exec ./spans requests"));
    let pid = provider.child.id();
    // In a mount namespace of the recording's own, a file that nobody may read stands in for the maps.
    let script =
        format!("! cat /proc/{pid}/maps; exec \"$TRACE\" record --sample -o out.fxt --pid {pid}");
    let cover =
        format!("install -m 0 /dev/null closed; mount --bind closed /proc/{pid}/maps; exec \"$@\"");
    let recording = sandbox.attach(
        &mut sandbox
            .shell_as_nobody_after(&["unshare", "--mount", "sh", "-ec", &cover, "-"], &script),
    );
    request_work(&mut provider);
    interrupt(recording);
    sandbox.profile("out.fxt").assert_stacks(&["_start", "sampling_spans::tick"]);
}
