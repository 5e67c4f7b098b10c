//! A mock consumer that misbehaves, or passes a limit, beside a well-behaved recording.

use crate::Random;
use crate::scene::{Manager, PATIENCE, Scene, answer};
use fxtrace_format::TraceWriter;
use fxtrace_format::record::{Blob, MAGIC, MAX_STRING_BYTES, Metadata, Record, StringRef};
use fxtrace_format::stacks::{Frame, Sample};
use fxtrace_format::words::as_bytes;
use fxtrace_ipc::packet;
use fxtrace_manager::protocol::{MAX_REQUEST_BYTES, VERSION};
use fxtrace_tests::wait_for;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

struct Mock(BufReader<UnixStream>);

impl Mock {
    fn connect(manager: &Manager) -> Self {
        let socket = UnixStream::connect(manager.folder.consumer_socket()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn greeted(manager: &Manager) -> Self {
        let mut mock = Self::connect(manager);
        mock.ask(json!({"request": "hello", "version": VERSION}), None).unwrap();
        mock
    }

    /// The manager may have hung up.
    fn send(&self, request: &Value, descriptor: Option<BorrowedFd>) {
        let _ = packet::send(self.0.get_ref(), format!("{request}\n").as_bytes(), descriptor);
    }

    fn write(&self, bytes: &[u8]) {
        let _ = self.0.get_ref().write_all(bytes);
    }

    /// The next reply's value, or its error as `kind: message`.
    fn reply(&mut self) -> Result<Value, String> {
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).expect("the manager is stalled");
            let mut message: Value = serde_json::from_str(&line).map_err(|_| "closed")?;
            if let Some(error) = message.get("error") {
                return Err(format!("{}: {}", error["kind"].as_str().unwrap(), error["message"]));
            } else if let Some(value) = message.get_mut("ok") {
                return Ok(value.take());
            }
        }
    }

    fn ask(&mut self, mut request: Value, descriptor: Option<BorrowedFd>) -> Result<Value, String> {
        request["descriptor"] = descriptor.is_some().into();
        self.send(&request, descriptor);
        self.reply()
    }

    fn configure(&mut self, config: Value) -> Result<Value, String> {
        self.ask(json!({"request": "configure", "config": config}), None)
    }

    /// Asks something of the recording called `mock`.
    fn tell(&mut self, verb: &str, descriptor: Option<BorrowedFd>) -> Result<Value, String> {
        self.ask(json!({"request": verb, "recording": "mock"}), descriptor)
    }
}

#[track_caller]
fn assert_refused(reply: Result<Value, String>, kind: &str, text: &str) {
    let error = reply.unwrap_err();
    assert!(error.starts_with(kind) && error.contains(text), "{error}");
}

fn await_only_the_bystanders_recording(scene: &Scene) {
    scene.manager.await_listing("the mock's recordings to end", |it| it.recordings.len() == 1);
}

#[test]
fn each_junk_line_is_refused_and_the_connection_goes_on() {
    let (mut scene, mut random) = (Scene::new(), Random(1));
    let mut mock = Mock::greeted(&scene.manager);
    let known = [
        "{",
        "[]",
        "7",
        r#"{"request":"launch"}"#,
        r#"{"request":"start"}"#,
        r#"{"request":"list","id":-1}"#,
    ];
    let mut lines: Vec<Vec<u8>> = known.map(Vec::from).into();
    lines.push(vec![b'['; 100_000]);
    lines.extend((2..60).map(|length| random.bytes(length * length)));
    for mut line in lines {
        line.retain(|byte| *byte != b'\n');
        mock.write(&[&line[..], b"\n"].concat());
        assert_refused(mock.reply(), "bad_request", "");
    }
    assert!(mock.ask(json!({"request": "list"}), None).is_ok());
    assert_refused(
        Mock::connect(&scene.manager).ask(json!({"request": "list"}), None),
        "version",
        "hello",
    );
    scene.finish();
}

#[test]
fn a_line_past_the_limit_is_refused_before_it_ends() {
    let mut scene = Scene::new();
    let (mut mock, request) = (Mock::greeted(&scene.manager), "{\"request\":\"list\"}\n");
    mock.write((" ".repeat(MAX_REQUEST_BYTES - request.len()) + request).as_bytes());
    assert!(mock.reply().is_ok());
    mock.write(&vec![b' '; MAX_REQUEST_BYTES + 1]);
    assert_refused(mock.reply(), "limit", &MAX_REQUEST_BYTES.to_string());
    assert_refused(mock.reply(), "closed", "");
    scene.finish();
}

