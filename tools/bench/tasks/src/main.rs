//! What recording wake-ups adds to a task, beside dial9, and what being ready for that adds to a request.

use anyhow::{Context, Result};
use fxtrace_bench::Target::{self, AtLeast, AtMost};
use fxtrace_bench::{
    Figure, Report, Sandbox, build_binary, median, run, suites_folder, trace_binary,
};
use std::process::{Command, ExitCode};

const RUNS: usize = 3;

fn main() -> ExitCode {
    Report::run(|report| {
        let (folder, sandbox) = (suites_folder().join("tasks"), Sandbox::new()?);
        let worker = build_binary(&folder, "tasks-worker")?;
        let idle = |case| added_ns(sandbox.command(&worker).arg(case));
        if report.wants("wake-up and poll") {
            let (trace, peer) =
                (trace_binary()?, build_binary(&suites_folder().join("dial9"), "tasks")?);
            // A launched command waits for room in its buffer, so every event is delivered.
            let recorded = |options: &[&str], case| {
                let mut record = sandbox.command(&trace);
                record.args(["record", "-o", "/dev/null"]).args(options).arg("--");
                added_ns(record.arg(&worker).arg(case))
            };
            let (ours, dial9) = (recorded(&[], "task")?, added_ns(&mut sandbox.command(peer))?);
            report.figure("added by task!", Figure(ours, "ns"), Target::None);
            report.versus("  dial9", Figure(dial9, "ns"), ours, AtLeast(4.0));
            report.figure("added by watch", Figure(recorded(&[], "watch")?, "ns"), Target::None);
            let sampled = recorded(&["--sample"], "task")?;
            report.figure("added by task! with --sample", Figure(sampled, "ns"), Target::None);
        }
        if report.wants("no recording") {
            report.figure("added to a poll by task!", Figure(idle("task")?, "ns"), Target::None);
            report.figure("added to a poll by watch", Figure(idle("watch")?, "ns"), Target::None);
            let span = Figure(idle("request-span")?, "ns");
            for (label, case) in [("watch", "request-watch"), ("the layer", "request-tower")] {
                let ours = idle(case)?;
                report.figure(
                    &format!("added to a request by {label}"),
                    Figure(ours, "ns"),
                    Target::None,
                );
                report.versus("  a bare tracing span", span, ours, AtMost(0.5));
            }
        }
        Ok(())
    })
}

/// The difference between the two times that a worker prints.
fn added_ns(worker: &mut Command) -> Result<f64> {
    let mut added = Vec::new();
    for _ in 0..RUNS {
        let output = run(worker)?.stdout;
        let (plain, traced) = output.trim().split_once(' ').context("expected two times")?;
        added.push(traced.parse::<f64>()? - plain.parse::<f64>()?);
    }
    Ok(median(added))
}
