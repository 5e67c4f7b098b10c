//! The example service, recorded and explained as the manual says.

use crate::report::assert_agrees_with_perfetto;
use crate::{items, json, numbers, span};
use fxtrace_tests::{Perfetto, Sandbox, program, wait_for};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

#[path = "../sdk/cargo.rs"]
#[expect(dead_code, reason = "only the C library is built here")]
mod cargo;

/// A sandbox with the helper in it.
fn sandbox() -> Sandbox {
    let (sandbox, prefix) =
        (Sandbox::default(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("shop-prefix"));
    let compile = "c++ -O2 -Wall -Werror \"$0\" $(pkg-config --cflags --libs fxtrace) -Wl,-rpath,\"$1\" -o pricer";
    cargo::building(Command::new(cargo::source("provider-sdk/c/install.sh")).arg(&prefix), |_| {
        sandbox.run(sandbox.command("cp").arg("-a").arg(prefix.join("lib")).arg(".")).succeeded();
        let mut shell = sandbox.command("sh");
        shell
            .args(["-c", compile])
            .arg(cargo::source("examples/src/bin/shop/pricer.cpp"))
            .arg(sandbox.path("lib"));
        sandbox.run(shell.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))).succeeded();
    });
    sandbox
}

fn files(sandbox: &Sandbox, prefix: &str) -> Vec<String> {
    let names = sandbox
        .path("")
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with(prefix) && name.ends_with(".fxt")).collect()
}

#[test]
#[ignore = "needs pkg-config, a C++ compiler, perf events, and time for a release build"]
fn each_slow_request_is_caught_and_explained() {
    let sandbox = sandbox();
    let mut start =
        sandbox.trace("start shop --sample --trigger span:request:50ms --after 200ms -o slow.fxt");
    // A loaded machine makes other requests slow too, so every snapshot is kept.
    start.args(["--keep", "1000", "--summary-json", "summary", "--"]);
    sandbox.run(start.arg(program("shop-under-test")).arg("./pricer")).succeeded();
    wait_for("the recording's end", || {
        sandbox.path("summary").metadata().ok().filter(|summary| summary.len() > 0)
    });

    let reports: Vec<_> = files(&sandbox, "slow")
        .iter()
        .map(|name| json(&sandbox, &format!("report {name}")))
        .collect();
    let explained: Vec<_> = reports
        .iter()
        .flat_map(|report| items(&report["triggers"]))
        .map(|trigger| &trigger["span"])
        .collect();
    for (id, cause, link, inside, function) in [
        (20_000, "computing", "own", "validate", Some("checksum")),
        (40_000, "blocked", "own", "write_journal", None),
        (60_000, "worker_held", "own", "compact_cache", Some("checksum")),
        (80_000, "computing", "flow", "reload_rates", Some("simulate_market")),
    ] {
        let request = explained.iter().find(|request| request["arguments"]["id"] == id);
        let request = request.unwrap_or_else(|| panic!("request {id} is not among {explained:#?}"));
        // Load adds time without a CPU, which the report is right to name first.
        let is_load = |share: &&Value| {
            ["preempted", "worker_preempted", "queued"].iter().any(|load| share["cause"] == *load)
        };
        let main = items(&request["shares"]).find(|share| !is_load(share)).unwrap();
        assert_eq!(
            [&main["cause"], &main["link"], &main["span"]],
            [cause, link, inside],
            "{request:#}"
        );
        assert!(
            function.is_none_or(|function| main["function"].as_str().unwrap().contains(function)),
            "{main:#}"
        );
    }
}

#[test]
#[ignore = "needs pkg-config, a C++ compiler, Perfetto, and time for a release build"]
fn rotated_files_of_the_service_merge_into_every_request() {
    let sandbox = sandbox();
    let mut record = sandbox.trace("record --rotate 8MB -o part.fxt --");
    sandbox.run(record.arg(program("shop-under-test")).arg("./pricer")).succeeded();
    let parts = files(&sandbox, "part");
    assert!(parts.len() > 2, "{parts:?}");
    sandbox.run(sandbox.trace("merge -o whole.fxt").args(parts)).succeeded();
    let report = json(&sandbox, "report whole.fxt");
    for name in ["request", "validate", "price", "quote", "write_journal"] {
        assert_eq!(
            [&span(&report, name)["count"], &span(&report, name)["unfinished"]],
            [100_000, 0],
            "{name}"
        );
    }
    // To Perfetto, a request is an async slice beside its polls, or else its one poll. Each has the `id`.
    let requests = "from (select max(dur) as dur, extract_arg(arg_set_id, 'id') as request from slice \
        where name = 'request' and request is not null group by request)";
    let queries =
        ["count(*)", "sum(dur)", "max(dur)"].map(|figure| format!("select {figure} {requests}"));
    let theirs =
        Perfetto::new(sandbox.path("whole.fxt")).numbers(queries.each_ref().map(String::as_str));
    assert_eq!(
        numbers(span(&report, "request"), ["count", "total_ns", "max_ns"]),
        theirs.map(i64::cast_unsigned)
    );
    sandbox.run(&mut sandbox.trace("cut whole.fxt --process pricer -o pricer.fxt")).succeeded();
    assert_agrees_with_perfetto(&sandbox, &sandbox.path("pricer.fxt"));
}
