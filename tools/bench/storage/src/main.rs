//! How much a circular buffer and compressed files hold, and the memory of long and large recordings.

mod busy_machine;
mod long_run;
mod sizes;
mod workloads;

use fxtrace_bench::{Report, trace_binary};
use std::process::ExitCode;

fn main() -> ExitCode {
    if workloads::play_role() {
        return ExitCode::SUCCESS;
    }
    Report::run(|report| {
        let trace = trace_binary()?;
        for workload in &workloads::ALL {
            if report.wants(&format!("circular buffer: {}", workload.name)) {
                sizes::buffer(report, &trace, workload)?;
            }
            if report.wants(&format!("compressed files: {}", workload.name)) {
                sizes::files(report, &trace, workload)?;
            }
        }
        if report.wants("memory on a busy machine") {
            busy_machine::measure(report, &trace)?;
        }
        if report.wants_by_name("half an hour of the manager's memory") {
            long_run::measure(report, &trace)?;
        }
        Ok(())
    })
}
