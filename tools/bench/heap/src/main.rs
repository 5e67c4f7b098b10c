//! What a heap profile adds to an allocation and its free, beside dial9 and heaptrack.
//!
//! *Caller* is the allocating thread's CPU time, and *total* that of every process involved. Each is
//! given less the same figure of the plain program, from runs that alternate with the others.

use anyhow::{Context, Result, ensure};
use fxtrace_bench::{
    Figure, Report, Sandbox, Target, build_binary, is_installed, median, run, suites_folder,
    trace_binary,
};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const RUNS: usize = 5;
const MANY_THREADS: &str = "8";
/// The mean size of the workload's blocks.
const BLOCK_BYTES: f64 = 136.0;

/// Nanoseconds for one allocation and its free.
#[derive(Clone, Copy)]
struct Cost {
    caller: f64,
    total: f64,
    allocations: f64,
}

fn main() -> ExitCode {
    Report::run(|report| {
        for (threads, label) in [("1", "one thread"), (MANY_THREADS, "many threads")] {
            if report.wants(&format!("Rust allocations, {label}")) {
                rust(report, threads)?;
            }
            if report.wants(&format!("unchanged C program, {label}")) {
                unchanged(report, threads)?;
            }
        }
        Ok(())
    })
}

fn rust(report: &mut Report, threads: &str) -> Result<()> {
    let (folder, trace, sandbox) = (suites_folder().join("heap"), trace_binary()?, Sandbox::new()?);
    let plain = build_binary(&folder.join("ours"), "plain-heap-worker")?;
    let ours = build_binary(&folder.join("ours"), "fxtrace-heap-worker")?;
    let dial9 = build_binary(&suites_folder().join("dial9"), "heap")?;
    let alone = |program: &PathBuf| measure(sandbox.command(program).arg(threads));
    // Without the preloaded library, which would take over from the wrapper.
    let wrapper_only =
        ["env".as_ref(), "-u".as_ref(), "LD_PRELOAD".as_ref(), ours.as_path(), threads.as_ref()];
    let [plain, off, on, dial9] = medians([
        &|| alone(&plain),
        &|| alone(&ours),
        &|| recorded(&sandbox, &trace, &wrapper_only),
        &|| alone(&dial9),
    ])?;
    report.figure("plain", Figure(plain.caller, "ns"), Target::None);
    report.figure(
        "added when off",
        Figure(100.0 * (off.caller / plain.caller - 1.0), "%"),
        Target::AtMost(10.0),
    );
    compare(report, "dial9", [plain, on, dial9], 3.0);
    Ok(())
}

fn unchanged(report: &mut Report, threads: &str) -> Result<()> {
    if !is_installed("heaptrack") {
        report.skip("beside heaptrack", "heaptrack is not installed");
        return Ok(());
    }
    let (trace, sandbox) = (trace_binary()?, Sandbox::new()?);
    let source = suites_folder().join("heap/workload.c");
    run(sandbox.command("cc").args(["-O2", "-g", "-pthread", "-o", "workload"]).arg(source))?;
    let program = sandbox.path("workload");
    let [plain, ours, heaptrack] = medians([
        &|| measure(sandbox.command(&program).args([threads, "2000000"])),
        &|| recorded(&sandbox, &trace, &[&program, threads.as_ref(), "2000000".as_ref()]),
        &|| {
            measure(
                sandbox
                    .command("heaptrack")
                    .args(["-o", "heaptrack"])
                    .arg(&program)
                    .args([threads, "50000"]),
            )
        },
    ])?;
    report.figure("plain", Figure(plain.caller, "ns"), Target::None);
    compare(report, "heaptrack", [plain, ours, heaptrack], 25.0);
    Ok(())
}

fn compare(report: &mut Report, peer: &str, [plain, ours, theirs]: [Cost; 3], times_less: f64) {
    let [caller, total] = [ours.caller - plain.caller, ours.total - plain.total];
    report.figure("added, caller", Figure(caller, "ns"), Target::None);
    // Noise can make a small difference negative.
    report.versus(
        peer,
        Figure(theirs.caller - plain.caller, "ns"),
        caller.max(0.1),
        Target::AtLeast(times_less),
    );
    report.figure("added, total", Figure(total, "ns"), Target::None);
    report.versus(peer, Figure(theirs.total - plain.total, "ns"), total.max(0.1), Target::None);
}

fn medians<const N: usize>(contenders: [&dyn Fn() -> Result<Cost>; N]) -> Result<[Cost; N]> {
    let mut runs = [const { Vec::new() }; N];
    for _ in 0..RUNS {
        for (contender, runs) in contenders.iter().zip(&mut runs) {
            runs.push(contender()?);
        }
    }
    Ok(runs.map(|runs| Cost {
        caller: median(runs.iter().map(|it| it.caller)),
        total: median(runs.iter().map(|it| it.total)),
        ..runs[0]
    }))
}

fn measure(command: &mut Command) -> Result<Cost> {
    let usage = run(command)?;
    let figures = |line: &str| {
        let (caller, allocations) = line.split_once(' ')?;
        caller.parse().ok().zip(allocations.parse::<f64>().ok())
    };
    let (caller, allocations) =
        usage.stdout.lines().find_map(figures).context("the workload printed no figures")?;
    Ok(Cost { caller, total: usage.cpu.as_nanos() as f64 / allocations, allocations })
}

/// A run counts only if its profile accounts for the allocations.
fn recorded(sandbox: &Sandbox, trace: &Path, command: &[&Path]) -> Result<Cost> {
    let manager = sandbox.start_manager(trace)?;
    let cost = measure(
        sandbox.command(trace).args(["record", "--heap", "-o", "out.fxt", "--"]).args(command),
    )?;
    let manager_ns = manager.stop()?.cpu.as_nanos() as f64;
    let report = run(sandbox.command(trace).args(["report", "--json", "out.fxt"]))?.stdout;
    let report: serde_json::Value = serde_json::from_str(&report)?;
    let found = report["heap"]["sites"][0]["allocated_bytes"].as_f64().unwrap_or(0.0);
    let share = found / (cost.allocations * BLOCK_BYTES);
    ensure!((0.93..1.07).contains(&share), "the profile has {share:.2} of the bytes");
    ensure!(report["quality"]["dropped_events"] == serde_json::json!({}), "samples were dropped");
    Ok(Cost { total: cost.total + manager_ns / cost.allocations, ..cost })
}
