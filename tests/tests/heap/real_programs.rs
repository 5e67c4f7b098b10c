//! Programs that we did not write, beside heaptrack, which records every allocation.

use crate::support::{Heap, run};
use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_format::stacks::{Kind, Kinds, SampleDecoder};
use fxtrace_tests::Sandbox;
use std::collections::HashMap;
use std::fs::{self, File};

/// By function: how many blocks it allocated, and the variance of that estimate.
type Counts = HashMap<String, [f64; 2]>;

const ALL: &str = "all functions";

/// Adds to the innermost function that both tools can name: one that the binary exports.
fn count<'a>(counts: &mut Counts, from_leaf: impl Iterator<Item = &'a str>, blocks: f64) {
    let mut names = from_leaf.map(|name| name.split(['(', ' ']).next().unwrap());
    let is_named = |name: &&str| !name.is_empty() && !name.contains("0x") && *name != "operator";
    for function in [names.find(is_named).unwrap_or_default(), ALL] {
        let [sum, variance] = counts.entry(function.to_owned()).or_default();
        (*sum, *variance) = (*sum + blocks, *variance + blocks * (blocks - 1.0));
    }
}

fn our_counts(sandbox: &Sandbox) -> Counts {
    let mut reader = Reader::new(File::open(sandbox.path("out.fxt")).unwrap());
    let (mut decoder, mut counts) = (SampleDecoder::new(Kinds::of(Kind::Alloc)), Counts::new());
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Blob(blob) = entry.record {
            let add = |it: fxtrace_format::stacks::Sample| {
                count(&mut counts, it.stack.iter().rev().map(|frame| &*frame.function), it.blocks())
            };
            decoder.decode(&blob, add).unwrap();
        }
    }
    counts
}

/// `script` runs the program after `$PROFILER`, and leaves what it computed in `result`.
fn assert_agrees_with_heaptrack(sandbox: &Sandbox, interval: &str, script: &str) {
    let ours =
        format!("./trace record --heap={interval} --provider-buffer-size 256MiB -o out.fxt --");
    run(sandbox, r#"ln -s "$TRACE" trace"#);
    let results = ["heaptrack -o theirs", &ours].map(|profiler| {
        run(sandbox, &format!("rm -f result; PROFILER='{profiler}'; {script}"));
        fs::read(sandbox.path("result")).unwrap()
    });
    assert!(!results[0].is_empty() && results[0] == results[1]);

    run(
        sandbox,
        "heaptrack_print -f theirs.* -p 0 -a 0 -T 0 --flamegraph-cost-type allocations -F stacks",
    );
    let (ours, mut theirs) = (our_counts(sandbox), Counts::new());
    for line in fs::read_to_string(sandbox.path("stacks")).unwrap().lines() {
        let (stack, blocks) = line.rsplit_once(' ').unwrap();
        count(&mut theirs, stack.rsplit(';'), blocks.parse().unwrap());
    }
    for (function, [expected, _]) in theirs.iter().filter(|(_, it)| it[0] > theirs[ALL][0] / 10.0) {
        let [found, variance] = ours.get(function).copied().unwrap_or_default();
        let allowed = expected / 20.0 + 6.0 * variance.sqrt();
        assert!(
            (found - expected).abs() < allowed,
            "{function}: {found}, not {expected}: {ours:?}"
        );
    }
    assert_eq!(Heap::of(sandbox, "out.fxt").rows("processes")[0]["unknown_bytes"], 0);
}

#[test]
#[ignore = "needs heaptrack and Python"]
fn python_agrees_with_heaptrack() {
    let sandbox = Sandbox::default();
    let program = "import json
text = json.dumps([{'text': 'word %d ' % n * 99, 'tags': list(range(70 + n % 30))} for n in range(5000)])
open('result', 'w').write(str(len(json.loads(text))))";
    fs::write(sandbox.path("rows.py"), program).unwrap();
    assert_agrees_with_heaptrack(&sandbox, "4KiB", "$PROFILER /usr/bin/python3 rows.py");
}

#[test]
#[ignore = "needs heaptrack and g++"]
fn the_cpp_compiler_agrees_with_heaptrack() {
    let sandbox = Sandbox::default();
    fs::write(
        sandbox.path("a.cc"),
        "#include <map>\nint at(std::map<int, int> &m) { return m[1]; }",
    )
    .unwrap();
    // heaptrack does not follow g++ into the compiler proper.
    let script = "g++ -E a.cc -o a.ii; $PROFILER $(g++ -print-prog-name=cc1plus) -fpreprocessed -quiet -O2 a.ii -o result";
    assert_agrees_with_heaptrack(&sandbox, "2KiB", script);
    run(&sandbox, r#""$TRACE" record --heap=64KiB -o out.fxt -- g++ -O2 -c a.cc"#);
    assert_eq!(Heap::of(&sandbox, "out.fxt").rows("processes")[0]["process"], "cc1plus");
}

#[test]
#[ignore = "needs heaptrack and redis"]
fn redis_agrees_with_heaptrack() {
    let script =
        "$PROFILER redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes &
        until redis-cli -s socket ping; do kill -0 $!; sleep 0.05; done
        redis-cli -s socket debug populate 100000 key 40
        redis-cli -s socket debug digest >result
        redis-cli -s socket shutdown; wait";
    assert_agrees_with_heaptrack(&Sandbox::default(), "1KiB", script);
}
