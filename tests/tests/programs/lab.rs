//! Builds the programs in `fixtures/programs`.

use crate::support::{Lab, Profile, cut};
use fxtrace_tests::{Outcome, Sandbox};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

pub const NESTED: [&str; 5] = ["main", "outer", "middle", "inner", "mix"];

/// A sandbox with a copy of the programs' sources, in which `script` has run.
pub fn built(script: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    // This has no time limit, since Go's first build compiles its whole library.
    let mut build = sandbox.shell(&format!("cp \"$FIXTURES\"/../programs/* .; {script}"));
    let output =
        build.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    sandbox
}

/// Runs a shell script that must succeed. No debuginfod server is known to it.
pub fn run(sandbox: &Sandbox, script: &str) -> Outcome {
    sandbox.run(sandbox.shell(script).env_remove("DEBUGINFOD_URLS")).succeeded()
}

/// The folder of programs of a conda-forge package, which is installed under `target/` at its first use.
pub fn from_conda(package: &str) -> String {
    let prefix = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), package.replace('=', "-"));
    let lock = std::fs::File::create(format!("{prefix}.lock")).unwrap();
    lock.lock().unwrap();
    if !Path::new(&prefix).join("bin").exists() {
        let options = ["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"];
        let status = Command::new("micromamba").args(options).args([&prefix, package]).status();
        assert!(status.unwrap().success(), "cannot install {package}");
    }
    format!("{prefix}/bin")
}

/// The names of the sampled functions that have `part` in them.
pub fn functions<'a>(profile: &'a Profile, part: &str) -> Vec<&'a str> {
    let frames = profile.samples.iter().flat_map(|sample| sample.stack.iter());
    let names = frames.map(|frame| frame.function.as_str()).filter(|name| name.contains(part));
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The functions that are shown as calling `function`. The root of a cut stack is not among them.
pub fn callers<'a>(profile: &'a Profile, function: &str) -> Vec<&'a str> {
    let stacks = profile.samples.iter().map(|it| &it.stack[usize::from(cut(it).is_some())..]);
    let calls = stacks.flat_map(|stack| stack.windows(2)).filter(|it| it[1].function == function);
    calls.map(|call| call[0].function.as_str()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Deletes the perf maps that the sampled processes left in `/tmp`.
pub fn remove_perf_maps(profile: &Profile) {
    for pid in profile.samples.iter().map(|sample| sample.pid).collect::<BTreeSet<_>>() {
        let _ = std::fs::remove_file(format!("/tmp/perf-{pid}.map"));
    }
}
