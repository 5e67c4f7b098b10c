//! The memory of `--sample --all` while compilers keep every CPU busy.

use anyhow::{Result, ensure};
use fxtrace_bench::{Figure, Report, Running, Sandbox, Target, is_root, repository, run};
use std::path::Path;

/// A whole release build of `trace` runs rustc, the C compiler, the linker and many build scripts.
const BUILD: &str = "build --release --quiet --offline --package fxtrace-cli --target-dir target";

pub fn measure(report: &mut Report, trace: &Path) -> Result<()> {
    if !is_root() {
        report.skip("--sample --all", "it needs root");
        return Ok(());
    }
    let sandbox = Sandbox::new()?;
    let manager = sandbox.start_manager(trace)?;
    let record = ["record", "--sample", "--all", "-o", "out.fxt"];
    let recorder = Running::start(sandbox.command(trace).args(record))?;
    sandbox.wait_for_file("out.fxt")?;
    let mut build = sandbox.command(env!("CARGO"));
    build.args(BUILD.split(' ')).arg("--manifest-path").arg(repository().join("Cargo.toml"));
    let built = run(&mut build)?;
    let [recorder_mb, manager_mb] =
        [recorder.memory("VmHWM")? / 1e6, manager.memory("VmHWM")? / 1e6];
    let summary = recorder.stop()?.stderr;
    ensure!(summary.contains(" taken, 0 lost"), "samples were lost: {summary}");
    report.figure("the build took", Figure(built.wall.as_secs_f64(), "s"), Target::None);
    report.figure("recorder's peak", Figure(recorder_mb, "MB"), Target::None);
    report.figure("manager's peak", Figure(manager_mb, "MB"), Target::None);
    report.figure("both", Figure(recorder_mb + manager_mb, "MB"), Target::AtMost(250.0));
    Ok(())
}
