//! Kinds and weights of samples, and functions that share a name.

use crate::convert::{duckdb, pprof, sorted_lines};
use crate::script::{HELPER, Script, US};
use crate::{assert_says, items, json, numbers, printed, refused};
use fxtrace_format::stacks::Kind;
use fxtrace_tests::Sandbox;

/// The function with fewer samples has more weight, in time and in page faults.
fn two_kinds() -> Sandbox {
    let mut script = Script::new();
    script.samples_of(Kind::CpuClock, 100 * US, 0..300, &["/lib/libc.so.6!start", "main", "often"]);
    script.samples_of(
        Kind::CpuClock,
        900 * US,
        300..400,
        &["/lib/libc.so.6!start", "main", "long"],
    );
    script.samples_of(Kind::PageFaults, 1, 400..600, &["main", "often"]);
    script.samples_of(Kind::PageFaults, 8, 600..700, &["main", "touch"]).sandbox()
}

#[test]
fn shares_come_from_weights_and_kinds_are_never_added() {
    let sandbox = two_kinds();
    assert_says(
        &printed(&sandbox, "report t.fxt"),
        &[
            "by self time, of 4 samples self total function 75.0% 75.0% long server 25.0% 25.0% often",
            "by self page-faults, of 10 in 3 samples self total function 80.0% 80.0% touch server 20.0%",
        ],
    );
    let report = json(&sandbox, "report t.fxt");
    let faults = &report["trace"]["sampled"][1];
    assert_eq!([&faults["kind"], &faults["unit"]], ["page-faults", "count"]);
    assert_eq!(numbers(faults, ["samples", "weight"]), [3, 10]);
    for (profile, expected) in [
        ("cpu", ["server;start;main;long 3", "server;start;main;often 1"]),
        ("page-faults", ["server;main;often 2", "server;main;touch 8"]),
    ] {
        let folded =
            printed(&sandbox, &format!("convert t.fxt --to folded -o - --profile {profile}"));
        assert_eq!(sorted_lines(&folded), expected);
    }
    let svg = printed(&sandbox, "convert t.fxt --to svg -o - --profile page-faults");
    assert_says(&svg, &["t.fxt: 10 page-faults in 3 samples", "touch (8 page-faults, 80.00%)"]);
    refused(&sandbox, "convert t.fxt --to svg --profile cycles", "it has cpu-clock, page-faults");
    refused(&sandbox, "convert t.fxt --to svg --profile disk", "write cpu");
}

#[test]
#[ignore = "needs Go"]
fn pprof_gets_types_a_period_and_the_main_binary_first() {
    let sandbox = two_kinds();
    printed(&sandbox, "convert t.fxt --to pprof");
    assert_says(
        &pprof(&sandbox, &["-raw"]),
        &["PeriodType: cpu nanoseconds Period: 300000", "samples/count cpu/nanoseconds"],
    );
    assert_says(
        &pprof(&sandbox, &["-top", "-unit=us"]),
        &["File: server", "Type: cpu", "900us 75.00%"],
    );
    printed(&sandbox, "convert t.fxt --to pprof --profile page-faults -o t.pb.gz");
    assert_says(&pprof(&sandbox, &["-top"]), &["Type: page-faults", "8 80.00%"]);
}

#[test]
#[ignore = "needs DuckDB for Python"]
fn parquet_says_what_was_sampled() {
    let sandbox = two_kinds();
    printed(&sandbox, "convert t.fxt --to parquet");
    let query =
        "select kind, unit, sum(weight) from 't-parquet/samples.parquet' group by all order by 1";
    assert_eq!(duckdb(&sandbox, query), "cpu-clock|nanoseconds|1200000\npage-faults|count|10");
}

#[test]
fn functions_of_one_name_in_different_binaries_stay_apart() {
    let mut script = Script::new();
    script
        .samples(0..100, &["main", "/lib/liba.so!init"])
        .samples(100..300, &["main", "/lib/libb.so.2!init"]);
    script
        .samples(300..600, &["main", "/x/libp.so!run"])
        .samples(600..1000, &["main", "/y/libp.so!run"]);
    let sandbox = script.on(HELPER).samples(0..500, &["/bin/helper!main"]).sandbox();
    let report = json(&sandbox, "report t.fxt");
    let rows = items(&report["functions"]).map(|it| {
        format!("{} {} {}", it["function"], it["module"], it["self_samples"]).replace('"', "")
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            "main helper 5",
            "run /y/libp.so 4",
            "run /x/libp.so 3",
            "init libb.so.2 2",
            "init liba.so 1",
            "main server 0"
        ]
    );
    assert_eq!(
        sorted_lines(&printed(&sandbox, "convert t.fxt --to folded -o -")),
        [
            "helper;main 5",
            "server;main;init (liba.so) 1",
            "server;main;init (libb.so.2) 2",
            "server;main;run (/x/libp.so) 3",
            "server;main;run (/y/libp.so) 4",
        ]
    );
}
