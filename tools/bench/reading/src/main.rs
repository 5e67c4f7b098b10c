//! How fast `trace check` and `trace report` read a file in the page cache, and in how much memory.

mod exports;
mod workload;

use anyhow::{Result, ensure};
use fxtrace_bench::{Figure, Report, Sandbox, Target, median, run, trace_binary};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;
use workload::Workload;

const CHECK_GB_PER_SECOND: f64 = 2.0;
const REPORT_MILLIONS_PER_SECOND: f64 = 30.0;
const MAX_MEGABYTES: f64 = 200.0;

fn main() -> ExitCode {
    Report::run(|report| {
        let trace = trace_binary()?;
        for (size, bytes, runs) in [("20 MB", 20_000_000, 9), ("5 GB", 5_000_000_000, 3)] {
            for (kind, workload) in [("spans", Workload::Spans), ("tasks", Workload::Tasks)] {
                if report.wants(&format!("reading {size} of {kind}")) {
                    measure(report, &trace, workload, bytes, runs)?;
                }
            }
        }
        for (size, bytes) in [("20 MB", 20_000_000), ("400 MB", 400_000_000)] {
            if report.wants(&format!("exporting {size} of tasks")) {
                exports::measure(report, &trace, bytes)?;
            }
        }
        Ok(())
    })
}

fn measure(
    report: &mut Report,
    trace: &Path,
    workload: Workload,
    bytes: u64,
    runs: usize,
) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let path = sandbox.path("t.fxt");
    let requests = workload.write(&path, bytes)?;
    let gigabytes = path.metadata()?.len() as f64 / 1e9;
    // The median seconds, the most megabytes, and the output.
    let timed = |line: &str, runs| -> Result<(f64, f64, serde_json::Value)> {
        let once = |_| run(sandbox.command(trace).args(line.split(' ')).args(["t.fxt", "--json"]));
        let usages = (0..runs).map(once).collect::<Result<Vec<_>>>()?;
        let peak_bytes = usages.iter().map(|usage| usage.peak_bytes).max().unwrap_or(0);
        let seconds = median(usages.iter().map(|usage| usage.wall.as_secs_f64()));
        Ok((seconds, peak_bytes as f64 / 1e6, serde_json::from_str(&usages[0].stdout)?))
    };

    let reading =
        gigabytes / median((0..runs).map(|_| seconds_to_read(&path)).collect::<Result<Vec<_>>>()?);
    report.figure("read(2) alone", Figure(reading, "GB/s"), Target::None);
    let (seconds, megabytes, census) = timed("check", runs)?;
    let target = CHECK_GB_PER_SECOND.min(reading / 2.0);
    report.figure("check", Figure(gigabytes / seconds, "GB/s"), Target::AtLeast(target));
    report.figure("check, memory", Figure(megabytes, "MB"), Target::AtMost(MAX_MEGABYTES));

    let millions = census["records"].as_f64().unwrap_or(0.0) / 1e6;
    for (label, line, runs, target) in [
        ("report", "report", runs, Target::AtLeast(REPORT_MILLIONS_PER_SECOND)),
        ("report --span", "report --span request", runs / 3, Target::None),
        // Every request has this field, so the selection is as large as it can be.
        ("report --where", "report --where id>0", runs / 3, Target::None),
    ] {
        let (seconds, megabytes, answer) = timed(line, runs)?;
        let counted =
            answer["spans"].as_array().into_iter().flatten().find(|span| span["name"] == "request");
        ensure!(
            counted.is_some_and(|span| span["count"] == requests),
            "{counted:?} is not {requests} requests"
        );
        report.figure(label, Figure(millions / seconds, "M rec/s"), target);
        report.figure(
            &format!("{label}, memory"),
            Figure(megabytes, "MB"),
            Target::AtMost(MAX_MEGABYTES),
        );
    }
    Ok(())
}

fn seconds_to_read(path: &Path) -> Result<f64> {
    let (started, mut file, mut buffer) = (Instant::now(), File::open(path)?, vec![0; 256 << 10]);
    while file.read(&mut buffer)? > 0 {}
    Ok(started.elapsed().as_secs_f64())
}
