//! Profiles the workload with perf, and has samply unwind perf's recording.

use crate::{HZ, Measured, WORKLOAD, workload_cpu};
use anyhow::Result;
use fxtrace_bench::{Sandbox, run};

pub fn perf(sandbox: &Sandbox) -> Result<Measured> {
    // perf would keep the last recording as perf.data.old, and copy binaries into the home folder.
    let _ = std::fs::remove_file(sandbox.path("perf.data"));
    let options =
        format!("record -e cpu-clock -F {HZ} --call-graph dwarf,32768 -m 4M --no-buildid-cache --");
    let record = run(sandbox.command("perf").args(options.split(' ')).args(WORKLOAD))?;
    // With inlined frames, perf runs addr2line and is slower still.
    let script = run(sandbox.command("perf").args(["script", "--no-inline", "-F", "tid,ip,sym"]))?;
    let stacks = || script.stdout.split("\n\n").filter(|stack| !stack.trim().is_empty());
    let has_main = |stack: &&str| stack.lines().any(|frame| frame.ends_with(" main"));
    Ok(Measured {
        cpu: record.cpu + script.cpu - workload_cpu(sandbox)?,
        bytes: sandbox.path("perf.data").metadata()?.len(),
        samples: stacks().count() as u64,
        reaching_main: stacks().filter(has_main).count() as u64,
    })
}

/// samply names frames only when a profile is viewed, so this is reading and unwinding alone.
pub fn samply_import(sandbox: &Sandbox, perf: &Measured) -> Result<Measured> {
    let output = "samply.json.gz";
    let usage =
        run(sandbox.command("samply").args(["import", "--save-only", "-o", output, "perf.data"]))?;
    Ok(Measured { cpu: usage.cpu, bytes: sandbox.path(output).metadata()?.len(), ..*perf })
}
