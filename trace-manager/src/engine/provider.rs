//! One connected provider.

use super::connection::{ConnectionId, Outgoing, Peer};
use super::consumers::Asker;
use crate::foreign::Foreign;
use crate::os;
use crate::protocol::FailureKind;
use fxtrace_format::conventions::MAX_TASK_ID;
use fxtrace_format::writer::Provider as TraceProvider;
use fxtrace_forwarder::{Drain, MappedBuffer};
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::control::{Clock, MAX_NAME_BYTES, ToProvider};
use fxtrace_ipc::memfd;
use fxtrace_ipc::procfs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;

/// A request for its maps holds one of its consumer's few places in flight, so it must not wait long.
const MAPS_TIMEOUT: Duration = Duration::from_secs(2);
/// The status of a Rust program whose main thread panicked.
const PANIC_STATUS: i32 = 101;

/// A provider's socket, as the server hands it over.
pub(crate) struct Connection {
    pub id: ConnectionId,
    pub peer: Peer,
    pub outbox: mpsc::Sender<Outgoing>,
    pub pidfd: Option<Arc<OwnedFd>>,
}

/// What a provider says of itself. None of it is trusted.
pub(crate) struct Hello {
    pub own_pid: u32,
    pub clock: Clock,
    pub buffer_bytes: u64,
    pub name: String,
    pub tokens: String,
    pub memfd: Option<Foreign>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Connected,
    /// Its socket is closed, but its last threads may still be writing.
    Closing,
    /// It stays only until its buffer has been read.
    Gone(Departure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Departure {
    Exit,
    Crash,
    /// The process lives on as another program.
    Exec,
}

struct MapsRequest {
    serial: u64,
    asker: Asker,
    asked_at: Instant,
}

pub(super) struct Provider {
    pub peer: Peer,
    pub tokens: String,
    pub preferred_buffer_bytes: Option<u64>,
    pub drain: Drain,
    pub presence: Presence,
    pub closed_ns: u64,
    /// Whether every recording on it has its writers wait.
    pub waits: bool,
    /// The names of its data sources, by id.
    pub sources: Vec<String>,
    maps_requests: Vec<MapsRequest>,
    /// Dropping it closes the connection.
    outbox: Option<mpsc::Sender<Outgoing>>,
    pidfd: Option<Arc<OwnedFd>>,
}

impl Provider {
    /// Maps its buffer. `id` is the one that traces know it by.
    pub fn new(id: u32, connection: &Connection, hello: Hello) -> io::Result<Self> {
        let memfd = hello.memfd.ok_or_else(|| {
            io::Error::other("it could not make one; is its address space or file size limited?")
        })?;
        memfd::check_sealed(memfd.as_fd(), SharedBuffer::BYTES)?;
        let peer = connection.peer;
        // A process outside our pid namespace gets a made-up pid, above the real ones.
        let pid = if peer.pid == 0 { MAX_TASK_ID + 1 + id % (MAX_TASK_ID - 1) } else { peer.pid };
        let mut name = Some(hello.name)
            .filter(|name| !name.is_empty())
            .or_else(|| procfs::name(peer.pid))
            .unwrap_or_default();
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        let (buffer, identity) =
            (MappedBuffer::new(memfd.as_fd())?, TraceProvider::new(id, name, pid.into()));
        Ok(Self {
            peer,
            tokens: hello.tokens,
            preferred_buffer_bytes: Some(hello.buffer_bytes).filter(|bytes| *bytes != 0),
            drain: Drain::new(
                buffer,
                identity,
                hello.clock,
                super::tids::tid_resolver(peer.pid, hello.own_pid),
            ),
            presence: Presence::Connected,
            closed_ns: 0,
            waits: false,
            sources: Vec::new(),
            maps_requests: Vec::new(),
            outbox: Some(connection.outbox.clone()),
            pidfd: connection.pidfd.clone(),
        })
    }

    /// Its id, name and pid in traces.
    pub fn identity(&self) -> &Arc<TraceProvider> {
        self.drain.names().provider()
    }

    /// How messages name it.
    pub fn label(&self) -> String {
        format!("{} (pid {})", self.identity().name, self.identity().pid)
    }

    pub fn send(&mut self, message: &ToProvider) {
        self.send_with(message, None);
    }

    /// A provider that is this far behind is disconnected. It reconnects when it wakes.
    pub fn send_with(&mut self, message: &ToProvider, descriptor: Option<OwnedFd>) {
        self.outbox.take_if(|outbox| {
            outbox.try_send(Outgoing::new(message.encode(), descriptor)).is_err()
        });
    }

    pub fn disconnect(&mut self) {
        self.outbox = None;
        self.maps_requests.clear();
    }

    pub fn ask_for_maps(&mut self, serial: u64, asker: Asker) {
        self.maps_requests.push(MapsRequest { serial, asker, asked_at: Instant::now() });
        self.send(&ToProvider::SendMaps { serial });
    }

    pub fn pass_on_maps(&mut self, serial: u64, maps: Option<Foreign>) {
        let Some(MapsRequest { asker, .. }) =
            self.maps_requests.extract_if(.., |request| request.serial == serial).next()
        else {
            return;
        };
        match maps.filter(|maps| maps.is_in_proc(self.peer.pid)) {
            Some(maps) => asker.reply_with((), Some(maps.accept())),
            None => asker.fail(FailureKind::Denied.because("the provider cannot open its maps")),
        }
    }

    pub fn fail_overdue_maps_requests(&mut self) {
        for request in self.maps_requests.extract_if(.., |it| it.asked_at.elapsed() >= MAPS_TIMEOUT)
        {
            request.asker.fail(FailureKind::Denied.because("the provider did not answer in time"));
        }
    }

    pub fn has_exited(&self) -> bool {
        self.pidfd.as_ref().is_some_and(|pidfd| os::is_readable(pidfd, Duration::ZERO))
    }

    /// How it left, once its socket has closed or its process has ended.
    pub fn departure(&self) -> Departure {
        let Some(pidfd) = &self.pidfd else { return Departure::Exit };
        if !self.has_exited() {
            return Departure::Exec;
        }
        let crashed =
            match procfs::zombie_status(self.peer.pid).or_else(|| os::reaped_status(pidfd.as_fd()))
            {
                // The signals that ask a service to stop are the ones that systemd calls clean too.
                Some(status) => match status.signal() {
                    Some(signal) => ![libc::SIGHUP, libc::SIGINT, libc::SIGTERM, libc::SIGPIPE]
                        .contains(&signal),
                    None => status.code() == Some(PANIC_STATUS),
                },
                None => self.drain.header().exited_cleanly.load(Relaxed) == 0,
            };
        if crashed { Departure::Crash } else { Departure::Exit }
    }
}
