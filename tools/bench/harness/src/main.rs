//! Builds and runs the benchmark suites: all of them, or those named as `SUITE` or `SUITE/ROW`.

use anyhow::{Result, ensure};
use fxtrace_bench::{Report, suites_folder};
use std::process::{Command, ExitCode};

fn main() -> Result<ExitCode> {
    let filters: Vec<_> = std::env::args().skip(1).collect();
    let filters: Vec<_> = filters.iter().map(|it| it.split_once('/').unwrap_or((it, ""))).collect();
    let suites = suites()?;
    for (suite, _) in &filters {
        let known = suites.iter().any(|name| name == suite);
        ensure!(known, "usage: [SUITE[/ROW]]..., where SUITE is one of: {}", suites.join(", "));
    }

    let mut verdicts = Vec::new();
    for suite in &suites {
        let rows: Vec<_> = filters.iter().filter(|it| it.0 == suite).map(|it| it.1).collect();
        if filters.is_empty() || !rows.is_empty() {
            println!("\n== {suite} ==");
            verdicts.push((suite, run_suite(suite, &rows)?));
        }
    }

    println!();
    for (suite, code) in &verdicts {
        match *code {
            Some(0) => println!("{suite}: no target missed"),
            Some(code) if code == i32::from(Report::MISSED) => {
                println!("{suite}: a target was MISSED")
            }
            _ => println!("{suite}: FAILED"),
        }
    }
    Ok(u8::from(verdicts.iter().any(|(_, code)| *code != Some(0))).into())
}

/// The names of the other packages' folders.
fn suites() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in suites_folder().read_dir()? {
        let entry = entry?;
        if entry.path().join("src/main.rs").exists() && entry.path() != *env!("CARGO_MANIFEST_DIR")
        {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}

fn run_suite(suite: &str, rows: &[&str]) -> Result<Option<i32>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--release", "--quiet", "--manifest-path"]);
    cargo.arg(suites_folder().join(suite).join("Cargo.toml")).arg("--").args(rows);
    Ok(cargo.status()?.code())
}
