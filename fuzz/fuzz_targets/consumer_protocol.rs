//! Any lines to a manager: it answers in its protocol, and is left with no recording.
#![no_main]

use fxtrace_format::record::MAGIC;
use fxtrace_fuzz::manager::Manager;
use fxtrace_ipc::packet;
use fxtrace_manager::protocol::Message;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::time::Duration;

static MANAGER: LazyLock<Manager> = LazyLock::new(Manager::start);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut socket = UnixStream::connect(MANAGER.folder.consumer_socket()).unwrap();
    let mut replies = Vec::new();
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let _ = packet::send(&socket, line, descriptor_for(line).as_ref().map(AsFd::as_fd));
    }
    let _ = socket.shutdown(Shutdown::Write);
    // A flush may wait a minute for a feed's answer, so the consumer does not stay for every reply.
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    let _ = socket.read_to_end(&mut replies);
    drop(socket);
    let trace_start = replies.array_windows().position(|word| *word == MAGIC.to_le_bytes());
    for line in replies[..trace_start.unwrap_or(replies.len())].split_inclusive(|it| *it == b'\n') {
        assert!(!line.ends_with(b"\n") || serde_json::from_slice::<Message>(line).is_ok());
    }
    while let Some(left) = MANAGER.client.list().wait().unwrap().recordings.pop() {
        // With `keep_unwritten`, a buffer whose output has failed stays until it is discarded.
        if left.buffer_kept && left.config.keep_unwritten {
            let kept = MANAGER.client.numbered(left.recording);
            kept.terminate_to(File::create("/dev/null").unwrap(), false).wait().unwrap();
        }
        std::thread::sleep(Duration::from_micros(100));
    }
});

fn descriptor_for(line: &[u8]) -> Option<OwnedFd> {
    let line = String::from_utf8_lossy(line);
    line.contains("descriptor").then(|| match line.contains("feed") {
        true => {
            let (mut ours, theirs) = UnixStream::pair().unwrap();
            ours.write_all(&[&MAGIC.to_le_bytes(), line.as_bytes()].concat()).unwrap();
            theirs.into()
        }
        false => File::create("/dev/null").unwrap().into(),
    })
}
