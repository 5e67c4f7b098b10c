//! Builds the fixtures, records them, and reads their heaps back.

use fxtrace_tests::{Outcome, Running, Sandbox, program};
use serde_json::Value;
use std::io::Write;
use std::process::{Command, Stdio};

pub const MIB: u64 = 1 << 20;

/// Runs a shell script, in which `$TRACE` is the `trace` binary and `$FIXTURES` their folder.
pub fn shell(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("sh");
    command.args(["-ec", script]).env("TRACE", program("trace-under-test"));
    command.env("FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/heap"));
    command
}

pub fn run(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.run(&mut shell(sandbox, script)).succeeded()
}

/// A sandbox with `./known` in it, which has no frame pointers.
pub fn with_known() -> Sandbox {
    let sandbox = Sandbox::default();
    run(&sandbox, r#"gcc -O2 -g -pthread -fomit-frame-pointer "$FIXTURES"/known.c -o known"#);
    sandbox
}

/// Runs `trace record` into `out.fxt`. The buffer holds every sample, however slow the machine is.
pub fn record(sandbox: &Sandbox, line: &str) -> (Heap, Outcome) {
    let outcome = run(
        sandbox,
        &format!(r#""$TRACE" record -o out.fxt --provider-buffer-size 256MiB {line}"#),
    );
    (Heap::of(sandbox, "out.fxt"), outcome)
}

/// A fixture that takes its orders line by line.
pub struct Obedient {
    pub running: Running,
    lines: u32,
}

impl Obedient {
    pub fn start(sandbox: &Sandbox, command: &mut Command) -> Self {
        let running = sandbox.spawn(command.stdin(Stdio::piped()));
        running.wait_for_text("ready");
        Self { running, lines: 0 }
    }

    pub fn send(&mut self, order: &str) {
        writeln!(self.running.child.stdin.as_ref().unwrap(), "{order}").unwrap();
        self.lines += 1;
    }

    /// Returns once it has been done.
    pub fn order(&mut self, order: &str) {
        self.send(order);
        self.running.wait_for_text(&format!("done {}.", self.lines));
    }
}

/// The heap's part of a JSON report.
#[derive(Debug)]
pub struct Heap(pub Value);

impl Heap {
    pub fn of(sandbox: &Sandbox, arguments: &str) -> Self {
        let report =
            sandbox.run(&mut sandbox.trace(&format!("report --json {arguments}"))).succeeded();
        Self(serde_json::from_str::<Value>(&report.stdout).unwrap()["heap"].take())
    }

    pub fn rows(&self, table: &str) -> &[Value] {
        self.0[table].as_array().map_or(&[], Vec::as_slice)
    }

    /// The sum of a field over the sites of a function, in all programs.
    pub fn site(&self, function: &str, field: &str) -> u64 {
        let is_it = |site: &&Value| {
            site["function"].as_str().unwrap().rsplit("::").next() == Some(function)
        };
        self.rows("sites").iter().filter(is_it).filter_map(|site| site[field].as_u64()).sum()
    }

    /// A function's allocated and live bytes.
    pub fn bytes(&self, function: &str) -> [u64; 2] {
        ["allocated_bytes", "live_bytes"].map(|field| self.site(function, field))
    }

    /// The function of the site that has the most of `field`.
    pub fn first_by(&self, field: &str) -> &str {
        let first = self.rows("sites").iter().max_by_key(|site| site[field].as_u64());
        first.unwrap()["function"].as_str().unwrap()
    }
}

/// Callers have at least 4,000 samples behind a figure, so that a tenth is six standard deviations.
#[track_caller]
pub fn assert_within_a_tenth(what: &str, found: u64, expected: u64) {
    assert!(found.abs_diff(expected) <= expected / 10, "{what}: {found}, not about {expected}");
}
