//! How much trace fits in a circular buffer, and in a compressed file.

use crate::workloads::Workload;
use anyhow::{Context, Result, ensure};
use fxtrace_bench::{Figure, Report, Sandbox, Target, run};
use std::path::Path;

/// Small enough for each workload to fill it.
const BUFFER_BYTES: u64 = 1 << 20;

pub fn buffer(report: &mut Report, trace: &Path, workload: &Workload) -> Result<()> {
    let Some(sandbox) = prepare(report, workload)? else { return Ok(()) };
    let _manager = sandbox.start_manager(trace)?;
    let options = format!("--buffering-mode circular --buffer-size {BUFFER_BYTES} -o out.fxt");
    let summary = workload.record(&sandbox, trace, &options)?;
    ensure!(summary["buffer"]["is_full"] == true, "the buffer did not fill");
    let covered_ms = summary["buffer"]["covered_ms"].as_f64().context("a time")?;
    let ratio = size(&sandbox, "out.fxt")? / BUFFER_BYTES as f64;
    report.figure("plain trace, for its size", Figure(ratio, "x"), Target::AtLeast(5.0));
    let in_default_buffer = covered_ms / 1e3 * ((64 << 20) / BUFFER_BYTES) as f64;
    report.figure("64 MiB would last", Figure(in_default_buffer, "s"), Target::None);
    Ok(())
}

/// Compresses one recording in both ways. The `events` suite has the cost to a running recording.
pub fn files(report: &mut Report, trace: &Path, workload: &Workload) -> Result<()> {
    let Some(sandbox) = prepare(report, workload)? else { return Ok(()) };
    let _manager = sandbox.start_manager(trace)?;
    workload.record(&sandbox, trace, "-o out.fxt")?;
    let copy = |name| {
        let usage = run(sandbox.command(trace).args(["merge", "out.fxt", "-o", name]))?;
        anyhow::Ok((size(&sandbox, name)? / 1e6, usage.cpu.as_secs_f64() * 1e3))
    };
    let (plain, gzip, zstd) = (copy("copy.fxt")?, copy("copy.gz")?, copy("copy.zst")?);
    report.figure("zstd's size", Figure(zstd.0, "MB"), Target::None);
    report.versus("  gzip", Figure(gzip.0, "MB"), zstd.0, Target::AtMost(1.0));
    report.versus("  plain", Figure(plain.0, "MB"), zstd.0, Target::None);
    report.figure("CPU to copy it as zstd", Figure(zstd.1, "ms"), Target::None);
    report.versus("  gzip", Figure(gzip.1, "ms"), zstd.1, Target::None);
    report.versus("  plain", Figure(plain.1, "ms"), zstd.1, Target::None);
    Ok(())
}

fn prepare(report: &Report, workload: &Workload) -> Result<Option<Sandbox>> {
    let Some(missing) = workload.missing() else { return Sandbox::new().map(Some) };
    report.skip(workload.name, &format!("needs {missing}"));
    Ok(None)
}

fn size(sandbox: &Sandbox, name: &str) -> Result<f64> {
    Ok(sandbox.path(name).metadata()?.len() as f64)
}
