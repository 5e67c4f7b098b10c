//! Real programs, sampled by `trace` and by perf in the same run.
//!
//! Each function that perf gives over 5% of the time in user code must have that share here, within 3
//! points. And 97% of the stacks that fit the copy must be complete.

use crate::lab::{built, from_conda, functions, remove_perf_maps, run};
use crate::support::{Lab, Profile, cut};
use fxtrace_format::stacks::Frame;
use fxtrace_tests::{Outcome, Sandbox, program};
use std::collections::{BTreeMap, BTreeSet};

/// Two samplers can differ by chance, so a program gets this many runs to agree.
const ATTEMPTS: usize = 3;

/// Drops what the two tools spell differently: return types, parameters, generic arguments, aliases'
/// prefixes and the suffixes of a compiler's copies.
fn comparable(name: &str) -> String {
    let mut depth = 0;
    let outside_brackets = name.chars().filter(|character| {
        depth += i32::from("<(".contains(*character)) - i32::from(">)".contains(*character));
        depth == 0 && !">)".contains(*character)
    });
    let name: String = outside_brackets.collect();
    let suffixes =
        [".abi0", ".cold", ".constprop", ".isra", ".llvm", ".lto_priv", ".part", " const"];
    let name = suffixes.iter().fold(&*name, |name, suffix| name.split(suffix).next().unwrap());
    // JavaScript's names end in their files.
    let name = name.trim().rsplit(' ').next().filter(|_| !name.contains('/')).unwrap_or(name);
    name.trim()
        .trim_start_matches("__GI_")
        .trim_start_matches('_')
        .trim_start_matches("libc_")
        // In glibc these are one function.
        .replace("memmove", "memcpy")
}

/// A frame's names. Code without a name counts under its binary.
fn names_of(frame: &Frame) -> Vec<String> {
    match frame.function.split_once("+0x") {
        Some((binary, _)) => vec![binary.to_owned()],
        None => {
            frame.function.split(" [or ").map(|it| comparable(it.trim_end_matches(']'))).collect()
        }
    }
}

/// The self time that perf gives each function, in percent.
fn perf_shares(sandbox: &Sandbox, pids: &BTreeSet<u32>) -> BTreeMap<String, f64> {
    let samples = run(sandbox, "HOME=$PWD perf script -F pid,ip,sym,dso").stdout;
    let names = samples.lines().filter_map(|line| {
        let (pid, rest) = line.trim().split_once(' ')?;
        let (symbol, binary) = rest.trim().split_once(' ')?.1.rsplit_once(" (")?;
        let binary = binary.trim_end_matches(')').rsplit('/').next()?;
        let name = if symbol == "[unknown]" { binary.to_owned() } else { comparable(symbol) };
        pids.contains(&pid.parse().ok()?).then_some(name)
    });
    shares(names.collect())
}

/// The same from `profile`. An inlined function counts under the nearest caller that perf knows.
fn own_shares(profile: &Profile, known: &BTreeMap<String, f64>) -> BTreeMap<String, f64> {
    let in_user_code =
        profile.samples.iter().filter(|it| it.stack.last().unwrap().module.path != "[kernel]");
    let names = in_user_code.map(|sample| {
        // A frame without a file cannot be an inlined function.
        let outermost = sample.stack.iter().rposition(|frame| frame.file.is_empty()).unwrap_or(0);
        let mut names = sample.stack[outermost..].iter().rev().flat_map(|frame| names_of(frame));
        names.find(|name| known.contains_key(name)).unwrap_or_default()
    });
    shares(names.collect())
}

fn shares(names: Vec<String>) -> BTreeMap<String, f64> {
    let (count, mut shares) = (names.len(), BTreeMap::new());
    println!("{count} samples");
    assert!(count > 500, "only {count} samples");
    for name in names {
        *shares.entry(name).or_default() += 100.0 / count as f64;
    }
    shares
}

fn is_complete(profile: &Profile) -> bool {
    let causes = profile.samples.iter().map(cut);
    let fitting: Vec<_> =
        causes.filter(|it| it.is_none_or(|it| !it.contains("deeper than"))).collect();
    let complete = fitting.iter().filter(|cause| cause.is_none()).count();
    println!(
        "{complete} of {} fitting stacks are complete, of {}",
        fitting.len(),
        profile.samples.len()
    );
    complete * 100 >= fitting.len() * 97
}

