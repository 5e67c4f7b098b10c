//! The manager's memory under sampling, process churn and repeated snapshots.

use crate::workloads::SERVE;
use anyhow::{Result, ensure};
use fxtrace_bench::{Figure, Report, Running, Sandbox, Target, median, run};
use std::path::Path;
use std::time::{Duration, Instant};

const PARTS: usize = 6;
const PART_TIME: Duration = Duration::from_secs(5 * 60);
const SNAPSHOT_PERIOD: Duration = Duration::from_secs(10);
const RECORD: &str = "record --sample --buffering-mode circular --buffer-size 4MiB -o /dev/null";
/// About thirty processes a second, of which a fifth are providers.
const CHURN: &str =
    r#"while :; do "$@" 1000; ls -l /usr/lib | sort -k5n | cksum >/dev/null; sleep 0.15; done"#;

pub fn measure(report: &mut Report, trace: &Path) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let manager = sandbox.start_manager(trace)?;
    let mut command = sandbox.command(trace);
    command.args(RECORD.split(' ')).args(["--", "sh", "-c", CHURN, "sh"]);
    let recorder = Running::start(command.arg(std::env::current_exe()?).arg(SERVE))?;
    let snapshot = ["snapshot", &recorder.pid().to_string(), "-o", "now.fxt"].map(str::to_owned);
    let mut medians = Vec::new();
    for part in 1..=PARTS {
        let (started, mut readings) = (Instant::now(), Vec::new());
        while started.elapsed() < PART_TIME {
            std::thread::sleep(SNAPSHOT_PERIOD);
            readings.push(manager.memory("RssAnon")? / f64::from(1 << 20));
            run(sandbox.command(trace).args(&snapshot))?;
        }
        medians.push(median(readings));
        let label = format!("up to minute {}", part as u64 * PART_TIME.as_secs() / 60);
        report.figure(&label, Figure(medians[part - 1], "MiB"), Target::None);
    }
    let checked = run(sandbox.command(trace).args(["report", "now.fxt"]))?;
    ensure!(checked.stdout.contains("compute"), "no samples in the last snapshot");
    let (early, late) = medians.split_at(PARTS / 2);
    let [early, late] = [early, late].map(|half| half.iter().copied().fold(0.0, f64::max));
    report.figure("growth in the second half", Figure(late - early, "MiB"), Target::AtMost(2.0));
    Ok(())
}
