//! Stacks that a program takes of itself.

use crate::recorded::fixture;
use fxtrace_format::Reader;
use fxtrace_format::record::{Record, Thread};
use fxtrace_format::stacks::{Kind, Kinds, SampleDecoder};
use fxtrace_manager::{Client, Config};
use fxtrace_profiler::{Options, Profiler, Target};
use fxtrace_symbols::{RawStack, Registers};
use fxtrace_tests::Sandbox;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

#[test]
fn a_raw_stack_reaches_only_the_owner_that_asked_and_is_named_by_the_profiler() {
    let sandbox = Sandbox::default();
    let manager = sandbox.spawn(&mut sandbox.trace("manager"));
    manager.wait_for_text("listening");
    let program = sandbox.spawn(fixture(&sandbox, "raw-stacks").stdin(Stdio::piped()));
    program.wait_for_text("ready");
    let connect = || {
        Client::over(UnixStream::connect(sandbox.runtime_dir().join("consumer.sock")).unwrap())
            .unwrap()
            .0
    };
    let (owner, other) = (connect(), connect());
    let config = Config {
        categories: "*,fxtrace.stack.page-faults".into(),
        name: Some("asks".into()),
        ..Config::default()
    };
    let asking = owner.configure(config.clone()).wait().unwrap();
    let bystander = other.configure(Config { name: None, ..config }).wait().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let stolen = runtime.block_on(other.named("asks").raw_stacks(&["page-faults"]));
    assert!(stolen.err().unwrap().to_string().contains("only a recording's owner"));
    let mut stacks = runtime.block_on(asking.raw_stacks(&["page-faults"])).unwrap();
    for (recording, file) in [(&asking, "asking.fxt"), (&bystander, "bystander.fxt")] {
        recording.write_to(File::create(sandbox.path(file)).unwrap(), false).wait().unwrap();
        recording.start(false).wait().unwrap();
    }
    let options = Options {
        thread_states: false,
        ..Options::new(Target::Pids(vec![program.child.id()]), None)
    };
    let profiler =
        Profiler::start(options, File::create(sandbox.path("named.fxt")).unwrap()).unwrap();
    writeln!(program.child.stdin.as_ref().unwrap()).unwrap();
    program.wait_for_text("taken");
    for recording in [asking, bystander] {
        let total = recording.terminate().wait().unwrap().total();
        assert_eq!((total.events, total.dropped), (1, 0));
    }

    let has_secret = |bytes: &[u8]| bytes.windows(21).any(|it| it == b"a secret on the stack");
    let raw = stacks.receive().unwrap();
    assert!(has_secret(raw.stack) && raw.pid == u64::from(program.child.id()));
    let [program_counter, stack_pointer, frame_pointer] = words(raw.registers)[..] else {
        panic!()
    };
    let mut registers = Registers::new(program_counter, stack_pointer);
    registers.set(Registers::FRAME_POINTER, frame_pointer);
    let stack =
        RawStack { registers: Some(&registers), words: &words(raw.stack), ..RawStack::default() };
    let thread = Thread { pid: raw.pid, tid: raw.tid };
    profiler.inlet().add_stack(
        raw.time_ns,
        thread,
        Kind::named(raw.kind).unwrap(),
        raw.weight,
        stack,
    );
    assert!(stacks.receive().is_none());
    profiler.stop();

    let (mut reader, mut samples) =
        (Reader::new(File::open(sandbox.path("named.fxt")).unwrap()), Vec::new());
    let mut decoder = SampleDecoder::new(Kinds::of(Kind::PageFaults));
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Blob(blob) = entry.record {
            decoder.decode(&blob, |sample| samples.push(sample)).unwrap();
        }
    }
    let [sample] = &samples[..] else { panic!("{samples:?}") };
    let has = |name| sample.stack.iter().any(|frame| frame.function.ends_with(name));
    assert!(
        sample.weight == 7 && has("takes_its_own_stack") && has("sdk_fixture::main"),
        "{sample:?}"
    );
    for file in ["asking.fxt", "bystander.fxt", "named.fxt"] {
        assert!(!has_secret(&fs::read(sandbox.path(file)).unwrap()), "{file}");
    }
}
