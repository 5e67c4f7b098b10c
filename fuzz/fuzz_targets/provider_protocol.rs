//! Any packets, each after a byte with its length, to every decoder and to a manager that records: the
//! first as a hello, and the others through the mailbox.
#![no_main]

use fxtrace_fuzz::manager::Manager;
use fxtrace_fuzz::mock::MockBuffer;
use fxtrace_ipc::control::{ToManager, ToProvider};
use fxtrace_ipc::hello::{Hello, Reply};
use fxtrace_ipc::instructions::Instructions;
use fxtrace_ipc::page::{self, PAGE_BYTES, PageFile};
use fxtrace_ipc::raw_stack::Message;
use fxtrace_ipc::{memfd, packet};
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

fn check_decoders(bytes: &[u8]) {
    ToProvider::decode(bytes).inspect(|message| assert_eq!(message.encode(), bytes));
    ToManager::decode(bytes).inspect(|message| assert_eq!(message.encode(), bytes));
    let mut packet = Vec::new();
    Message::decode_all(bytes).for_each(|message| message.encode(&mut packet));
    assert!(bytes.starts_with(&packet));
    Hello::decode(bytes).inspect(|hello| {
        let mut encoded = Default::default();
        hello.encode(&mut encoded);
        assert_eq!(&encoded[..], bytes);
    });
    assert!(Instructions(bytes).recordings().count() <= bytes.len());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ((manager, recording, buffer), mut rest) = (&*SETUP, bytes);
    let mut packets = std::iter::from_fn(|| {
        let length = *rest.split_off_first()?;
        rest.split_off(..rest.len().min(length.into())).inspect(|packet| check_decoders(packet))
    });
    let hello = packets.next().unwrap_or_default();
    let page = memfd::create_sealed("page", PAGE_BYTES).unwrap().into();
    assert!(page::try_lock(&page));
    let page = PageFile::fill(page, u32::MAX, hello, &[]).unwrap();
    page.publish().unwrap();

    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new(manager.folder.provider_socket()).unwrap()).unwrap();
    let _ = packet::send_with(&socket, hello, &[page.file().as_fd(), buffer.memfd.as_fd()]);
    let _ = net::shutdown(&socket, Shutdown::Write);
    let mut reply = [0; Reply::MAX_BYTES];
    while let Ok((length @ 1.., _)) = packet::receive(&socket, &mut reply) {
        assert!(Reply::decode(&reply[..length]).is_some());
    }
    packets.for_each(|packet| _ = buffer.shared.to_manager.send(packet));
    assert!(recording.flush().wait().is_ok());
});
