//! How long a profile of a large program with debug information takes to finish once it is stopped.
//!
//! The program is `trace` itself, built with full debug information, reading a trace over and over.
//! `FXTRACE_BENCH_LARGE` gives a shell command to profile instead.

use crate::HZ;
use crate::ours::{count_samples, lost_samples};
use anyhow::Result;
use fxtrace_bench::{
    Figure, Report, Running, Sandbox, Target, repository, run, suites_folder, trace_binary,
};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// A little over 30,000 samples.
const RECORDING: Duration = Duration::from_millis(3500);

pub fn measure(report: &mut Report) -> Result<()> {
    let (trace, sandbox) = (trace_binary()?, Sandbox::new()?);
    let work = match std::env::var("FXTRACE_BENCH_LARGE") {
        Ok(command) => command,
        Err(_) => {
            let large = build_with_debug_info()?;
            report.figure(
                "its size",
                Figure(large.metadata()?.len() as f64 / 1e6, "MB"),
                Target::None,
            );
            let input = [
                "record",
                "--sample=10000",
                "-o",
                "input.fxt",
                "--",
                "sh",
                "-c",
                "seq 50000000 | cksum",
            ];
            let manager = sandbox.start_manager(&trace)?;
            run(sandbox.command(&trace).args(input))?;
            manager.stop()?;
            format!("{large:?} dump input.fxt")
        }
    };
    let _manager = sandbox.start_manager(&trace)?;
    let script = format!("trap exit TERM; while {work} >/dev/null; do :; done");
    let program = Running::start(sandbox.command("sh").args(["-c", &script]))?;
    let line = format!("record --sample={HZ} -o out.fxt --pid {}", program.pid());
    let recording = Running::start(sandbox.command(&trace).args(line.split(' ')))?;
    std::thread::sleep(RECORDING);
    let stopped = Instant::now();
    let usage = recording.stop()?;
    let delay = stopped.elapsed();

    let (samples, _) = count_samples(&sandbox.path("out.fxt"), "main")?;
    report.figure("samples", Figure(samples as f64, ""), Target::AtLeast(30_000.0));
    report.figure(
        "samples lost",
        Figure(lost_samples(&usage.stderr)? as f64, ""),
        Target::AtMost(0.0),
    );
    report.figure("CPU of trace record", Figure(usage.cpu.as_secs_f64(), "s"), Target::None);
    report.figure(
        "from the signal to the exit",
        Figure(delay.as_secs_f64(), "s"),
        Target::AtMost(2.0),
    );
    Ok(())
}

fn build_with_debug_info() -> Result<PathBuf> {
    let target = suites_folder().join("target/with-debug-info");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).env("CARGO_PROFILE_RELEASE_DEBUG", "full");
    run(cargo.args(["build", "--release", "--bin", "trace", "--target-dir"]).arg(&target))?;
    Ok(target.join("release/trace"))
}
