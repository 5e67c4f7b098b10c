//! Runs and records the fixture.

use fxtrace_format::Reader;
use fxtrace_format::record::{EventKind, Record};
use fxtrace_tests::{Outcome, Running, Sandbox, wait_for};
use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

const FIXTURE: &str = env!("CARGO_BIN_EXE_subscribers-fixture");
const FILE: &str = "out.fxt";

pub fn trace(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_trace-beside-subscribers"));
    command.args(line.split_whitespace());
    command
}

/// How many polls and instants of each name the trace has.
pub fn names(sandbox: &Sandbox) -> BTreeMap<String, usize> {
    let mut reader = Reader::new(std::fs::File::open(sandbox.path(FILE)).unwrap());
    let mut names = BTreeMap::new();
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Event(event) = entry.record
            && matches!(event.kind, EventKind::Begin | EventKind::Instant)
        {
            *names.entry(entry.tables.text(event.name).into_owned()).or_default() += 1;
        }
    }
    names
}

/// The fixture, between two of its rounds.
pub struct Program {
    pub running: Running,
    round: usize,
}

impl Program {
    pub fn start(sandbox: &Sandbox, setup: &str, wiring: &str) -> Self {
        let mut command = sandbox.command(FIXTURE);
        let running = sandbox.spawn(command.args([setup, wiring]).stdin(Stdio::piped()));
        let program = Self { running, round: 0 };
        program.wait_for_round();
        program
    }

    fn wait_for_round(&self) {
        wait_for("the end of a round", || {
            let stderr = self.running.stderr();
            assert!(stderr.is_empty(), "{stderr}");
            self.running.stdout().ends_with(&format!("round {} done\n", self.round)).then_some(())
        });
    }

    pub fn run_round(&mut self) {
        self.round += 1;
        self.running.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self.wait_for_round();
    }

    pub fn output(self) -> String {
        let outcome = self.running.finish().succeeded();
        assert_eq!(outcome.stderr, "");
        outcome.stdout
    }
}

/// Runs a round of each program during a recording that starts after they did.
pub fn record_round(sandbox: &Sandbox, level: &str, programs: &mut [Program]) -> Outcome {
    sandbox.run(&mut trace(sandbox, &format!("start s -o {FILE} --level {level}"))).succeeded();
    programs.iter_mut().for_each(Program::run_round);
    sandbox.run(&mut trace(sandbox, "stop s")).succeeded()
}

/// Records one round from the program's start.
pub fn launch(sandbox: &Sandbox, setup: &str, wiring: &str, level: &str) -> Outcome {
    let mut record = trace(sandbox, &format!("record -o {FILE} --level {level} --"));
    sandbox.run(record.args([FIXTURE, setup, wiring])).succeeded()
}
