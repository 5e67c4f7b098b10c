//! `trace open`. Its port is fixed, so the tests take turns.

use crate::browser::{Browser, Site};
use crate::script::Script;
use crate::{json, numbers, refused, span};
use fxtrace_tests::{Outcome, Perfetto, Running, Sandbox, wait_for};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

const UI: &str = "https://ui.perfetto.dev";

/// The port is ours until the result is dropped.
fn take_turn() -> File {
    let lock = File::open(env!("CARGO_MANIFEST_DIR")).unwrap();
    lock.lock().map(|()| lock).unwrap()
}

/// `trace open LINE`, and the page that it names.
fn start(sandbox: &Sandbox, line: &str) -> (Running, String) {
    let server = sandbox.spawn(&mut sandbox.trace(&format!("open --no-browser {line}")));
    server.wait_for_text("waiting for the browser");
    let page = server.stderr().split_once("opening ").unwrap().1.lines().next().unwrap().to_owned();
    (server, page)
}

/// Saves what `trace open LINE` serves as `served.fxt`.
fn fetch(sandbox: &Sandbox, line: &str) -> Outcome {
    let _turn = take_turn();
    let (server, page) = start(sandbox, line);
    let (_, body) = request("GET", page.split_once(":9001").unwrap().1, Some(UI));
    fs::write(sandbox.path("served.fxt"), body).unwrap();
    server.finish().succeeded()
}

/// The head and the body of the answer.
fn request(method: &str, path: &str, origin: Option<&str>) -> (String, Vec<u8>) {
    let mut stream = TcpStream::connect("127.0.0.1:9001").unwrap();
    let origin = origin.map_or(String::new(), |origin| format!("Origin: {origin}\r\n"));
    write!(
        stream,
        "{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:9001\r\n{origin}Connection: close\r\n\r\n"
    )
    .unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).unwrap();
    let body = answer.split_off(answer.windows(4).position(|end| end == b"\r\n\r\n").unwrap() + 4);
    (String::from_utf8(answer).unwrap(), body)
}

#[test]
#[ignore = "needs port 9001 to be free"]
fn only_the_ui_gets_the_file_and_only_that_file() {
    let _turn = take_turn();
    let sandbox = Script::new().add_requests().sandbox();
    fs::write(sandbox.path("xdg-open"), "#!/bin/sh\necho \"$1\" >page\n").unwrap();
    fs::set_permissions(sandbox.path("xdg-open"), fs::Permissions::from_mode(0o700)).unwrap();
    let server = sandbox.spawn(sandbox.trace("open t.fxt").env("PATH", sandbox.path("")));
    server.wait_for_text("waiting for the browser");
    let page = wait_for("the browser", || {
        fs::read_to_string(sandbox.path("page")).ok().filter(|page| page.ends_with('\n'))
    });
    let path = page
        .trim_end()
        .strip_prefix("https://ui.perfetto.dev/#!/?url=http://127.0.0.1:9001")
        .unwrap();
    assert_eq!(path.len(), "/".len() + 32 + "/t.fxt".len());
    refused(&sandbox, "open t.fxt --no-browser", "cannot listen on 127.0.0.1:9001");

    let _idle_connection = TcpStream::connect("127.0.0.1:9001").unwrap();
    for (method, path, origin, status) in [
        ("POST", "/status", Some(UI), "404"),
        ("GET", "/t.fxt", Some(UI), "404"),
        ("GET", &path.replace("t.fxt", "page"), Some(UI), "404"),
        ("GET", path, Some("https://other.example"), "403"),
        ("GET", path, None, "403"),
        ("OPTIONS", path, Some(UI), "204"),
    ] {
        let (head, body) = request(method, path, origin);
        assert!(
            head.starts_with(&format!("HTTP/1.1 {status}")) && body.is_empty(),
            "{method} {path}: {head}"
        );
        assert_eq!(head.contains("Access-Control-Allow-Origin"), origin == Some(UI));
    }
    let (head, body) = request("GET", path, Some(UI));
    assert!(head.contains(&format!("Access-Control-Allow-Origin: {UI}\r\n")), "{head}");
    fs::write(sandbox.path("served.fxt"), body).unwrap();
    assert_eq!(span(&json(&sandbox, "report served.fxt"), "query")["count"], 10);
    server.finish().succeeded().said("ssh -L 9001:127.0.0.1:9001").said("click Allow");
}

/// Each slice that is on no thread's track, with its process, track and parent.
const LANES: &str =
    "select p.name || ' | ' || t.name || ' | ' || coalesce(up.name || ' > ', '') || s.name
    from slice s join process_track t on s.track_id = t.id join process p using (upid)
    left join slice up on s.parent_id = up.id order by s.ts";

