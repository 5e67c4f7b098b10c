//! Stack sampling beside perf and samply, on a C program without frame pointers.
//!
//! A profiler's CPU time is that of all its processes, from start to exit, less the program's own. It
//! leaves out the kernel's taking of samples, which the program pays for under any profiler.

mod large_binary;
mod ours;
mod peers;
mod switches;
mod waiting;

use anyhow::Result;
use fxtrace_bench::{
    Figure, Report, Sandbox, Target, is_installed, is_root, median, run, trace_binary,
};
use std::process::ExitCode;
use std::time::Duration;

const HZ: u32 = 10_000;
/// 50,000 samples' worth of CPU time.
const WORKLOAD: [&str; 3] = ["./workload", "5000", "workload.cpu"];
const RUNS: usize = 5;

/// What one profile of the workload cost and holds.
struct Measured {
    cpu: Duration,
    bytes: u64,
    samples: u64,
    reaching_main: u64,
}

impl Measured {
    fn micros_per_sample(&self) -> f64 {
        self.per_sample(self.cpu.as_secs_f64() * 1e6)
    }

    fn percent_reaching_main(&self) -> f64 {
        self.per_sample(self.reaching_main as f64 * 100.0)
    }

    fn per_sample(&self, total: f64) -> f64 {
        total / self.samples as f64
    }
}

fn main() -> ExitCode {
    Report::run(|report| {
        if report.wants("samples at 10 kHz") {
            compare(report)?;
        }
        if report.wants("large binary") {
            large_binary::measure(report)?;
        }
        if report.wants("context switches") {
            switches::measure(report)?;
        }
        if report.wants("waiting stacks") {
            waiting::redis(report)?;
        }
        if report.wants("a thousand idle threads") {
            waiting::idle_threads(report)?;
        }
        if report.wants("polling a busy program") {
            waiting::fallback(report)?;
        }
        Ok(())
    })
}

fn compare(report: &mut Report) -> Result<()> {
    let (trace, sandbox) = (trace_binary()?, Sandbox::new()?);
    std::fs::write(sandbox.path("workload.c"), include_str!("workload.c"))?;
    let flags = ["-O2", "-g", "-fomit-frame-pointer", "workload.c", "-o", "workload"];
    run(sandbox.command("cc").args(flags))?;

    let (has_perf, has_samply) =
        (is_installed("perf"), is_installed("perf") && is_installed("samply"));
    let (mut ours, mut perf, mut samply) = (Vec::new(), Vec::new(), Vec::new());
    let mut unprivileged = Vec::new();
    for _ in 0..RUNS {
        ours.push(ours::profile(&sandbox, &trace, false)?);
        unprivileged.extend(is_root().then(|| ours::profile(&sandbox, &trace, true)).transpose()?);
        if has_perf {
            let recorded = peers::perf(&sandbox)?;
            samply
                .extend(has_samply.then(|| peers::samply_import(&sandbox, &recorded)).transpose()?);
            perf.push(recorded);
        }
    }

    let of_ours = |figure: fn(&ours::Profile) -> f64| median(ours.iter().map(figure));
    for (label, profiles) in
        [("CPU per sample", &ours), ("the same without privilege", &unprivileged)]
    {
        if profiles.is_empty() {
            continue;
        }
        let micros = median(profiles.iter().map(|it| it.measured.micros_per_sample()));
        report.figure(label, Figure(micros, "µs"), Target::None);
        for (peer, runs, times_less) in
            [("perf record and script", &perf, 10.0), ("samply import", &samply, 2.0)]
        {
            if runs.is_empty() {
                report.skip(peer, "it is not installed, or perf is not");
                continue;
            }
            let theirs = Figure(median(runs.iter().map(Measured::micros_per_sample)), "µs");
            report.versus(peer, theirs, micros, Target::AtLeast(times_less));
        }
    }

    let plain = of_ours(|it| it.measured.per_sample(it.measured.bytes as f64));
    let gzipped = of_ours(|it| it.measured.per_sample(it.gzipped_bytes as f64));
    report.figure("bytes per sample", Figure(plain, "B"), Target::AtMost(48.0));
    report.figure("bytes per sample, gzipped", Figure(gzipped, "B"), Target::AtMost(12.0));
    for (peer, runs, ours) in [("perf.data", &perf, plain), ("samply, gzipped", &samply, gzipped)] {
        if let Some(last) = runs.last() {
            report.versus(
                peer,
                Figure(last.per_sample(last.bytes as f64), "B"),
                ours,
                Target::None,
            );
        }
    }

    let reaching = of_ours(|it| it.measured.percent_reaching_main());
    report.figure("stacks that reach main", Figure(reaching, "%"), Target::AtLeast(99.0));
    if let Some(last) = perf.last() {
        report.figure(
            "perf's that reach main",
            Figure(last.percent_reaching_main(), "%"),
            Target::None,
        );
    }
    report.figure(
        "samples taken",
        Figure(of_ours(|it| it.measured.samples as f64), ""),
        Target::None,
    );
    let lost = ours.iter().chain(&unprivileged).map(|it| it.lost).sum::<u64>();
    report.figure("samples lost, in all runs", Figure(lost as f64, ""), Target::AtMost(0.0));
    Ok(())
}

/// The CPU time that the workload's last run reported.
fn workload_cpu(sandbox: &Sandbox) -> Result<Duration> {
    Ok(Duration::from_nanos(std::fs::read_to_string(sandbox.path(WORKLOAD[2]))?.parse()?))
}
