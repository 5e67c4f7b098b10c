//! Stacks that a program takes of itself.

use crate::recorded::fixture;
use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_format::stacks::{Kind, Kinds, SampleDecoder};
use fxtrace_ipc::raw_stack::Body;
use fxtrace_manager::{Client, Config};
use fxtrace_profiler::{Options, Profiler, Target};
use fxtrace_tests::Sandbox;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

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
        provider_stacks: Kinds::of(Kind::PageFaults),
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
    let mut secrets = 0;
    while let Some(messages) = stacks.receive() {
        for message in messages {
            secrets +=
                usize::from(matches!(message.body, Body::Stack(raw) if has_secret(raw.stack)));
            profiler.inlet().add(&message);
        }
    }
    assert_eq!(secrets, 1);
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