#[test]
#[ignore = "needs Perfetto, and port 9001 to be free"]
fn each_request_is_under_its_process_with_its_children_beneath_it() {
    let mut script = Script::new();
    // The first lane is still taken, by the task that `/order` spawned.
    script.add_overlapping_requests().task(1500..1600, "request", 3, 0, &[]);
    let sandbox = script.poll(3000..3010, "request", 4).sandbox();
    // Perfetto cannot read zstd itself.
    sandbox.run(&mut sandbox.trace("cut t.fxt --from 0s -o t.fxt.zst")).succeeded();
    fetch(&sandbox, "t.fxt.zst");
    let [lanes, global, user] = Perfetto::new(sandbox.path("served.fxt")).rows([
        LANES,
        "select s.name from slice s join track t on s.track_id = t.id where t.type like 'legacy_async%'",
        "select extract_arg(arg_set_id, 'debug.otel_status_code') from slice where name = '/cart'",
    ]);
    let expected = [
        "request 01 | /order",
        "request 01 | /order > parse",
        "request 01 | /order > cache miss",
        "request 01 | /order > load_user",
        "request 01 | load_user > query",
        "request 02 | /cart",
        "request 02 | /cart > render",
        "request 02 | render > escape",
        "request 01.01 | get_quote",
        "request 01.01 | get_quote > connect",
        "request 01.01 | audit",
        "request 02 | request",
        "request 01 | request",
    ];
    assert_eq!(lanes, expected.map(|row| format!("server | {row}")));
    assert_eq!((global, user), (vec![], vec!["ERROR".to_owned()]));
}

#[test]
#[ignore = "needs port 9001 to be free"]
fn of_a_trace_that_is_too_large_the_part_around_the_slowest_span_is_shown() {
    let mut script = Script::new();
    script.begin(0, "main");
    for (number, at) in (0..10_000).map(|number| (number, number * 1000)) {
        script.span(at..at + if number == 7000 { 800 } else { 10 }, "request");
        script.span(at + 800..at + if number == 1000 { 900 } else { 810 }, "flush");
    }
    let sandbox = script.end(10_000_000).sandbox();
    let outcome = fetch(&sandbox, "t.fxt --max-size 100kB").said("too large for the UI");
    outcome.said("it has the slowest request (800 us at 7.000000s)").said("--span flush gives");
    let slowest = |name| numbers(span(&json(&sandbox, "report served.fxt"), name), ["max_ns"]);
    assert_eq!([slowest("request"), slowest("flush")], [[800_000], [10_000]]);
    assert!((30_000..100_000).contains(&sandbox.path("served.fxt").metadata().unwrap().len()));
    fetch(&sandbox, "t.fxt --max-size 100kB --span flush");
    assert_eq!([slowest("request"), slowest("flush")], [[10_000], [100_000]]);
    refused(&sandbox, "open t.fxt --no-browser --span reqest", "no span called `reqest`");
}

#[test]
#[ignore = "needs Perfetto, Chromium, and port 9001 to be free"]
fn the_real_ui_fetches_the_trace_and_shows_requests_under_their_process() {
    let sandbox = Script::new().add_overlapping_requests().sandbox();
    let finder = concat!(env!("CARGO_MANIFEST_DIR"), "/perfetto/perfetto-ui.cjs");
    let root = sandbox.run(sandbox.command("node").args([
        "-p",
        "require(process.argv[1]).uiRoot()",
        finder,
    ]));
    let ui = Site::serve(root.succeeded().stdout.trim_end().into());
    let _turn = take_turn();
    let (server, page) = start(&sandbox, &format!("t.fxt --ui {}/?testing=1", ui.url));
    let mut browser = Browser::start(&sandbox);
    browser.visit(&page);
    browser.wait_until("window.app?.trace && !app.isLoadingTrace");
    server.finish().succeeded().said("the browser has the trace");
    let paths = "waitForPerfettoIdle().then(() => app.trace.workspace.flatTracks.map((it) => it.fullPath.join(' / ')))";
    let tracks: Vec<String> = serde_json::from_value(browser.value(paths)).unwrap();
    let lanes: Vec<_> =
        tracks.iter().filter_map(|it| it.strip_prefix("server 10 / request / ")).collect();
    assert_eq!(lanes, ["request 01", "request 01.01", "request 02"], "{tracks:#?}");
    assert!(!tracks.iter().any(|track| track.contains("Global")), "{tracks:#?}");
}
