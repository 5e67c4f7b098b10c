//! Finds and builds the programs that are measured.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The benchmarks' workspace.
pub fn suites_folder() -> &'static Path {
    ancestor(1)
}

/// The main workspace.
pub fn repository() -> &'static Path {
    ancestor(3)
}

fn ancestor(levels: usize) -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(levels).expect("inside the repository")
}

/// The `trace` that `FXTRACE_BENCH_TRACE` names, or else a fresh release build of this checkout's.
pub fn trace_binary() -> Result<PathBuf> {
    match std::env::var_os("FXTRACE_BENCH_TRACE") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => build_binary(&repository().join("tools/trace"), "trace"),
    }
}

/// Builds the binary `name` of the package in `folder` for release, and gives its path.
pub fn build_binary(folder: &Path, name: &str) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--quiet", "--message-format=json-render-diagnostics"]);
    cargo.args(["--bin", name, "--manifest-path"]).arg(folder.join("Cargo.toml"));
    // A peer's own `.cargo/config.toml` applies only from inside its folder.
    cargo.current_dir(folder);
    let messages = crate::run(&mut cargo)?.stdout;
    let mut built = messages.lines().filter_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(PathBuf::from(message["executable"].as_str()?))
    });
    built.next_back().with_context(|| format!("{} has no binary", folder.display()))
}

/// Whether `program` is on the `PATH`.
pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
