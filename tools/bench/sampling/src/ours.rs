//! Profiles the workload with `trace`.

use crate::{HZ, Measured, WORKLOAD, workload_cpu};
use anyhow::{Context, Result};
use fxtrace_bench::{Sandbox, run};
use fxtrace_format::stacks::{Kinds, SampleDecoder};
use fxtrace_format::{Reader, record::Record};
use std::fs::File;
use std::path::Path;

pub struct Profile {
    pub measured: Measured,
    pub gzipped_bytes: u64,
    pub lost: u64,
}

pub fn profile(sandbox: &Sandbox, trace: &Path, drops_privilege: bool) -> Result<Profile> {
    let manager = sandbox.start_manager(trace)?;
    let mut record = sandbox.command_for(trace, drops_privilege);
    let usage = run(record
        .args(["record", &format!("--sample={HZ}"), "-o", "out.fxt", "--"])
        .args(WORKLOAD))?;
    let cpu = usage.cpu + manager.stop()?.cpu - workload_cpu(sandbox)?;
    let (samples, reaching_main) = count_samples(&sandbox.path("out.fxt"), "main")?;
    let bytes = sandbox.path("out.fxt").metadata()?.len();
    run(sandbox.command("gzip").args(["--force", "out.fxt"]))?;
    Ok(Profile {
        measured: Measured { cpu, bytes, samples, reaching_main },
        gzipped_bytes: sandbox.path("out.fxt.gz").metadata()?.len(),
        lost: lost_samples(&usage.stderr)?,
    })
}

/// How many samples a trace has, and how many of them have `function` in their stacks.
pub fn count_samples(trace: &Path, function: &str) -> Result<(u64, u64)> {
    let (mut reader, mut decoder) =
        (Reader::new(File::open(trace)?), SampleDecoder::new(Kinds::CPU_TIME));
    let (mut all, mut with_function) = (0, 0);
    while let Some(entry) = reader.next()? {
        if let Record::Blob(blob) = entry.record {
            decoder.decode(&blob, |sample| {
                all += 1;
                with_function += u64::from(sample.stack.iter().any(|it| it.function == function));
            })?;
        }
    }
    Ok((all, with_function))
}

pub fn lost_samples(summary: &str) -> Result<u64> {
    let (_, counts) = summary.split_once(" taken, ").context("the recording gave no summary")?;
    Ok(counts.split(' ').next().unwrap_or_default().parse()?)
}
