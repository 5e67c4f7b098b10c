//! The consumer's end of the protocol. Every request gives a [`Pending`], which can be waited for,
//! awaited on any runtime, or given a callback.

mod connect;
mod decoded;
mod error;
mod events;
mod pending;
mod raw_stacks;
mod recording;

pub use connect::Connected;
pub use decoded::{DecodedEvent, DecodedValue};
pub use error::Error;
pub use events::Events;
pub use pending::Pending;
pub use raw_stacks::RawStacks;
pub use recording::{Recording, TraceStream};

use crate::peer_fd::PeerFd;
use crate::protocol::lines::{self, Lines};
use crate::protocol::{
    Config, Envelope, Greeting, Listing, Message, RecordingRef, Request, VERSION,
};
use events::Subscriber;
use fxtrace_ipc::packet;
use fxtrace_ipc::process::BlockedSignals;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Reply = Result<(serde_json::Value, Option<OwnedFd>), Error>;

#[derive(Default)]
struct Shared {
    next_id: u64,
    waiting: HashMap<u64, Box<dyn FnOnce(Reply) + Send>>,
    subscribers: Vec<Subscriber>,
    /// Why the connection has ended.
    closed: Option<Error>,
}

struct Connection {
    /// Locked for a whole line, so that requests go out in the order of their calls.
    socket: Mutex<UnixStream>,
    shared: Arc<Mutex<Shared>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The reader goes on until the manager has answered and closed its side.
        let _ = lock(&self.socket).shutdown(Shutdown::Write);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A connection to a manager. Clones share it, and the recordings that it made end with the last one.
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use fxtrace_manager::{Client, Config};
///
/// let client = Client::connect()?;
/// let recording = client.record(Config { categories: "db".into(), ..Config::default() }).wait()?;
/// recording.write_to(std::fs::File::create("db.fxt")?, false).wait()?;
/// // ...
/// println!("{} events", recording.terminate().wait()?.total().events);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Connection>);

impl Client {
    /// Speaks to the manager at the other end of `socket`. Requests may follow before it has answered.
    pub fn over(socket: UnixStream) -> Result<(Self, Pending<Greeting>), Error> {
        let (shared, reader) = (Arc::<Mutex<Shared>>::default(), socket.try_clone()?);
        let client =
            Self(Arc::new(Connection { socket: Mutex::new(socket), shared: shared.clone() }));
        let greeting = client.request(Request::Hello { version: VERSION }, None);
        let _blocked = BlockedSignals::all();
        std::thread::Builder::new()
            .name("fxtrace-client".into())
            .spawn(move || read_messages(&reader, &shared))?;
        Ok((client, greeting))
    }

    /// The providers and recordings that this user may see.
    pub fn list(&self) -> Pending<Listing> {
        self.request(Request::List, None)
    }

    /// The events from now on: of this connection's recordings and, after [`Self::watch`], of all.
    pub fn events(&self) -> Events {
        let (subscriber, events) = Subscriber::new();
        let mut shared = lock(&self.0.shared);
        if shared.closed.is_none() {
            shared.subscribers.push(subscriber);
        }
        events
    }

    /// Asks for alerts, and for the events of every recording and provider that this user may see.
    pub fn watch(&self) -> Pending<()> {
        self.request(Request::Watch, None)
    }

    /// Makes a recording, to be started later. Dropping the handle ends it.
    pub fn configure(&self, config: Config) -> Pending<Recording> {
        #[derive(serde::Deserialize)]
        struct Configured {
            recording: u32,
        }
        let client = self.clone();
        let configured: Pending<Configured> =
            self.request(Request::Configure { config: Box::new(config) }, None);
        configured.and_then(|it| {
            Pending::ready(Ok(Recording::new(client, RecordingRef::Id(it.recording), true)))
        })
    }

    /// Makes a recording and starts it.
    pub fn record(&self, config: Config) -> Pending<Recording> {
        self.configure(config).and_then(|recording| {
            recording.start(false).and_then(|_| Pending::ready(Ok(recording)))
        })
    }

    /// A handle to a named recording that another connection owns. Dropping it changes nothing.
    pub fn named(&self, name: &str) -> Recording {
        Recording::new(self.clone(), RecordingRef::Name(name.to_owned()), false)
    }

    /// Like [`Self::named`], for the recording with this id in a [`Listing`].
    pub fn numbered(&self, id: u32) -> Recording {
        Recording::new(self.clone(), RecordingRef::Id(id), false)
    }

    /// A provider's `/proc/PID/maps`, opened by the provider itself.
    pub fn maps(&self, pid: u32) -> Pending<File> {
        let reply = self.exchange(Request::Maps { pid: pid.into() }, None);
        reply.and_then(|(_, maps)| Pending::ready(maps.map(File::from).ok_or(Error::Disconnected)))
    }

    fn request<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
        descriptor: Option<BorrowedFd>,
    ) -> Pending<T> {
        let parse =
            |value| serde_json::from_value(value).map_err(|error| io::Error::from(error).into());
        self.exchange(request, descriptor).and_then(move |(value, _)| Pending::ready(parse(value)))
    }

    fn exchange(
        &self,
        request: Request,
        mut descriptor: Option<BorrowedFd>,
    ) -> Pending<(serde_json::Value, Option<OwnedFd>)> {
        let (pending, complete) = Pending::new();
        let socket = lock(&self.0.socket);
        let mut shared = lock(&self.0.shared);
        if let Some(error) = &shared.closed {
            return Pending::ready(Err(error.clone()));
        }
        shared.next_id += 1;
        let id = shared.next_id;
        shared.waiting.insert(id, Box::new(complete));
        drop(shared);
        let line = lines::encode(&Envelope { id, descriptor: descriptor.is_some(), request });
        let mut rest = line.as_slice();
        // If sending fails, the reader sees the end too, and fails the request.
        while let (false, Ok(sent)) =
            (rest.is_empty(), packet::send(&*socket, rest, descriptor.take()))
        {
            rest = &rest[sent..];
        }
        pending
    }
}

fn read_messages(socket: &UnixStream, shared: &Mutex<Shared>) {
    let (mut lines, mut reason) = (Lines::default(), Error::Disconnected);
    while lines.receive(socket).unwrap_or(false) {
        while let Some(line) = lines.next_line() {
            let (id, reply) = match serde_json::from_slice(&line) {
                Ok(Message::Ok { id, ok, descriptor }) => (
                    id,
                    Ok((
                        ok,
                        descriptor.then(|| lines.take_descriptor()).flatten().map(PeerFd::accept),
                    )),
                ),
                Ok(Message::Error { id, error }) => (id, Err(Error::Refused(error))),
                Ok(Message::Event(event)) => {
                    lock(shared).subscribers.retain_mut(|subscriber| subscriber.offer(&event));
                    continue;
                }
                // A later manager may have more to say.
                Err(_) => continue,
            };
            let complete = lock(shared).waiting.remove(&id);
            match (complete, reply) {
                (Some(complete), reply) => complete(reply),
                (None, Err(error)) => reason = error,
                (None, Ok(_)) => {}
            }
        }
    }
    let ended = std::mem::replace(
        &mut *lock(shared),
        Shared { closed: Some(reason.clone()), ..Shared::default() },
    );
    ended.waiting.into_values().for_each(|complete| complete(Err(reason.clone())));
}
