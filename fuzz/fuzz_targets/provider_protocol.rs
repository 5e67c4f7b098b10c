//! Any packets, each after a byte with its length, to both decoders and to a manager that records.
#![no_main]

use fxtrace_ipc::{packet};
use fxtrace_ipc::control::{MAX_MESSAGE_BYTES, ToManager, ToProvider};
use fxtrace_fuzz::manager::Manager;
use fxtrace_fuzz::mock::MockBuffer;
use fxtrace_manager::{BufferingMode, Config, Recording};
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketType};
use std::os::fd::AsFd;
use std::sync::LazyLock;

static SETUP: LazyLock<(Manager, Recording, MockBuffer)> = LazyLock::new(|| {
    let (manager, data_sources) = (Manager::start(), vec!["process".parse().unwrap()]);
    let config = Config { mode: BufferingMode::Circular, data_sources, ..Config::default() };
    let recording = manager.client.record(config).wait().unwrap();
    (manager, recording, MockBuffer::new())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ((manager, recording, buffer), mut rest) = (&*SETUP, bytes);
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new(manager.folder.provider_socket()).unwrap()).unwrap();
    while let Some(&length) = rest.split_off_first() {
        let bytes = rest.split_off(..rest.len().min(length.into())).unwrap();
        if let Some(message) = ToProvider::decode(bytes) {
            assert_eq!(ToProvider::decode(&message.encode()), Some(message));
        }
        if let Some(message) = ToManager::decode(bytes) {
            assert_eq!(message.encode(), bytes);
        }
        let _ = packet::send(&socket, bytes, Some(buffer.memfd.as_fd()));
    }
    let _ = net::shutdown(&socket, Shutdown::Write);
    let mut reply = vec![0; MAX_MESSAGE_BYTES];
    while let Ok((length @ 1.., _)) = packet::receive(&socket, &mut reply) {
        assert!(ToProvider::decode(&reply[..length]).is_some());
    }
    assert!(recording.flush().wait().is_ok());
});
