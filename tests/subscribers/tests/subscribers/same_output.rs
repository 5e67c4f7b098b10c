//! Runs each set-up without fxtrace, and then with it: idle, and recorded at each level.

use crate::programs::{Program, launch, names, record_round};
use fxtrace_tests::Sandbox;

const LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

#[track_caller]
fn assert_same(actual: &str, expected: &str, case: &str) {
    let difference = actual.lines().zip(expected.lines()).find(|(left, right)| left != right);
    assert_eq!(difference, None, "{case}: with fxtrace, and without");
    assert_eq!(actual.len(), expected.len(), "{case}");
}

fn check(setup: &str) {
    let sandbox = Sandbox::default();
    let mut wirings = vec!["none", "layer", "subscriber", "both"];
    wirings.extend((setup != "finish").then_some("layer-first"));

    let mut programs: Vec<_> =
        wirings.iter().map(|it| Program::start(&sandbox, setup, it)).collect();
    for level in LEVELS {
        record_round(&sandbox, level, &mut programs);
    }
    assert!(names(&sandbox)["trace span"] >= 4, "two from each of the wrapped subscribers");
    programs.iter_mut().for_each(Program::run_round);
    let outputs: Vec<_> = programs.into_iter().map(Program::output).collect();
    assert!(outputs[0].contains("subscribers_fixture::work"), "{}", outputs[0]);
    for (output, wiring) in outputs.iter().zip(&wirings).skip(1) {
        assert_same(output, &outputs[0], &format!("{wiring}, attached"));
    }

    let expected = Program::start(&sandbox, setup, "none").output();
    for (wiring, level) in [("layer", "debug"), ("subscriber", "info"), ("subscriber", "trace")] {
        let output = launch(&sandbox, setup, wiring, level).stdout;
        assert_same(&output, &expected, &format!("{wiring}, launched at {level}"));
    }
}

macro_rules! setups {
    ($($name:ident),*) => {
        mod output_is_the_same {
            $(#[test]
            fn $name() {
                super::check(&stringify!($name).replace('_', "-"));
            })*
        }
    };
}

setups! {
    unfiltered, per_layer, errors_only, global, middle, finish, json_global, json_per_layer, two_logs,
    by_span, sampled, reload_global, reload_per_layer, vec, vec_unfiltered, vec_global, joined,
    opentelemetry, opentelemetry_global, scoped, alone_and_second, global_and_second
}

#[test]
fn opentelemetry_keeps_its_trace_id_inside_a_debug_span() {
    let output = launch(&Sandbox::default(), "opentelemetry", "subscriber", "debug").stdout;
    let (_, trace_id) =
        output.split_once(r#"trace_id=""#).expect("the helper's field is in the log");
    assert_ne!(u128::from_str_radix(&trace_id[..32], 16), Ok(0));
}

#[test]
fn the_layer_records_what_the_programs_filters_let_through() {
    for setup in ["per-layer", "global", "finish"] {
        let sandbox = Sandbox::default();
        launch(&sandbox, setup, "layer", "trace");
        let names = names(&sandbox);
        let has = |name| names.contains_key(name);
        assert!(
            ["request", "child", "after enabled", "a record"].into_iter().all(has),
            "{names:?}"
        );
        assert!(!["helper", "noisy span", "debug event"].into_iter().any(has), "{names:?}");
    }
}

#[test]
fn the_wrapper_records_each_span_once_whatever_the_filters() {
    for (setup, wiring) in
        [("errors-only", "subscriber"), ("global", "both"), ("finish", "subscriber")]
    {
        let sandbox = Sandbox::default();
        let mut program = [Program::start(&sandbox, setup, wiring)];
        let mut counts = |level| {
            record_round(&sandbox, level, &mut program);
            let names = names(&sandbox);
            ["noisy span", "helper", "debug event", "trace span"].map(|it| names.get(it).copied())
        };
        assert_eq!(counts("debug"), [Some(2), Some(2), Some(2), None], "{setup}");
        assert_eq!(counts("info"), [Some(2), None, None, None], "{setup}");
        assert_eq!(counts("trace"), [Some(2); 4], "{setup}");
    }
}

#[test]
fn the_only_layer_follows_the_recording() {
    for setup in ["alone", "alone-optional", "alone-boxed", "alone-in-vec"] {
        let sandbox = Sandbox::default();
        record_round(&sandbox, "debug", &mut [Program::start(&sandbox, setup, "layer")]);
        let names = names(&sandbox);
        let has = |name| names.contains_key(name);
        assert!(
            ["request", "helper", "select 1", "a debug record"].into_iter().all(has),
            "{setup}"
        );
        assert!(!has("trace span"), "{setup}");
    }
}
