//! Builds the shared library in `library/`, always optimised, with a second run of Cargo.

use std::env::{var, var_os};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Set to leave the library out, as the second run does, and as a check for another target may.
const SKIP: &str = "FXTRACE_SKIP_PRELOAD";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed={SKIP}");
    let (out, target) = (PathBuf::from(var("OUT_DIR")?), var("TARGET")?);
    let is_static = var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|it| it.contains("crt-static"));
    if var_os(SKIP).or(var_os("CLIPPY_ARGS")).is_some() || is_static || target.contains("musl") {
        return Ok(fs::write(out.join("library.so"), [])?);
    }

    // All profiles share one build. The first run holds a lock on its own folder.
    let cargo_folder = out.ancestors().find(|folder| folder.join(".rustc_info.json").exists());
    let folder = cargo_folder.unwrap_or(&out).join("preload");
    let status = Command::new(var("CARGO")?)
        .args(["build", "--release", "--example", "fxtrace_heap", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        .env(SKIP, "1")
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
        .env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo")
        // C++ exceptions pass through `operator new`.
        .env("CARGO_PROFILE_RELEASE_PANIC", "unwind")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err("the heap profiler's library did not build".into());
    }

    let built = folder.join(target).join("release/examples/libfxtrace_heap.so");
    fs::copy(&built, out.join("library.so"))?;
    let rule = fs::read_to_string(built.with_extension("d"))?.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|path| path.replace('\0', " "));
    for source in sources.filter(|path| !PathBuf::from(path).starts_with(&folder)) {
        println!("cargo::rerun-if-changed={source}");
    }
    Ok(())
}
