//! Programs whose traces could mislead: they die in spans, choose the same ids, or log secrets.

use fxtrace::{duration, flow_begin, flow_end, instant};
use fxtrace_format::record::EventKind;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tracing_subscriber::prelude::*;

/// Half of an async span with an id of the program's own, as the C API writes it.
macro_rules! request {
    ($kind:ident, $id:expr) => {
        fxtrace::__event_with!(flow (EventKind::$kind,) "app", "request", $id)
    };
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    fxtrace::Options::new().name(arguments[0]).init();
    match arguments[..] {
        ["dies", how] => dies(how),
        ["lives"] => {
            duration!("app", "later");
            spin();
        }
        ["parent"] => parent(),
        ["child"] => child(),
        ["reuses-ids"] => reuses_ids(),
        ["secrets"] => secrets(),
        _ => panic!("unknown arguments {arguments:?}"),
    }
}

fn again(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(arguments);
    command
}

/// Uses enough CPU time to be sampled, however busy the machine is.
fn spin() {
    let (started, mut rounds) = (Instant::now(), 0u64);
    while rounds < 20_000_000 || started.elapsed() < Duration::from_millis(10) {
        rounds += (0..1000).map(|_| std::hint::black_box(1)).sum::<u64>();
    }
}

fn dies(how: &str) {
    let _request = fxtrace::async_span!("app", "request");
    duration!("app", "outer");
    duration!("app", "inner");
    spin();
    match how {
        "exit" => std::process::exit(0),
        "abort" => std::process::abort(),
        _ => panic!("{}", again(&["lives"]).exec()),
    }
}

/// Each process has request 1 and flow 1, which overlap without nesting. Flow 2 goes from the child to
/// the parent, which is read first.
fn parent() {
    let mut child = again(&["child"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut let_child_run = || {
        writeln!(child.stdin.as_ref().unwrap()).unwrap();
        answers.next().unwrap().unwrap();
    };
    request!(AsyncBegin, 1);
    send("parent sends", 1);
    let_child_run();
    take("parent takes", 1);
    request!(AsyncEnd, 1);
    let_child_run();
    take("crossing ends", 2);
    child.wait().unwrap();
}

fn child() {
    let mut turns = std::io::stdin().lines();
    turns.next();
    request!(AsyncBegin, 1);
    send("child sends", 1);
    println!();
    turns.next();
    take("child takes", 1);
    request!(AsyncEnd, 1);
    send("crossing begins", 2);
    println!();
}

fn send(span: &str, id: u64) {
    duration!("app", span);
    flow_begin!("app", "flow", id);
}

fn take(span: &str, id: u64) {
    duration!("app", span);
    flow_end!("app", "flow", id);
}

/// In a pid namespace of its own: two processes get pid 500, and then two threads get tid 600.
/// It makes the file `taken` if a thread of `trace` got one of those ids first.
fn reuses_ids() {
    let expect = |has_its_id: bool| {
        if !has_its_id {
            std::fs::write("taken", "").unwrap();
            std::process::exit(0);
        }
    };
    let next_id = |id: u32| std::fs::write("/proc/sys/kernel/ns_last_pid", (id - 1).to_string());
    for arguments in [&["dies", "exit"][..], &["lives"]] {
        next_id(500).unwrap();
        let mut child = again(arguments).spawn().unwrap();
        child.wait().unwrap();
        expect(child.id() == 500);
    }
    for name in ["first", "second"] {
        // A thread's id is free only a moment after it has been joined.
        while std::fs::exists("/proc/600").unwrap() {
            std::thread::yield_now();
        }
        next_id(600).unwrap();
        let thread = std::thread::Builder::new().name(name.into());
        let write = move || {
            instant!("app", name);
            std::fs::read_link("/proc/thread-self").unwrap().ends_with("600")
        };
        expect(thread.spawn(write).unwrap().join().unwrap());
    }
}

#[derive(Debug)]
#[expect(dead_code, reason = "`Debug` shows the fields")]
struct Login {
    user: &'static str,
    password: &'static str,
}

/// Every secret is `hunter2`, or 2424242.
fn secrets() {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    let _open = fxtrace::span!("app", "open", "apiKey" => "hunter2", "email" => "me@example.com");
    instant!("app", "typed", "pin_secret" => 2424242, "has_password" => true, "user" => "kept");
    fxtrace::counter!("app", "jar", "cookies" => 3);
    let login = Login { user: "kept", password: "hunter2" };
    let span = tracing::debug_span!("login", ?login, http.authorization = tracing::field::Empty);
    span.in_scope(|| span.record("http.authorization", "Bearer hunter2"));
    tracing::debug!("GET /a?access_token=hunter2&page=2");
    let n = 0;
    tracing::debug!(
        a = n,
        b = n,
        c = n,
        d = n,
        e = n,
        f = n,
        g = n,
        h = n,
        i = n,
        j = n,
        k = n,
        l = n,
        m = n,
        n,
        o = n,
        cookie = "hunter2"
    );
    // The span above is then in a circular buffer only as one that is open.
    (0..60_000).for_each(|_| instant!("app", "filler"));
}