#[test]
fn a_last_request_without_its_newline_is_refused() {
    let mut scene = Scene::new();
    let mut mock = Mock::greeted(&scene.manager);
    mock.write(br#"{"request":"list"}"#);
    mock.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_refused(mock.reply(), "bad_request", "newline");
    scene.finish();
}

#[test]
fn a_setting_past_its_limit_is_refused_with_that_limit() {
    let mut scene = Scene::new();
    let mut mock = Mock::greeted(&scene.manager);
    for (config, text) in [
        (json!({"buffer_bytes": u64::MAX}), "64 KiB to 4 GiB"),
        (json!({"buffer_bytes": 0}), "64 KiB to 4 GiB"),
        (json!({"provider_buffer_bytes": (256 << 20) + 1}), "256 KiB to 256 MiB"),
        (json!({"rotate_bytes": 1}), "64 KiB"),
        (json!({"max_bytes": 1}), "4 KiB"),
        (json!({"name": "n".repeat(256)}), "255 bytes"),
        (json!({"pids": vec![1; 4097]}), "4096 pids"),
        (json!({"triggers": vec!["crash"; 65]}), "64 triggers"),
        (json!({"data_sources": [{"name": "s", "config": "c".repeat(32 << 10)}]}), "32 KiB"),
        (json!({"timeout_ms": u64::MAX}), "a minute"),
    ] {
        assert_refused(mock.configure(config), "limit", text);
    }
    assert_refused(mock.configure(json!({"categories": "c".repeat(8193)})), "bad_request", "");
    scene.finish();
}

#[test]
fn connections_past_the_limit_are_refused_until_one_leaves() {
    let mut scene = Scene::new();
    let mut mocks: Vec<_> = (1..256).map(|_| Mock::greeted(&scene.manager)).collect();
    assert_refused(Mock::connect(&scene.manager).reply(), "limit", "256");
    mocks.pop();
    let hello = json!({"request": "hello", "version": VERSION});
    wait_for("a free place", || Mock::connect(&scene.manager).ask(hello.clone(), None).ok());
    scene.finish();
}

#[test]
fn recordings_past_the_limit_are_refused_and_all_end_with_their_owner() {
    let mut scene = Scene::new();
    let mut mock = Mock::greeted(&scene.manager);
    (1..32).for_each(|_| _ = mock.configure(json!({})).unwrap());
    assert_refused(mock.configure(json!({})), "limit", "32");
    drop(mock);
    await_only_the_bystanders_recording(&scene);
    scene.finish();
}

#[test]
fn stray_descriptors_are_closed_without_a_stall() {
    let mut scene = Scene::new();
    let (before, null) = (scene.manager.descriptors(), File::open("/dev/null").unwrap());
    let mut mock = Mock::greeted(&scene.manager);
    mock.configure(json!({"name": "mock"})).unwrap();
    let requests = [
        json!({"request": "list", "descriptor": true}),
        json!({"request": "junk", "descriptor": true}),
        json!({"request": "feed", "recording": "mock", "descriptor": true}),
        json!({"request": "output", "recording": "none", "descriptor": true}),
        json!({"request": "list"}),
    ];
    let _listeners = requests.each_ref().map(|request| {
        let listener = scene.with_lingering_socket(|stray| mock.send(request, Some(stray)));
        assert_eq!(mock.reply().is_ok(), request["request"] == "list");
        listener
    });
    for _ in 0..100 {
        mock.send(&json!({"request": "watch"}), Some(null.as_fd()));
        mock.reply().unwrap();
    }
    wait_for("most to be closed", || (scene.manager.descriptors() < before + 10).then_some(()));
    drop(mock);
    wait_for("all to be closed", || (scene.manager.descriptors() <= before).then_some(()));
    scene.finish();
}

#[test]
fn a_consumer_that_never_reads_takes_bounded_memory() {
    let mut scene = Scene::new();
    let (mut mock, (_unread, output)) = (Mock::greeted(&scene.manager), std::io::pipe().unwrap());
    mock.configure(
        json!({"name": "mock", "buffer_bytes": 64 << 10, "destination": "d".repeat(100_000)}),
    )
    .unwrap();
    mock.tell("output", Some(output.as_fd())).unwrap();
    mock.tell("start", None).unwrap();
    let before = scene.manager.private_mib();
    // Each reply has 100 KB. The manager must stop reading, which soon fills the socket.
    mock.0.get_ref().set_nonblocking(true).unwrap();
    for _ in 0..50 {
        (0..100).for_each(|_| mock.send(&json!({"request": "status", "recording": "mock"}), None));
        scene.flush();
    }
    let grown = scene.manager.private_mib().saturating_sub(before);
    assert!(grown < 50, "it grew by {grown} MiB");
    scene.finish();
}

#[test]
fn a_consumer_that_dies_with_every_request_unanswered_is_noticed() {
    let mut scene = Scene::new();
    let (mut mock, (unread, mut output)) =
        (Mock::greeted(&scene.manager), std::io::pipe().unwrap());
    output.write_all(&vec![0; rustix::pipe::fcntl_getpipe_size(&unread).unwrap()]).unwrap();
    mock.configure(json!({"name": "mock"})).unwrap();
    mock.tell("output", Some(output.as_fd())).unwrap();
    mock.tell("start", None).unwrap();
    // A flush waits for the output.
    (0..40).for_each(|_| mock.send(&json!({"request": "flush", "recording": "mock"}), None));
    drop(mock);
    scene.manager.await_listing("its recording to be ended", |it| {
        it.recordings.get(1).is_none_or(|it| it.ending.is_some())
    });
    scene.finish();
}

#[test]
fn a_consumer_that_dies_while_its_connection_waits_to_become_an_output_is_noticed() {
    let mut scene = Scene::new();
    let (mut mock, (_feed, theirs)) = (Mock::greeted(&scene.manager), UnixStream::pair().unwrap());
    mock.configure(json!({"name": "mock"})).unwrap();
    mock.tell("start", None).unwrap();
    mock.tell("feed", Some(theirs.as_fd())).unwrap();
    // The output waits for the flush, and the flush for an answer that is no longer read.
    for verb in ["flush", "output"] {
        mock.send(&json!({"request": verb, "recording": "mock"}), None);
    }
    drop(mock);
    await_only_the_bystanders_recording(&scene);
    scene.finish();
}

fn encoded<'a>(records: impl IntoIterator<Item = Record<'a>>) -> Vec<u8> {
    let mut words = vec![MAGIC];
    records.into_iter().for_each(|record| record.encode(&mut words).unwrap());
    as_bytes(&words).to_vec()
}

