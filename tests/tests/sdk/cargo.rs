//! Builds programs as their users would: for release, with only their own features.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// A path in the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Runs `command`, which may call cargo, and then `collect`, before another build replaces its files.
pub fn building<T>(command: &mut Command, collect: impl FnOnce(&Path) -> T) -> T {
    static BUILDING: Mutex<()> = Mutex::new(());
    let _building = BUILDING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdk");
    command.current_dir(source("")).env("CARGO_TARGET_DIR", &target).env("CARGO", env!("CARGO"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    collect(&target)
}

/// Runs `cargo rustc --release` with `line`, which is split at spaces, and copies `built` to `to`.
pub fn build(line: &str, rustflags: &str, built: &str, to: PathBuf) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--release"]).args(line.split_whitespace()).env("RUSTFLAGS", rustflags);
    // Cargo's default, in place of this repository's.
    cargo.env("CARGO_PROFILE_RELEASE_LTO", "false");
    building(&mut cargo, |target| std::fs::copy(target.join(built), &to).unwrap());
    to
}
