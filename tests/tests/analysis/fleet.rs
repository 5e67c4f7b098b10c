//! The scripts and queries of `docs/fleet.md`, run as they are written there.

use crate::script::{Script, US, WALL_CLOCK_NS, text};
use fxtrace_format::stacks::{Kind, Wait, WaitCause, WaitClass};
use fxtrace_tests::{Sandbox, program};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::{Arc, mpsc};

const MANUAL: &str = include_str!("../../../docs/fleet.md");

fn examples(language: &str) -> impl Iterator<Item = &'static str> {
    MANUAL.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Saves the manual's script for `format` as `ship`, and puts `trace` on the path of `command`.
fn with_script<'a>(sandbox: &Sandbox, format: &str, command: &'a mut Command) -> &'a mut Command {
    let script = examples("sh").find(|script| script.contains(&format!("--to {format}")));
    fs::write(sandbox.path("ship"), script.unwrap()).unwrap();
    let _ = symlink(program("trace-under-test"), sandbox.path("trace"));
    command
        .env("PATH", format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap()))
}

/// A route's requests take `request_us`.
fn host(name: &str, route: &str, request_us: u64) -> Script {
    let mut script = Script::on_host(name, WALL_CLOCK_NS);
    for (id, at) in (1..=10).map(|id| (id, id * 10_000)) {
        script.poll(at..at + 1, "request", id);
        script.task(at..at + request_us + id, "request", id, 0, &[text("route", route)]);
    }
    let cause =
        WaitCause { syscall: "fsync".into(), class: WaitClass::File, ..WaitCause::default() };
    script.samples_of(Kind::CpuClock, 250_000 * US, 0..100, &["main"]);
    script.samples_of(Kind::CpuClock, 250_000 * US, 100..300, &["main", "parse", "parse"]);
    script.blocked(
        200_000..700_000,
        &["main", "save"],
        Wait { cause: Arc::new(cause), ..Wait::default() },
    );
    script
}

#[test]
#[ignore = "needs DuckDB and chdb for Python"]
fn duckdb_and_clickhouse_give_the_right_answers() {
    let sandbox = Sandbox::default();
    for (name, route, request_us) in [("web1", "/cart", 490), ("web2", "/order", 1990)] {
        host(name, route, request_us).save(&sandbox, &format!("{name}.fxt"));
        let mut ship = sandbox.command("sh");
        with_script(&sandbox, "parquet", &mut ship).args(["-e", "ship", &format!("{name}.fxt")]);
        sandbox.run(&mut ship).succeeded();
    }
    let runner = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/fleet/query.py");
    let results =
        sandbox.run(sandbox.command("python3").arg(runner).args(examples("sql"))).succeeded();
    let here = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let expected = [
        json!([["/order", "web2", 10, 2], ["/cart", "web1", 10, 0.5]]),
        json!([[format!("{}-web2.fxt", here.trim()), 2]]),
        json!([["main", 1.5], ["parse", 1]]),
        json!([["save", "fsync", 2, 1]]),
    ];
    // DuckDB writes whole numbers of milliseconds with a fraction.
    let results: Vec<Value> = serde_json::from_str(&results.stdout.replace(".0]", "]")).unwrap();
    assert_eq!(results, Vec::from_iter(expected.into_iter().flat_map(|rows| [rows.clone(), rows])));
}

/// Answers as a collector does, and passes on each request's head and body.
fn collector() -> (String, mpsc::Receiver<(String, Vec<u8>)>) {
    let (listener, (sender, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            sender.send((head, body)).unwrap();
            stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
        }
    });
    (url, requests)
}

#[test]
#[ignore = "needs curl and opentelemetry-proto"]
fn each_rotated_file_reaches_a_collector() {
    let (sandbox, (url, requests)) = (Sandbox::default(), collector());
    let mut record = sandbox.trace("record -o t.fxt.gz --rotate 128KiB --keep 1");
    record.args(["--on-file", "sh -e ship", "--"]).arg(program("scripted")).arg("work=5000");
    record.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("no_proxy", "*");
    sandbox.run(with_script(&sandbox, "otlp", &mut record)).succeeded();
    let (heads, bodies): (Vec<_>, Vec<_>) = requests.try_iter().unzip();
    let is_otlp =
        |head: &String| head.starts_with("POST /v1/traces") && head.contains("x-protobuf");
    assert!(heads.len() > 1 && heads.iter().all(is_otlp), "{heads:?}");
    fs::write(sandbox.path("all.pb"), bodies.concat()).unwrap();
    assert_eq!(crate::otlp::read(&sandbox, ["all.pb".into()]).len(), 10_000);
}
