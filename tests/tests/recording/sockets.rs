//! Consumers at the other end of a socket.

use crate::shape::{self, Judge};
use crate::stage::{Stage, await_providers, patient};
use fxtrace_manager::Config;
use fxtrace_manager::protocol::{Ending, Event};
use fxtrace_tests::{Sandbox, wait_for};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};

#[test]
fn traces_stream_to_unix_and_tcp_sockets() {
    let sandbox = Sandbox::default();
    let (unix, tcp) = (
        UnixListener::bind(sandbox.path("out.sock")).unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let expected = [("outer@0", 20_000), ("inner@1", 20_000)];
    let recorder = sandbox.spawn(&mut sandbox.recorder("-o unix:out.sock", "work=20000"));
    shape::read(unix.accept().unwrap().0).is(&expected);
    recorder.finish().succeeded();
    let recorder = sandbox.spawn(
        &mut sandbox.recorder(&format!("-o tcp:{}", tcp.local_addr().unwrap()), "work=20000"),
    );
    shape::read(tcp.accept().unwrap().0).is(&expected);
    recorder.finish().succeeded();
    sandbox
        .record("-o unix:absent.sock", "")
        .exited_with(1)
        .said("cannot write to unix:absent.sock");
}

#[test]
fn a_slow_or_dead_consumer_disturbs_no_other() {
    let sandbox = Sandbox::default();
    let (_manager, mut service, client) =
        (sandbox.manager(), sandbox.service(""), sandbox.client());
    await_providers(&client, 1);
    let small = || {
        client
            .record(patient(Config { buffer_bytes: 64 << 10, ..Config::default() }))
            .wait()
            .unwrap()
    };
    let (slow, dead, healthy) =
        (small(), small(), sandbox.recording(&client, Config::default(), "t.fxt"));
    let (unread, mut events) = (slow.read().unwrap(), client.events());
    drop(dead.read().unwrap());
    service.run("work=200000");
    assert!(events.any(|event| matches!(event, Event::Terminated { summary, .. } if summary.ending == Some(Ending::ReceiverGone))));
    healthy.terminate().wait().unwrap();
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 200_000), ("inner@1", 200_000)]);

    slow.stop().wait().unwrap();
    let (terminated, shape) = (slow.terminate(), shape::read(unread));
    assert!(shape.events() < 50_000 && shape.events() + shape.dropped == 400_000, "{shape:?}");
    assert_eq!(terminated.wait().unwrap().total().dropped as i64, shape.dropped);
}

#[test]
fn the_protocol_is_versioned_and_explains_bad_requests() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    let converse = |lines: &[&str]| {
        let mut socket = UnixStream::connect(sandbox.runtime_dir().join("consumer.sock")).unwrap();
        let mut replies = BufReader::new(socket.try_clone().unwrap()).lines();
        let mut ask = |line: &&str| {
            writeln!(socket, "{line}").unwrap();
            serde_json::from_str::<serde_json::Value>(&replies.next().unwrap().unwrap()).unwrap()
        };
        lines.iter().map(&mut ask).collect::<Vec<_>>()
    };
    assert_eq!(converse(&[r#"{"request":"hello","version":99}"#])[0]["error"]["kind"], "version");
    assert_eq!(converse(&[r#"{"request":"list"}"#])[0]["error"]["kind"], "version");
    let replies = converse(&[
        r#"{"id":1,"request":"hello","version":1}"#,
        "nonsense",
        r#"{"id":3,"request":"configure","config":{"categorys":"db"}}"#,
        r#"{"id":4,"request":"stop","recording":5}"#,
        r#"{"id":5,"request":"list"}"#,
    ]);
    assert_eq!(
        (&replies[0]["ok"]["version"], &replies[1]["error"]["kind"]),
        (&1.into(), &"bad_request".into())
    );
    assert!(
        replies[2]["id"] == 3
            && replies[2]["error"]["message"].as_str().unwrap().contains("categorys")
    );
    assert_eq!(
        (&replies[3]["error"]["kind"], &replies[4]["ok"]["providers"]),
        (&"not_found".into(), &serde_json::json!([]))
    );
}

#[test]
#[ignore = "needs Python 3"]
fn the_live_viewer_sees_a_quiet_threads_events() {
    let sandbox = Sandbox::default();
    let (_manager, mut service) = (sandbox.manager(), sandbox.service(""));
    await_providers(&sandbox.client(), 1);
    // A shell's background job ignores SIGINT, and Python would keep that.
    let viewer = sandbox.spawn(
        sandbox
            .command("env")
            .args(["--default-signal=INT", "python3"])
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/live_viewer.py"))
            .arg("db,misc"),
    );
    viewer.wait_for_text("recording");
    service.run("work=1 instant=ping alert=fire");
    ["db inner", "misc ping", "alert fire"].iter().for_each(|text| viewer.wait_for_text(text));
    viewer.signal("INT");
    assert!(!viewer.finish().succeeded().said("3 events").stdout.contains("outer"));
    wait_for("the recording to end", || sandbox.listing().recordings.is_empty().then_some(()));
}
