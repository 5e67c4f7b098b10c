//! The summary and `doctor` say what hides spans, and what to change.

use crate::programs::{Program, launch, record_round, trace};
use fxtrace_tests::{Sandbox, wait_for};

const FILTERED: &str = "own log filter turns off the spans 'noisy span' in noisy: widen the filter";
const DEBUG_IS_OFF: &str = "turns off debug spans, such as tower-http's default request span";
const BY_LEVEL: &str = "spans 'debug future' in subscribers_fixture::work: add --level debug";
const NO_LAYER: &str = "uses the tracing crate without fxtrace's layer";
const ALL: [&str; 4] = [FILTERED, DEBUG_IS_OFF, BY_LEVEL, NO_LAYER];

/// Each set-up and wiring, with what is said of it at the default level.
const CASES: [(&str, &str, &[&str]); 5] = [
    ("global", "layer", &[FILTERED, DEBUG_IS_OFF]),
    ("per-layer", "layer", &[FILTERED, DEBUG_IS_OFF]),
    ("global", "subscriber", &[BY_LEVEL]),
    ("alone", "layer", &[BY_LEVEL]),
    ("global", "init", &[NO_LAYER]),
];

fn causes_in(text: &str) -> Vec<&'static str> {
    ALL.into_iter().filter(|cause| text.contains(cause)).collect()
}

#[test]
fn the_summary_names_the_cause_for_a_launched_program() {
    for (setup, wiring, causes) in CASES {
        let summary = launch(&Sandbox::default(), setup, wiring, "info").stderr;
        assert_eq!(causes_in(&summary), causes, "{setup} {wiring}: {summary}");
    }
}

#[test]
fn the_list_is_whole_when_the_sdks_thread_sends_it_during_exit() {
    for _ in 0..30 {
        let outcome = launch(&Sandbox::default(), "late-spans", "layer", "info");
        outcome.said(DEBUG_IS_OFF).said("and 23 more");
    }
}

#[test]
fn doctor_and_the_summary_name_the_cause_for_a_running_program() {
    for (setup, wiring, causes) in CASES {
        let sandbox = Sandbox::default();
        let program = Program::start(&sandbox, setup, wiring);
        let doctor = format!("doctor --pid {}", program.running.child.id());
        wait_for("the diagnosis", || {
            let diagnosis = sandbox.run(&mut trace(&sandbox, &doctor)).succeeded().stdout;
            (causes_in(&diagnosis) == causes).then_some(())
        });
        let summary = record_round(&sandbox, "info", &mut [program]).stderr;
        assert_eq!(causes_in(&summary), causes, "{setup} {wiring}: {summary}");
    }
}

#[test]
fn a_filter_that_is_stricter_than_the_level_is_named() {
    let sandbox = Sandbox::default();
    launch(&sandbox, "errors-only", "layer", "info").said("turns off warn and more verbose spans");
    launch(&sandbox, "global", "layer", "debug").said("turns off debug and more verbose spans");
}

#[test]
fn nothing_is_said_when_the_recording_gets_every_span() {
    let summary = launch(&Sandbox::default(), "errors-only", "subscriber", "trace").stderr;
    assert!(!summary.contains("spans") && !summary.contains("fxtrace::"), "{summary}");
}

#[test]
fn spans_outside_the_categories_are_not_named() {
    let summary = launch(&Sandbox::default(), "global", "layer", "info --categories db").stderr;
    assert_eq!(causes_in(&summary), [DEBUG_IS_OFF], "{summary}");
}

#[test]
fn a_program_that_never_calls_the_sdk_is_told_of_the_wrapper() {
    let sandbox = Sandbox::default();
    launch(&sandbox, "global", "none", "info").said("fxtrace::subscriber");
    let program = Program::start(&sandbox, "global", "none");
    let doctor = format!("doctor --pid {}", program.running.child.id());
    sandbox.run(&mut trace(&sandbox, &doctor)).exited_with(1).said("fxtrace::subscriber");
}
