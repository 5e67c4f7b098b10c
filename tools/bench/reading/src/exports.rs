//! How fast a trace becomes a page and OTLP, beside a plain report.

use crate::workload::Workload;
use anyhow::Result;
use fxtrace_bench::{Figure, Report, Sandbox, Target, run};
use std::path::Path;

const MAX_MEGABYTES: f64 = 200.0;
const MAX_PAGE_MEGABYTES: f64 = 10.0;

pub fn measure(report: &mut Report, trace: &Path, bytes: u64) -> Result<()> {
    let sandbox = Sandbox::new()?;
    Workload::Tasks.write(&sandbox.path("t.fxt"), bytes)?;
    for (label, line) in [
        ("report", "report t.fxt"),
        ("report --html", "report t.fxt --html page.html"),
        ("convert --to otlp", "convert t.fxt --to otlp -o /dev/null"),
    ] {
        let usage = run(sandbox.command(trace).args(line.split(' ')))?;
        let speed = bytes as f64 / 1e6 / usage.wall.as_secs_f64();
        report.figure(label, Figure(speed, "MB/s"), Target::None);
        let megabytes = Figure(usage.peak_bytes as f64 / 1e6, "MB");
        report.figure(&format!("{label}, memory"), megabytes, Target::AtMost(MAX_MEGABYTES));
    }
    let page = Figure(sandbox.path("page.html").metadata()?.len() as f64 / 1e6, "MB");
    report.figure("the page", page, Target::AtMost(MAX_PAGE_MEGABYTES));
    Ok(())
}
