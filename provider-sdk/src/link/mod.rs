//! The thread that links this process to a manager. It alone has descriptors, in a table of its own.

mod session;

use crate::backend::{BACKENDS, SYSTEM};
use crate::os::thread;
use fxtrace_ipc::beacon::Beacon;
use fxtrace_ipc::runtime_dir::{self, RuntimeDir};
use fxtrace_ipc::{THREAD_NAME, packet};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use session::Link;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

/// A new manager wakes providers through the beacon. This covers a replaced beacon, and a system
/// manager that starts while a provider watches the user's folder.
const RECHECK: Duration = Duration::from_secs(2);

/// What a provider says of itself.
#[derive(Clone)]
pub(crate) struct Introduction {
    pub name: String,
    pub tokens: String,
    pub buffer_bytes: u64,
    pub may_use_tsc: bool,
}

/// Starts a thread that serves each manager that the runtime folders lead to, for ever.
pub(crate) fn start_search(
    named: Option<&'static Path>,
    introduction: &'static Introduction,
) -> bool {
    thread::spawn(THREAD_NAME, move || {
        crate::fork::mark_link_thread();
        if thread::isolate_descriptors(None).is_ok() {
            search(named, Link::new(SYSTEM, introduction.clone()));
        }
        BACKENDS[SYSTEM].mark_ready();
    })
}

/// Starts a thread that serves the manager at the other end of `socket`.
pub(crate) fn start_on(backend: usize, socket: OwnedFd, introduction: Introduction) {
    let (number, (isolated, wait)) = (socket.as_raw_fd(), crate::channel::channel::<()>());
    thread::spawn(THREAD_NAME, move || {
        crate::fork::mark_link_thread();
        let own = thread::isolate_descriptors(Some(number));
        drop(isolated);
        if let Ok(Some(socket)) = own {
            Link::new(backend, introduction).serve(&socket);
        }
        BACKENDS[backend].mark_ready();
    });
    // The program's copy is closed once the thread has its own.
    wait.receive();
}

fn search(named: Option<&Path>, mut link: Link) -> ! {
    loop {
        let folders = RuntimeDir::candidates(named);
        // Read before connecting, so that a manager that starts in between is not missed.
        let beacon = folders.last().and_then(|folder| Beacon::open(folder).ok());
        let seen = beacon.as_ref().map_or(0, Beacon::generation);
        if let Some(socket) = folders.iter().find_map(connect) {
            link.serve(&socket);
        }
        link.mark_ready();
        match beacon {
            Some(beacon) => beacon.wait(seen, RECHECK),
            None => std::thread::sleep(RECHECK),
        }
    }
}

fn connect(folder: &RuntimeDir) -> Option<OwnedFd> {
    folder.check().ok()?;
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .ok()?;
    net::connect(&socket, &SocketAddrUnix::new(folder.provider_socket()).ok()?).ok()?;
    runtime_dir::is_trusted(packet::peer(&socket).ok()?.uid).then_some(socket)
}
