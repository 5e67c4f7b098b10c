//! Writes events to a manager inside this process, and saves the summary as JSON.

use fxtrace_bench_worker::serve;
use fxtrace_manager::protocol::WhenFull;
use fxtrace_manager::{Config, in_process};
use std::fs::File;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let summary = File::create(std::env::args_os().nth(1).ok_or("usage: SUMMARY_FILE")?)?;
    let config = Config { categories: "on".into(), when_full: WhenFull::Wait, ..Config::default() };
    let recording = in_process::record(config).wait()?;
    recording.write_to(File::create("/dev/null")?, false).wait()?;
    serve(fxtrace_bench_ours::run);
    Ok(serde_json::to_writer(summary, &recording.terminate().wait()?)?)
}
