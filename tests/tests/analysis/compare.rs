//! `--against` as a check.

use crate::script::{HELPER, MAIN, Script, text};
use crate::{assert_says, json, printed, refused};
use fxtrace_format::record::EventKind::Begin;
use fxtrace_tests::Sandbox;
use serde_json::json;

/// Durations vary by a tenth, and one in fifty is ten times as long.
fn workload(sandbox: &Sandbox, name: &str, mut seed: u64, instances: u64, parse_percent: u64) {
    let mut script = Script::new();
    for at in 0..instances * 2 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let usual =
            (950 + (seed >> 33) % 100) * if (seed >> 20).is_multiple_of(50) { 10 } else { 1 };
        let (name, length) =
            if at % 2 == 0 { ("parse", usual * parse_percent / 100) } else { ("send", usual) };
        script.span(at * 100_000..at * 100_000 + length, name);
    }
    script.save(sandbox, name);
}

#[test]
fn the_same_workload_passes_and_a_slower_one_fails() {
    let sandbox = Sandbox::default();
    for instances in [12, 100, 3000] {
        workload(&sandbox, "old", 1, instances, 100);
        workload(&sandbox, "same", 2, instances, 100);
        workload(&sandbox, "slow", 3, instances, 120);
        let check = |line: &str| sandbox.run(sandbox.trace(line).args(["--fail-if-slower", "10%"]));
        check("report same --against old")
            .succeeded()
            .said("Of 2 span names compared, 0 got more than 10% slower");
        check("report slow --against old").exited_with(1).said("SLOWER");
        check("report slow --against old --span send").succeeded();
        check("report old --against slow").succeeded().said("faster");
    }
    let worst = json(&sandbox, "report slow --against old")["changes"][0].take();
    assert_eq!([&worst["name"], &worst["verdict"]], ["parse", "slower"]);
    assert!((18.0..22.0).contains(&worst["percent"].as_f64().unwrap()));
}

#[test]
fn a_check_that_can_compare_nothing_fails() {
    let sandbox = Sandbox::default();
    workload(&sandbox, "few", 1, 2, 100);
    let outcome = sandbox.run(&mut sandbox.trace("report few --against few --fail-if-slower 10%"));
    assert!(!outcome.said("too few").said("nothing could be compared").status.success());
    sandbox
        .run(&mut sandbox.trace("report few --against few --fail-if-slower 0.1"))
        .exited_with(2)
        .said("such as 10%");
}

/// Requests of about 5 ms. Every 50th for `/order` takes `rare_ms`, and the helper has its own `request`.
fn service(sandbox: &Sandbox, name: &str, seed: u64, rare_ms: u64) {
    let mut script = Script::new();
    for number in 0..1800 {
        let (at, route) = (number * 200_000, if number % 2 == 0 { "/order" } else { "/cart" });
        let jitter = (number + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54;
        let length = if number % 100 == 0 { rare_ms * 1000 } else { 4500 } + jitter;
        script.on(MAIN).event(Begin, at, "request", 0, &[text("route", route)]);
        script.span(at + 100..at + length - 100, "lock").end(at + length);
        script.on(HELPER).span(at..at + 1000, "request");
    }
    script.save(sandbox, name);
}

#[test]
fn a_slower_tail_fails_although_the_median_is_the_same() {
    let sandbox = Sandbox::default();
    for (name, seed, rare_ms) in
        [("old", 1, 5), ("same", 7777, 5), ("slow", 3, 145), ("slow-too", 4444, 145)]
    {
        service(&sandbox, name, seed, rare_ms);
    }
    let check = |line: &str| {
        sandbox.run(sandbox.trace(line).args(["--group-by", "route", "--fail-if-slower", "10%"]))
    };
    check("report same --against old").succeeded();
    check("report slow-too --against slow").succeeded();
    check("report old --against slow").succeeded().said("faster");
    check("report slow --against old --where route=/cart").succeeded();
    check("report slow --against old")
        .exited_with(1)
        .said("request{route=/order}")
        .said("route=/order");

    let compared = json(&sandbox, "report slow --against old --group-by route --span request");
    let [worst, others @ ..] = &compared["changes"].as_array().unwrap()[..] else {
        panic!("{compared}")
    };
    assert_eq!(worst["new"]["group"], json!({"route": "/order"}));
    assert_eq!(
        [&worst["verdict"], &worst["p50_verdict"], &worst["p99_verdict"]],
        ["slower", "same", "slower"]
    );
    assert_eq!(others.iter().map(|it| &it["verdict"]).collect::<Vec<_>>(), ["same", "same"]);
    assert_eq!(compared["contrast"]["children"][0]["name"], "lock");
}

#[test]
fn a_tail_that_wanders_within_the_baseline_is_no_regression() {
    let sandbox = Sandbox::default();
    for (name, bursts) in [("old", 4), ("new", 12)] {
        let mut script = Script::new();
        for number in 0..8000 {
            let is_in_burst = number % 400 < 15 && number / 400 < bursts;
            script.span(
                number * 10_000..number * 10_000 + if is_in_burst { 4000 } else { 1000 },
                "job",
            );
        }
        script.save(&sandbox, name);
    }
    assert_eq!(json(&sandbox, "report new --against old")["changes"][0]["p99_verdict"], "noisy");
}

#[test]
fn profiles_are_compared_by_function_and_drawn_as_a_difference() {
    let sandbox = Sandbox::default();
    for (name, program, inner, last) in
        [("old", "v1", 10_000, "gone"), ("new", "v2", 40_000, "fresh")]
    {
        let mut script = Script::new();
        script.writer.name_process(MAIN.pid, program.as_bytes());
        let [main, hot, steady, last] =
            ["main", "inner", "steady", last].map(|it| format!("/bin/{program}!{it}"));
        script.samples(0..inner, &[&main, &hot]).samples(50_000..70_000, &[&main, &steady]);
        script.samples(80_000..85_000, &[&main, &last]).save(&sandbox, name);
    }
    let lines = [
        "from 35.0 ms to 65.0 ms in all: MORE",
        "MORE +30.0 ms 10.0 ms 40.0 ms 28.6% 61.5% +30.0 ms inner v2",
        "less -5.00 ms",
    ];
    assert_says(&printed(&sandbox, "report new --against old"), &lines);
    sandbox.run(&mut sandbox.trace("report new --against old --fail-if-slower 10%")).exited_with(1);
    sandbox.run(&mut sandbox.trace("report new --against new --fail-if-slower 10%")).succeeded();

    let folded = printed(&sandbox, "convert new --against old --to folded -o -");
    assert_says(
        &folded,
        &[
            "v2;main;inner 100 400",
            "v2;main;steady 200 200",
            "v2;main;gone 50 0",
            "v2;main;fresh 0 50",
        ],
    );
    let svg = printed(&sandbox, "convert new --against old --to svg -o -");
    for (function, colour) in [("fresh", "#ff5f55"), ("steady", "#e4e4e4"), ("gone", "#5f96ff")] {
        assert!(svg.lines().any(|line| line.contains(&format!("<title>{function} (")) && line.contains(colour)), "{svg}");
    }
    Script::new().save(&sandbox, "empty");
    refused(&sandbox, "report new --against empty", "no spans, and no profile in common");
}
