//! Profiles in the terminal: totals, the call tree and one function's details.

use crate::script::{HELPER, MAIN, Script, US, WORKER};
use crate::{assert_says, items, json, numbers, printed, refused};
use fxtrace_format::stacks::{Kind, Wait, WaitCause, WaitClass};
use fxtrace_tests::Sandbox;
use std::io::Read;

const RUNTIME: [&str; 5] = [
    "_start",
    "std::rt::lang_start",
    "std::panicking::catch_unwind",
    "tokio::runtime::task::harness::poll",
    "<hyper::proto::h1::Dispatcher<D, B> as core::future::Future>::poll",
];
const PARSE: &str = "<app::Order<alloc::string::String> as app::Parse>::parse";

/// A hundred CPU samples, and two waits.
fn profile() -> Sandbox {
    let mut script = Script::new();
    let cause = WaitCause { class: WaitClass::Timer, ..WaitCause::default() };
    let timer = Wait { cause: cause.into(), ..Wait::default() };
    let below = |functions: &[&'static str]| {
        [&RUNTIME[..], &["app::handle", "core::ops::FnOnce::call_once"], functions].concat()
    };
    script.on(WORKER).samples(0..4000, &below(&[PARSE]));
    script.samples(
        4000..6000,
        &below(&[PARSE, PARSE, "/lib/libc.so.6!malloc", "/lib/libc.so.6!_int_malloc"]),
    );
    script.samples(6000..7000, &below(&[]));
    script.wait(7000..10_000, &below(&["app::flush", "/lib/libc.so.6!fsync"]), Wait::default());
    script.on(MAIN).samples(0..2000, &["main", "app::check", PARSE]).wait(
        2000..3000,
        &["main", "/lib/libc.so.6!sleep"],
        timer,
    );
    script.on(HELPER).samples(0..1000, &["main"]).sandbox()
}

/// Each row of the first call tree: its name, indented by its depth, and its weight in microseconds.
fn tree(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let row = |call: &serde_json::Value| {
        let [depth, weight] = numbers(call, ["depth", "total_weight"]);
        format!("{}{} {}", " ".repeat(depth as usize), call["name"].as_str().unwrap(), weight / US)
    };
    items(&json(sandbox, line)["profiles"][0]["calls"]).map(row).collect()
}

#[test]
fn the_call_tree_shows_the_users_code_and_folds_the_rest() {
    let sandbox = profile();
    let expected = [
        "server 9000",
        " app::handle 7000",
        "  app::Order::parse 6000",
        "   malloc 2000",
        "  core::ops::FnOnce::call_once 1000",
        " main 2000",
        "  app::check 2000",
        "   app::Order::parse 2000",
        "helper 1000",
        " main 1000",
    ];
    assert_eq!(tree(&sandbox, "report t.fxt"), expected);
    assert_eq!(tree(&sandbox, "report t.fxt --profile cpu"), expected);
    assert_eq!(tree(&sandbox, "report t.fxt --top 2"), expected[..3]);
    assert_eq!(tree(&sandbox, "report t.fxt --thread main")[..2], ["server 2000", " main 2000"]);
    let totals = [
        "90.0% 9.00 ms server (10)",
        "70.0% 7.00 ms worker (11) of server",
        "60.0% 80.0% app::Order::parse server",
    ];
    assert_says(&printed(&sandbox, "report t.fxt"), &totals);
}

#[test]
fn a_long_chain_of_callers_takes_few_rows() {
    let chain: Vec<_> = (0..200).map(|depth| format!("step{depth}")).collect();
    let sandbox = Script::new()
        .samples(0..100, &chain.iter().map(String::as_str).collect::<Vec<_>>())
        .sandbox();
    assert_eq!(
        tree(&sandbox, "report t.fxt"),
        ["server 100", " step197 100", "  step198 100", "   step199 100"]
    );
    assert_says(&printed(&sandbox, "report t.fxt"), &["... step197"]);
}

#[test]
fn a_function_has_its_callers_callees_and_lines() {
    let sandbox = profile();
    for name in ["parse", "Order::parse", "app::Order::parse", "ORDER"] {
        let lines = [
            &format!("{PARSE} server 80.0% of CPU time (8.00 ms), and 60.0% in its own code"),
            "total called by 60.0% app::handle 20.0% app::Order::parse 20.0% app::check",
            "total calls 20.0% app::Order::parse 20.0% malloc",
            "60.0% 40.0% main.rs:8 20.0% 20.0% main.rs:3 20.0% 0.0% main.rs:9",
        ];
        assert_says(&printed(&sandbox, &format!("report t.fxt --function {name}")), &lines);
    }
    refused(&sandbox, "report t.fxt --function app::chekc", "the nearest are `app::check`");
}

#[test]
fn every_kind_of_profile_has_the_same_views() {
    let sandbox = profile();
    let waits =
        ["server 4000", " app::handle 3000", "  app::flush 3000", "   fsync 3000", " main 1000"];
    assert_eq!(tree(&sandbox, "report t.fxt --profile wait")[..5], waits);
    assert_says(&printed(&sandbox, "report t.fxt --profile wait"), &["25.0% 25.0% main server"]);
    assert_eq!(
        tree(&sandbox, "report t.fxt --profile wall")[..2],
        ["server 13000", " app::handle 10000"]
    );
    let flush = printed(&sandbox, "report t.fxt --profile wait --function flush");
    assert_says(&flush, &["75.0% of wait time (3.00 ms)", "called by 75.0% app::handle"]);

    let sandbox =
        Script::new().samples_of(Kind::PageFaults, 5, 0..300, &["main", "touch"]).sandbox();
    assert_says(
        &printed(&sandbox, "report t.fxt"),
        &["Call tree of page-faults", "100.0% 100.0% touch"],
    );
    assert_says(
        &printed(&sandbox, "report t.fxt --function touch"),
        &["100.0% of page-faults (15)"],
    );
}

#[test]
fn folded_stacks_and_pprof_can_carry_the_thread() {
    let sandbox = profile();
    let folded = printed(&sandbox, "convert t.fxt --to folded --by-thread -o -");
    assert_says(
        &folded,
        &[
            "server;main (10);main;app::check;",
            "server;worker (11);_start;",
            "helper;helper (20);main 10",
        ],
    );
    for (option, has_threads) in [("--by-thread", true), ("", false)] {
        printed(&sandbox, &format!("convert t.fxt --to pprof -o t.pb.gz {option}"));
        let (file, mut bytes) = (std::fs::File::open(sandbox.path("t.pb.gz")).unwrap(), Vec::new());
        flate2::read::GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
        // Each is an entry in the table of strings: its field's key, its length and its text.
        for entry in [&b"\x32\x06thread"[..], b"\x32\x06worker", b"\x32\x0211"] {
            assert_eq!(bytes.windows(entry.len()).any(|it| it == entry), has_threads);
        }
    }
}
