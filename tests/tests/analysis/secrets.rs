//! `trace cut --redact` and `--drop-args`.

use crate::script::{Script, number, text};
use crate::{assert_says, json, printed};
use fxtrace_format::conventions::TASK_ARGUMENT;
use fxtrace_format::record::EventKind;
use fxtrace_tests::Sandbox;

const VALUES: [&str; 7] =
    ["hunter2", "ann@mail", "s3ssion", "select", "in-a-log", "overflowed", "/order"];

fn sandbox() -> Sandbox {
    let mut script = Script::new();
    let arguments = [
        number(TASK_ARGUMENT, 1),
        text("password", "hunter2"),
        text("user_email", "ann@mail"),
        text("route", "/order"),
        text("fxtrace.more", "sql=\"overflowed\""),
    ];
    script.event(EventKind::Begin, 0, "login", 0, &arguments);
    let message = "retrying with api_key=in-a-log";
    script.event(EventKind::Instant, 1, message, 0, &[text("message", message)]);
    script.event(EventKind::Counter, 2, "heap", 0, &[number("bytes", 7)]);
    script.event(
        EventKind::End,
        10,
        "",
        0,
        &[text("Set-Cookie", "s3ssion"), text("sql", "select")],
    );
    script.poll(20..30, "login", 1).life(0..30, "login", 1).sandbox()
}

#[test]
fn secrets_leave_the_file_and_all_else_stays() {
    let sandbox = sandbox();
    let original = json(&sandbox, "report t.fxt");
    for (options, kept) in [
        ("--redact", "ann@mail select overflowed /order"),
        ("--redact email,task --to 5us --from 0s", "select overflowed /order"),
        ("--drop-args sql,route", "hunter2 ann@mail s3ssion in-a-log"),
        ("--drop-args", ""),
    ] {
        printed(&sandbox, &format!("cut t.fxt {options} -o out"));
        let bytes =
            String::from_utf8_lossy(&std::fs::read(sandbox.path("out")).unwrap()).into_owned();
        let found: Vec<_> = VALUES.into_iter().filter(|value| bytes.contains(value)).collect();
        assert_eq!(found.join(" "), kept, "{options}");
        let report = json(&sandbox, "report out");
        assert_eq!(report["counters"], original["counters"]);
        assert_eq!(report["spans"][0]["count"], 1, "{options}: a poll is still a poll");
    }
}

#[test]
fn the_masked_keys_are_listed_and_a_misspelt_key_is_named() {
    let sandbox = sandbox();
    let outcome =
        sandbox.run(&mut sandbox.trace("cut t.fxt --redact emial,route -o out")).succeeded();
    assert_says(
        &outcome.stderr,
        &[
            "in 3 records: Set-Cookie, api_key, password, route",
            "no argument's key matches `emial`",
        ],
    );
    assert_says(
        &printed(&sandbox, "dump out"),
        &["password=\"[redacted]\" user_email=\"ann@mail\""],
    );
}