/// A sample of 4,096 frames, whose two long names are defined only once.
fn swelling_stacks() -> Vec<u8> {
    let (mut writer, mut bytes) = (TraceWriter::new(None), Vec::new());
    let frame = Frame { function: "f".repeat(4096), file: "s".repeat(4096), ..Frame::default() };
    let stack = (0..4096).map(|_| Arc::new(frame.clone())).collect();
    writer.write_sample(&Sample { time_ns: 1, pid: 1, tid: 1, stack, ..Sample::default() });
    writer.flush_to(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_junk_feed_is_closed_with_its_cause() {
    let mut scene = Scene::new();
    let text = vec![b's'; MAX_STRING_BYTES];
    let feeds = [
        (Random(1).bytes(1000), "not an FXT trace"),
        ([encoded([]), vec![0; 8]].concat(), "length of zero"),
        ([encoded([]), (15 | u64::from(u32::MAX) << 4).to_le_bytes().into()].concat(), "64 MiB"),
        (
            encoded([Record::Metadata(Metadata::ProviderInfo { provider: 2, name: b"forged" })]),
            "more than one provider",
        ),
        (
            encoded([Record::Blob(Blob {
                name: StringRef::EMPTY,
                kind: Blob::PERFETTO,
                payload: &[255; 40],
            })]),
            "packet is malformed",
        ),
        (encoded((1..1100).map(|index| Record::String { index, text: &text })), "32 MiB"),
    ];
    let mut mock = Mock::greeted(&scene.manager);
    mock.configure(json!({"name": "mock", "mode": "circular"})).unwrap();
    mock.tell("start", None).unwrap();
    assert_refused(
        mock.tell("feed", Some(File::open("/dev/null").unwrap().as_fd())),
        "bad_request",
        "Unix socket",
    );
    for (bytes, cause) in feeds {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        mock.tell("feed", Some(theirs.as_fd())).unwrap();
        drop(theirs);
        let _ = ours.write_all(&bytes);
        wait_for(cause, || {
            mock.tell("status", None).unwrap()["problems"].to_string().contains(cause).then_some(())
        });
    }
    assert!(answer(scene.recording.status()).problems.is_empty());
    scene.finish();
}

#[test]
fn a_feed_is_charged_for_the_stacks_that_it_keeps_alive() {
    let mut scene = Scene::new();
    let (mut mock, (mut ours, theirs)) =
        (Mock::greeted(&scene.manager), UnixStream::pair().unwrap());
    mock.configure(json!({"name": "mock", "mode": "circular", "buffer_bytes": 8 << 20})).unwrap();
    mock.tell("start", None).unwrap();
    mock.tell("feed", Some(theirs.as_fd())).unwrap();
    let (before, stacks) = (scene.manager.private_mib(), swelling_stacks());
    // 32 MiB each once decoded. The socket holds only the last few.
    (0..24).for_each(|_| ours.write_all(&stacks).unwrap());
    let grown = scene.manager.private_mib().saturating_sub(before);
    assert!(grown < 250, "it grew by {grown} MiB");
    assert_eq!(mock.tell("status", None).unwrap()["problems"], json!([]));
    scene.finish();
}
