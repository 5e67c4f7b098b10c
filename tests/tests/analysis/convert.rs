//! Each format, read by a program that is meant to read it.

use crate::script::{Script, WALL_CLOCK_NS, WORKER, text};
use crate::{HOSTILE_NAME, items, refused};
use fxtrace_format::record::EventKind;
use fxtrace_tests::{Perfetto, Sandbox};
use std::fs;

fn sandbox() -> Sandbox {
    let mut script = Script::new();
    script.add_requests().on(WORKER).event(
        EventKind::Begin,
        20_000,
        HOSTILE_NAME,
        0,
        &[text("key", HOSTILE_NAME)],
    );
    script.end(21_000).samples(20_000..21_000, &["main", HOSTILE_NAME]).sandbox()
}

#[track_caller]
fn converted(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.run(&mut sandbox.trace(&format!("convert t.fxt {arguments}"))).succeeded().stdout
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn folded_stacks_are_of_samples_or_else_of_spans() {
    let hostile = r#"a"b' <script>alert(1)</script>&amp；]]>；c\nd\u{1b}[31m\u{9b}2Je"#;
    let samples = converted(&sandbox(), "--to folded -o -");
    assert_eq!(
        sorted_lines(&samples),
        ["server;main 10", &format!("server;main;{hostile} 10"), "server;main;query 10"]
    );
    let only_spans =
        Script::new().begin(0, "outer").span(1..3, "inner").span(4..5, "inner").end(10).sandbox();
    assert_eq!(
        sorted_lines(&converted(&only_spans, "--to folded -o -")),
        ["server;outer 7000", "server;outer;inner 3000"]
    );
    let empty = Script::new().sandbox();
    refused(&empty, "convert t.fxt --to svg", "neither CPU samples nor spans");
}

#[test]
fn json_keeps_names_and_exact_times() {
    let trace: serde_json::Value =
        serde_json::from_str(&converted(&sandbox(), "--to json -o -")).unwrap();
    let event = items(&trace["traceEvents"]).find(|event| event["name"] == HOSTILE_NAME).unwrap();
    assert_eq!([&event["ph"], &event["args"]["key"]], ["B", HOSTILE_NAME]);
    assert_eq!(event["ts"], 20_000.0);
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_reads_the_json_as_it_reads_the_trace() {
    let sandbox = sandbox();
    converted(&sandbox, "--to json");
    let [original, converted] = ["t.fxt", "t.json"].map(|name| {
        Perfetto::new(sandbox.path(name)).rows([
            "select ts, dur, depth, hex(name) as n, category from slice order by 1, 2, 4",
            "select a.ts, b.ts as arrival from flow join slice a on slice_out = a.id join slice b on slice_in = b.id order by 1",
            "select ts, value from counter where value > 0 order by 1",
            "select thread.name, process.name as process from thread join process using (upid) where tid > 0 order by 1",
            "select count(*) from args where string_value = 'ok'",
        ])
    });
    assert_eq!(converted.each_ref().map(Vec::len), [52, 10, 10, 3, 1]);
    assert_eq!(converted, original);
}

/// What `go tool pprof` says about `t.pb.gz`, on one line.
pub fn pprof(sandbox: &Sandbox, options: &[&str]) -> String {
    let outcome =
        sandbox.run(sandbox.command("go").args(["tool", "pprof"]).args(options).arg("t.pb.gz"));
    outcome.succeeded().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs Go"]
fn pprof_reads_the_profile() {
    let sandbox = sandbox();
    converted(&sandbox, "--to pprof");
    let top = pprof(&sandbox, &["-sample_index=samples", "-top", "-cum", "-lines"]);
    for line in [
        "Build ID: abcd",
        "100% of 30 total",
        "10 33.33% 33.33% 30 100% main main.rs:1",
        "query main.rs:2",
        "alert(1)",
    ] {
        assert!(top.contains(line), "no {line:?} in {top}");
    }
    converted(&sandbox, "--to pprof --spans -o t.pb.gz");
    let top = pprof(&sandbox, &["-top", "-unit=us", "-tagfocus=process=helper"]);
    assert!(
        top.contains("Type: wall") && top.contains("700us") && top.ends_with("lookup"),
        "{top}"
    );
}

pub fn duckdb(sandbox: &Sandbox, query: &str) -> String {
    let script =
        "import duckdb, sys\nfor row in duckdb.sql(sys.argv[1]).fetchall(): print(*row, sep='|')";
    sandbox
        .run(sandbox.command("python3").args(["-c", script, query]))
        .succeeded()
        .stdout
        .trim_end()
        .to_owned()
}

#[test]
#[ignore = "needs DuckDB for Python"]
fn duckdb_queries_a_fleet() {
    let sandbox = sandbox();
    let mut other = Script::on_host("web2", WALL_CLOCK_NS + 1_000_000);
    other
        .poll(0..1, "request", 1)
        .poll(899..900, "request", 1)
        .life(0..900, "request", 1)
        .save(&sandbox, "u.fxt");
    for line in [
        "convert t.fxt --to parquet -o fleet/web1",
        "convert u.fxt --to parquet -o fleet/web2",
        "merge t.fxt u.fxt -o both.fxt",
        "convert both.fxt --to parquet",
    ] {
        sandbox.run(&mut sandbox.trace(line)).succeeded();
    }
    let manual =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/analysis.md")).unwrap();
    let documented = manual.split("```sql").nth(1).unwrap().split("```").next().unwrap();
    for query in [documented, &documented.replace("fleet/*", "both-parquet")] {
        assert_eq!(duckdb(&sandbox, query), "web2|1|0.9\nweb1|10|0.5");
    }
    for (query, expected) in [
        ("select name from 'fleet/*/spans.parquet' where starts_with(name, 'a')", HOSTILE_NAME),
        (
            "select process, thread, category, depth, self_ns, epoch_us(time), arguments from 'fleet/*/spans.parquet' where time_ns = 3000000 and kind = 'thread'",
            r#"server|main|http|1|397000|1800000000003000|{"id":3,"status":"ok"}"#,
        ),
        (
            "select stack, module, count(*) from 'fleet/*/samples.parquet' where function = 'query' group by all",
            "['main', 'query']|/bin/server|10",
        ),
        (
            "select host, name, series, sum(value) from 'fleet/*/counters.parquet' group by all",
            "web1|heap|bytes|5500.0",
        ),
    ] {
        assert_eq!(duckdb(&sandbox, query), expected);
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_and_zooms_the_flame_graph() {
    let sandbox = sandbox();
    let probe = "<script>const query = boxes.find((box) => box.name === 'query'); query.group.onclick(); search('ALERT');\
        svg.dataset.seen = [svg.querySelectorAll('script').length, boxes.length,\
        Math.round(query.group.children[1].getBBox().width), searchButton.textContent];</script></svg>";
    fs::write(
        sandbox.path("probed.svg"),
        converted(&sandbox, "--to svg -o -").replace("</svg>", probe),
    )
    .unwrap();
    let mut chromium = sandbox.command("chromium");
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--user-data-dir=profile",
        "--dump-dom",
    ]);
    let page = sandbox.run(chromium.arg(sandbox.path("probed.svg"))).succeeded();
    assert!(!page.stdout.contains("parsererror"));
    page.said(r#"data-seen="2,4,1180,Search: 33.3% match""#);
}
