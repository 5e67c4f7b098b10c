//! What thread states cost the recorder, for two processes that do nothing but switch.

use crate::{RUNS, WORKLOAD, workload_cpu};
use anyhow::{Result, ensure};
use fxtrace_bench::{
    Figure, Report, Sandbox, Target, is_installed, is_root, median, run, trace_binary,
};
use std::time::Duration;

const ROUND_TRIPS: u32 = 500_000;

pub fn measure(report: &mut Report) -> Result<()> {
    let (trace, sandbox) = (trace_binary()?, Sandbox::new()?);
    std::fs::write(sandbox.path("pipe.c"), include_str!("pipe.c"))?;
    run(sandbox.command("cc").args(["-O2", "pipe.c", "-o", "pipe"]))?;
    let program = ["--", "./pipe", &ROUND_TRIPS.to_string(), WORKLOAD[2]];
    // The CPU time in nanoseconds and the file's bytes.
    let per_switch = |cpu: Duration, file| -> Result<[f64; 2]> {
        let bytes = sandbox.path(file).metadata()?.len();
        std::fs::remove_file(sandbox.path(file))?;
        let totals = [(cpu - workload_cpu(&sandbox)?).as_nanos() as f64, bytes as f64];
        Ok(totals.map(|total| total / f64::from(2 * ROUND_TRIPS)))
    };
    let ours = |drops_privilege| {
        let manager = sandbox.start_manager(&trace)?;
        let mut record = sandbox.command_for(&trace, drops_privilege);
        let usage = run(record.args(["record", "--sched", "-o", "out.fxt"]).args(program))?;
        ensure!(!usage.stderr.contains("missing"), "records were lost: {}", usage.stderr);
        per_switch(usage.cpu + manager.stop()?.cpu, "out.fxt")
    };
    let (mut plain, mut with_wakeups, mut perf) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        plain.push(ours(is_root())?);
        with_wakeups.extend(is_root().then(|| ours(false)).transpose()?);
        if is_installed("perf") {
            let line = "record -e dummy --switch-events -m 4M --no-buildid-cache".split(' ');
            let usage = run(sandbox.command("perf").args(line).args(program))?;
            perf.push(per_switch(usage.cpu, "perf.data")?);
        }
    }
    for (index, label, unit, target) in [
        (0, "recorder's CPU per switch", "ns", Target::AtLeast(2.0)),
        (1, "bytes per switch", "B", Target::None),
    ] {
        let figure = |runs: &[[f64; 2]]| Figure(median(runs.iter().map(|run| run[index])), unit);
        report.figure(label, figure(&plain), Target::None);
        match perf.is_empty() {
            true => report.skip("perf", "it is not installed"),
            false => report.versus("perf --switch-events", figure(&perf), figure(&plain).0, target),
        }
        if !with_wakeups.is_empty() {
            report.figure("the same as root, with wake-ups", figure(&with_wakeups), Target::None);
        }
    }
    Ok(())
}
