//! A summary names what is missing and why, and the options that mask secrets.

use crate::stage::Stage;
use fxtrace_tests::{Sandbox, program};

#[test]
fn a_trigger_that_matched_nothing_or_cannot_be_parsed_is_named() {
    let sandbox = Sandbox::default();
    let options = "-o t.fxt --trigger span:otuer:5ms --trigger span:inner:1h --trigger alert:fier --trigger crash";
    let outcome = sandbox
        .record(options, "work=1 alert=fire")
        .succeeded()
        .said("span:otuer:5ms matched nothing: no recorded span was called 'otuer'; did you mean 'outer'")
        .said("no alert was called 'fier'; did you mean 'fire'");
    assert_eq!(outcome.stderr.matches("matched nothing").count(), 2, "{outcome:?}");
    for trigger in ["span:outer", "span:outer:5", "slow:50ms", "span:outer{number=1}:5ms"] {
        let outcome = sandbox.record(&format!("-o t.fxt --trigger {trigger}"), "work=1");
        outcome.said(trigger);
    }
}

#[test]
fn advice_fits_the_cause_of_a_drop() {
    let sandbox = Sandbox::default();
    let advice = |options, steps| {
        let outcome = sandbox.record(&format!("-o t.fxt {options}"), steps).succeeded();
        let lines = outcome.stderr.lines().filter(|line| line.contains("events were dropped"));
        lines.collect::<Vec<_>>().join("\n")
    };
    let full = advice("--buffering-mode oneshot --buffer-size 64KiB", "work=5000");
    assert!(full.contains("the recording's buffer was full; try a larger --buffer-size"), "{full}");
    let deep = advice("", "recurse=5000");
    assert!(deep.contains("too many spans were open") && !deep.contains("buffer"), "{deep}");
}

#[test]
fn redact_adds_keys_and_no_redact_masks_none() {
    let sandbox = Sandbox::default();
    let recorded = |options: &[&str]| {
        let mut command = sandbox.trace("record -o t.fxt");
        command.args(options).arg("--").arg(program("scripted")).arg("login");
        let summary = sandbox.run(&mut command).succeeded().stderr;
        let trace =
            String::from_utf8_lossy(&std::fs::read(sandbox.path("t.fxt")).unwrap()).into_owned();
        (
            ["hunter2", "ada@example.org", "Ada"].map(|value| trace.contains(value)),
            summary.contains("masked secrets"),
        )
    };
    assert_eq!(recorded(&[]), ([false, true, true], true));
    assert_eq!(recorded(&["--redact", "Email, phone,"]), ([false, false, true], true));
    assert_eq!(recorded(&["--no-redact"]), ([true, true, true], false));
    sandbox.record("--redact e*", "").exited_with(2).said("without patterns");
    sandbox.record("--redact email --no-redact", "").exited_with(2).said("cannot be used with");
}
