//! One way of waiting at a time.

use crate::{matches, report, trace};
use fxtrace_tests::{Sandbox, wait_for};
use std::process::Stdio;

const FIXTURE: &str = env!("CARGO_BIN_EXE_awaits-fixture");

/// Such as `awaits.rs:12`, for the line that the fixture marks with `case`.
fn marked_line(case: &str) -> Option<String> {
    let is_marked = |line: &str| {
        let marks = line.split_once(" // ").filter(|(code, _)| !code.trim().is_empty());
        marks.is_some_and(|(_, marks)| marks.split(' ').any(|mark| mark == case))
    };
    let number = include_str!("../../src/awaits.rs").lines().position(is_marked)? + 1;
    Some(format!("awaits.rs:{number}"))
}

fn explain(options: &str, case: &str) -> String {
    let sandbox = Sandbox::default();
    let mut record = trace(&sandbox, &format!("record {options} -o out.fxt --"));
    sandbox.run(record.args([FIXTURE, case])).succeeded();
    report(&sandbox, "out.fxt --span subject")
}

#[track_caller]
fn assert_cause(text: &str, pattern: &str) {
    let cause = text.lines().find_map(|line| line.strip_prefix("  Cause: "));
    assert!(cause.is_some_and(|cause| matches(cause, pattern)), "not {pattern}:\n{text}");
}

#[track_caller]
fn assert_explained(case: &str, pattern: &str) {
    let text = explain("--sample", case);
    assert_cause(&text, pattern);
    if let Some(line) = marked_line(case) {
        let site = format!("    it awaited *at *{line}");
        assert!(text.lines().any(|it| matches(it, &site)), "not at {line}:\n{text}");
    }
}

#[test]
fn select_is_explained_by_the_branch_that_ends_it() {
    assert_explained("timeout", "awaiting a timer in subject");
    assert_explained(
        "in-time",
        "waiting on a channel*woken by producer, which was awaiting a timer",
    );
}

#[test]
fn futures_unordered_waits_for_its_last_member() {
    assert_explained(
        "unordered",
        "waiting in subject for a lock that holder held*awaiting a timer",
    );
}

#[test]
fn a_branch_of_join_does_not_take_the_cause_of_the_other() {
    assert_explained("join", "waiting in subject for a lock that holder held");
}

#[test]
fn a_broadcast_leads_to_its_sender() {
    assert_explained(
        "broadcast",
        "waiting on a channel*woken by publisher, which was awaiting a timer",
    );
}

#[test]
fn a_chain_of_locks_is_followed_to_its_end() {
    for case in ["locks", "one-thread-locks"] {
        assert_explained(
            case,
            "*a lock behind nearest*behind middle*that last held*awaiting a timer",
        );
    }
}

#[test]
fn those_ahead_in_the_queue_for_a_lock_are_not_blamed() {
    assert_explained("queue", "waiting in subject for a lock that holder held");
}

#[test]
fn a_task_without_a_span_that_holds_the_only_worker_is_named_by_its_stack() {
    assert_explained("one-thread-hog", "waiting for a worker: a task held*mostly in *crunch");
}

#[test]
fn a_join_leads_to_the_task_that_was_joined() {
    assert_explained(
        "spawned",
        "waiting for a spawned task*fetch, which was awaiting a timer in fetch",
    );
}

#[test]
fn a_sender_that_is_a_plain_thread_is_followed() {
    assert_explained("thread", "waiting on a channel*which was *computing*mostly in *crunch");
}

#[test]
fn another_executor_is_explained_too() {
    assert_explained("smol", "waiting in subject for a lock that holder held*awaiting a timer");
}

#[test]
fn without_stacks_the_waker_is_still_named() {
    let text = explain("", "broadcast");
    assert_cause(&text, "not ready in subject, until woken by publisher, which was not ready");
    assert!(text.contains("To learn more, record with --sample"), "{text}");
}

#[test]
fn without_wake_ups_no_neighbour_is_blamed() {
    let text = explain("--sample", "unwatched");
    assert_cause(&text, "unknown: no wake-up was recorded");
    assert!(text.contains("fxtrace::watch("), "{text}");
}

#[test]
fn a_future_that_hung_before_each_recording_shows_its_age_and_its_line() {
    let sandbox = Sandbox::default();
    let program = sandbox.spawn(sandbox.command(FIXTURE).arg("hung").stdin(Stdio::piped()));
    program.wait_for_text("ready");
    let record =
        format!("record --sample --pid {} --duration 200ms -o out.fxt", program.child.id());
    let expected = format!(
        "*Still waiting*watch in* s old*awaits a channel at*{}",
        marked_line("hung").unwrap()
    );
    for _ in 0..2 {
        wait_for("the future's await site", || {
            sandbox.run(&mut trace(&sandbox, &record)).succeeded();
            matches(&report(&sandbox, "out.fxt"), &expected).then_some(())
        });
    }
    program.finish().succeeded();
}
