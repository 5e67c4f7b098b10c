//! Builds the fixtures, records them with and without perf events, and reads their samples back.

use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_format::stacks::{Kind, Kinds, Sample, SampleDecoder};
use fxtrace_tests::{Outcome, Running, Sandbox, program};
use std::process::{Command, Stdio};

/// Whether `trace` runs as the machine allows, or under a filter that denies perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Perf {
    AsAllowed,
    Denied,
}

pub const EITHER: [Perf; 2] = [Perf::AsAllowed, Perf::Denied];

pub struct Lab {
    pub sandbox: Sandbox,
    perf: Perf,
}

impl Lab {
    /// A sandbox with these fixtures in it, compiled without frame pointers.
    pub fn new(perf: Perf, fixtures: &[&str]) -> Self {
        let sandbox = Sandbox::default();
        for name in fixtures.iter().chain(&["deny"]) {
            let source = format!("{}/fixtures/waiting/{name}.c", env!("CARGO_MANIFEST_DIR"));
            let flags = ["-O2", "-g", "-pthread", "-fomit-frame-pointer", &source, "-o", name];
            sandbox.run(sandbox.command("cc").args(flags)).succeeded();
        }
        Self { sandbox, perf }
    }

    /// `trace record --sample -o out.fxt`, and the arguments in `line`.
    pub fn recorder(&self, line: &str) -> Command {
        let mut command = match self.perf {
            Perf::AsAllowed => self.sandbox.command("env"),
            Perf::Denied => self.sandbox.command(self.sandbox.path("deny")),
        };
        command.arg(program("trace-under-test")).args(["record", "--sample", "-o", "out.fxt"]);
        command.args(line.split_whitespace());
        command
    }

    pub fn record(&self, line: &str) -> Outcome {
        self.sandbox.run(&mut self.recorder(line)).succeeded()
    }

    /// Starts a command that runs until its input ends, and waits until it says "ready".
    pub fn start(&self, command: &mut Command) -> Running {
        let running = self.sandbox.spawn(command.stdin(Stdio::piped()));
        running.wait_for_text("ready");
        running
    }

    /// The samples of this kind in `out.fxt`.
    pub fn samples(&self, kind: Kind) -> Vec<Sample> {
        let mut reader = Reader::new(std::fs::File::open(self.sandbox.path("out.fxt")).unwrap());
        let (mut decoder, mut samples) = (SampleDecoder::new(Kinds::of(kind)), Vec::new());
        while let Some(entry) = reader.next().unwrap() {
            if let Record::Blob(blob) = entry.record {
                decoder.decode(&blob, |sample| samples.push(sample)).unwrap();
            }
        }
        samples
    }

    pub fn report(&self, file: &str) -> serde_json::Value {
        let outcome = self.sandbox.run(&mut self.sandbox.trace(&format!("report --json {file}")));
        serde_json::from_str(&outcome.succeeded().stdout).unwrap()
    }
}

pub fn is_in(sample: &Sample, function: &str) -> bool {
    sample.stack.iter().any(|frame| frame.function == function)
}

/// The weight of the samples in `function`.
pub fn weight_in(samples: &[Sample], function: &str) -> f64 {
    samples.iter().filter(|it| is_in(it, function)).map(|it| it.weight as f64).sum()
}

/// Asserts that `first` has the share of `first` and `second` that the program printed.
#[track_caller]
pub fn assert_split(samples: &[Sample], outcome: &Outcome, points: f64) {
    let [first, second] = ["first", "second"].map(|function| weight_in(samples, function));
    let (share, expected) =
        (100.0 * first / (first + second), outcome.stdout.trim().parse::<f64>());
    assert!((share - expected.unwrap()).abs() <= points, "{share}: {outcome:#?}");
}