#[track_caller]
fn beside_perf(sandbox: &Sandbox, command: &str) -> (Profile, Outcome) {
    let perf = "perf record --quiet --no-buildid --no-buildid-cache -e cpu-clock:u -F 4001";
    let mut differences = Vec::new();
    for _ in 0..ATTEMPTS {
        let outcome = run(
            sandbox,
            &format!("{perf} -- \"$TRACE\" record --sample=4999 -o out.fxt -- {command}"),
        );
        let profile = sandbox.profile("out.fxt");
        let theirs = perf_shares(sandbox, &profile.samples.iter().map(|it| it.pid).collect());
        remove_perf_maps(&profile);
        let ours = own_shares(&profile, &theirs);
        let pairs = theirs
            .iter()
            .map(|(name, share)| (name, *share, ours.get(name).copied().unwrap_or(0.0)));
        let hot: Vec<_> = pairs.filter(|(_, theirs, ours)| theirs.max(*ours) > 5.0).collect();
        println!("{command}: {hot:.1?}");
        if is_complete(&profile) && hot.iter().all(|(_, theirs, ours)| (theirs - ours).abs() <= 3.0)
        {
            return (profile, outcome);
        }
        differences.push(format!("{hot:.1?}\n{profile}"));
    }
    panic!("perf's shares, ours, and our stacks:\n{}", differences.join("\n"));
}

#[test]
#[ignore = "needs linux-perf and gcc"]
fn c() {
    beside_perf(&built("gcc -O2 -g sorts.c -o program"), "./program 2 3");
}

#[test]
#[ignore = "needs linux-perf and g++"]
fn cpp() {
    beside_perf(&built("g++ -O2 -g scopes.cc -o program"), "./program");
}

#[test]
#[ignore = "needs linux-perf"]
fn tokio() {
    let (profile, _) = beside_perf(&built("true"), program("tokio-work").to_str().unwrap());
    profile.assert_stacks(&["tokio_work::produce::{{closure}}", "tokio_work::checksum"]);
}

#[test]
#[ignore = "needs linux-perf"]
fn rustc() {
    let sandbox = built("true");
    let types = (0..400).map(|number| {
        format!("#[derive(Clone, Debug, Hash, PartialEq, PartialOrd)] pub struct S{number}(Vec<String>, Option<u8>);\n")
    });
    std::fs::write(sandbox.path("types.rs"), types.collect::<String>()).unwrap();
    let command = "$(rustc --print sysroot)/bin/rustc --crate-type lib --emit obj types.rs";
    let (profile, outcome) = beside_perf(&sandbox, command);
    assert!(functions(&profile, "rustc_").len() > 100, "{profile}");
    let too_deep = profile.samples.iter().filter_map(cut).filter(|it| it.contains("stack copy"));
    if too_deep.count() * 10 > profile.samples.len() {
        outcome.said("--stack-copy");
    }
}

#[test]
#[ignore = "needs linux-perf and Go"]
fn go() {
    let sandbox =
        built("go build -o program work.go; go build -ldflags='-s -w' -o stripped work.go");
    beside_perf(&sandbox, "./program");
    // perf has no names for stripped Go.
    let (profile, _) = sandbox.record("--sample -- ./stripped");
    assert!(is_complete(&profile), "{profile}");
}

#[test]
#[ignore = "needs linux-perf and node"]
fn node() {
    let command = "node --perf-basic-prof --interpreted-frames-native-stack work.js";
    let (profile, _) = beside_perf(&built("true"), command);
    assert!(!functions(&profile, "sortNumbers").is_empty(), "{profile}");
}

#[test]
#[ignore = "needs linux-perf and a JDK"]
fn java() {
    let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
    let (profile, outcome) = beside_perf(&built("javac Work.java"), &format!("java {flags} Work"));
    profile.assert_stacks(&functions(&profile, "Work.hottest"));
    assert!(!outcome.stderr.contains("run the JVM with"), "{}", outcome.stderr);
}

#[test]
#[ignore = "needs linux-perf and micromamba"]
fn python() {
    let command = format!("{}/python3 -X perf work.py", from_conda("python=3.12"));
    let (profile, _) = beside_perf(&built("true"), &command);
    let path = ["py::sort_numbers", "py::scramble"].map(|name| functions(&profile, name)[0]);
    profile.assert_stacks(&path);
}

#[test]
#[ignore = "needs linux-perf and gzip"]
fn a_stripped_tool() {
    beside_perf(&built("seq 1500000 > numbers"), "gzip --force --keep -9 numbers");
}
