//! Checks each consumer's request, and sets it going.

use super::connection::{ConnectionId, Peer};
use super::consumers::Asker;
use super::recording::{Action, Party, Recording};
use super::saving::{origin, start_sink};
use super::state::Engine;
use crate::peer_fd::PeerFd;
use crate::protocol::{
    self, BufferingMode, Config, Ending, Failure, FailureKind::*, Greeting, RecordingRef, Request,
    State,
};
use fxtrace_format::conventions::Missing;
use fxtrace_forwarder::{
    Feed, Output, Recorder, Ring, StackOutlet, Store, Stream, StreamLimits, WhenFull,
};
use fxtrace_ipc::buffer::MAX_RECORDINGS as RECORDING_ID_CLASSES;
use fxtrace_ipc::clock::trace_time_ns;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

const MAX_RECORDINGS: usize = 32;
/// On a system manager, so that one user cannot take them all.
const MAX_RECORDINGS_PER_USER: usize = 16;
/// Each snapshot keeps up to a buffer's worth of events alive.
const MAX_SNAPSHOTS: usize = 4;
/// A flush, a stop or an `exec` empties the buffers of waiting providers into a queue that may be full.
const EXTRA_QUEUE_BYTES: usize = 1 << 30;
const MAX_STACK_KINDS: usize = 16;
const MAX_KIND_BYTES: usize = 64;
/// An owner that reads no raw stack for this long gets no more, and they count as dropped.
const STACK_READER_PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);
const MAX_NOTE_BYTES: usize = 1024;

/// A checked request that answers later.
enum Deferred {
    Start { id: u32, clear: bool },
    Flush(u32),
    Stop(u32),
    Terminate(u32),
    Snapshot { id: u32, output: Box<Output>, causes: Vec<protocol::Cause> },
    Maps(u64),
}

enum Answer {
    Now(serde_json::Value),
    Later(Deferred),
}

fn now(value: impl serde::Serialize) -> Result<Answer, Failure> {
    serde_json::to_value(value).map(Answer::Now).map_err(|error| BadRequest.because(error))
}

fn stack_outlet(socket: OwnedFd, kinds: Vec<String>) -> Result<StackOutlet, Failure> {
    if kinds.len() > MAX_STACK_KINDS
        || kinds.iter().any(|it| it.len() > MAX_KIND_BYTES || it.contains('\0'))
    {
        return Err(Limit
            .because("a recording takes at most 16 kinds of raw stack, named in 64 bytes each"));
    }
    let reference = socket2::SockRef::from(&socket);
    let is_usable = reference.r#type().is_ok_and(|it| it == socket2::Type::SEQPACKET)
        && reference.domain().is_ok_and(|it| it == socket2::Domain::UNIX)
        && reference.set_write_timeout(Some(STACK_READER_PATIENCE)).is_ok();
    let outlet = is_usable.then(|| StackOutlet::new(socket, kinds).ok()).flatten();
    outlet.ok_or_else(|| {
        BadRequest.because("raw stacks need a SOCK_SEQPACKET socket of the Unix domain")
    })
}

impl Engine {
    pub(super) fn answer(
        &mut self,
        from: ConnectionId,
        asker: Asker,
        request: Request,
        descriptor: Option<PeerFd>,
    ) {
        let Some(peer) = self.consumers.peer(from) else { return };
        match self.check(from, peer, request, descriptor) {
            Err(failure) => asker.fail(failure),
            Ok(Answer::Now(value)) => asker.reply(value),
            Ok(Answer::Later(Deferred::Start { id, clear })) => self.start(id, clear, asker),
            Ok(Answer::Later(Deferred::Flush(id))) => self.flush(id, Action::Flush(asker)),
            Ok(Answer::Later(Deferred::Stop(id))) => self.stop(id, Some(asker)),
            Ok(Answer::Later(Deferred::Snapshot { id, output, causes })) => {
                self.flush(id, Action::Snapshot { asker, output, causes })
            }
            Ok(Answer::Later(Deferred::Terminate(id))) => {
                self.recordings
                    .entry(id)
                    .and_modify(|recording| recording.outputs.await_termination(asker));
                self.terminate(id, Ending::Requested);
            }
            Ok(Answer::Later(Deferred::Maps(pid))) => self.maps_requests.add(asker, peer, pid),
        }
    }

    fn check(
        &mut self,
        from: ConnectionId,
        peer: Peer,
        request: Request,
        descriptor: Option<PeerFd>,
    ) -> Result<Answer, Failure> {
        use State::*;
        let required = |descriptor: Option<PeerFd>| {
            descriptor
                .map(PeerFd::accept)
                .ok_or_else(|| BadRequest.because("the request needs a descriptor"))
        };
        let deferred = match request {
            Request::Hello { .. } => {
                return now(Greeting {
                    version: protocol::VERSION,
                    pid: std::process::id(),
                    system: self.settings.is_system,
                });
            }
            Request::List => return now(self.list(peer)),
            Request::Watch => {
                self.consumers.watch(from);
                return now(());
            }
            Request::Configure { config } => {
                return now(
                    serde_json::json!({ "recording": self.configure(from, peer, *config)? }),
                );
            }
            Request::Status { recording } => {
                let id = self.find(peer, &recording, "report on", &[])?.id;
                return now(self.recordings[&id].summary(&self.providers));
            }
            Request::Start { recording, clear } => {
                let recording = self.find(peer, &recording, "start", &[Configured, Stopped])?;
                if recording.status.is_kept() {
                    return Err(
                        WrongState.because("the recording has ended, and waits to be written")
                    );
                }
                Deferred::Start { id: recording.id, clear }
            }
            Request::Flush { recording } => Deferred::Flush(
                self.find(peer, &recording, "flush", &[Starting, Running, Stopped])?.id,
            ),
            Request::Stop { recording } => Deferred::Stop(
                self.find(
                    peer,
                    &recording,
                    "stop",
                    &[Starting, Running, Stopping, Stopped, Terminating],
                )?
                .id,
            ),
            Request::Terminate { recording, compress } => {
                let recording = self.find(peer, &recording, "terminate", &[])?;
                if let Some(descriptor) = descriptor {
                    require_buffer(recording)?;
                    recording.outputs.replace(Output::new(descriptor.accept(), compress))?;
                    recording.status.retry();
                } else if recording.status.is_kept() {
                    // An owner that tidies up must not throw the buffer away.
                    let id = recording.id;
                    return now(self.recordings[&id].summary(&self.providers));
                }
                Deferred::Terminate(recording.id)
            }
            Request::Output { recording, compress } => {
                let recording = self.find(peer, &recording, "add an output to", &[])?;
                let output = Output::new(required(descriptor)?, compress);
                return recording.outputs.add(output, recording.recorder.stream()).and_then(now);
            }
            Request::Snapshot { recording, compress, causes } => {
                let recording =
                    self.find(peer, &recording, "save", &[Starting, Running, Stopping, Stopped])?;
                require_buffer(recording)?;
                if recording.outputs.snapshots() + recording.pending.snapshots() >= MAX_SNAPSHOTS {
                    return Err(Limit
                        .because(format!("{MAX_SNAPSHOTS} snapshots are already being written")));
                }
                Deferred::Snapshot {
                    id: recording.id,
                    output: Box::new(Output::new(required(descriptor)?, compress)),
                    causes,
                }
            }
            Request::Feed { recording } => {
                let recording = self.find(
                    peer,
                    &recording,
                    "add a feed to",
                    &[Configured, Starting, Running, Stopped],
                )?;
                let socket = UnixStream::from(required(descriptor)?);
                // Only a socket is sure not to block.
                let is_usable = socket.local_addr().and_then(|_| socket.set_nonblocking(true));
                is_usable.map_err(|error| {
                    BadRequest.because(format!("a feed must be a Unix socket: {error}"))
                })?;
                if recording.owner != from {
                    return Err(Denied.because("only a recording's owner may feed it"));
                }
                return recording.feeds.add(Feed::new(socket)).and_then(now);
            }
            Request::RawStacks { recording, kinds } => {
                let recording =
                    self.find(peer, &recording, "take raw stacks from", &[Configured, Stopped])?;
                if recording.owner != from {
                    return Err(Denied.because("only a recording's owner may take its raw stacks"));
                }
                recording.recorder.stack_outlet = Some(stack_outlet(required(descriptor)?, kinds)?);
                return now(());
            }
            Request::FeedFlushed { recording, serial, notes } => {
                let recording = self.find(peer, &recording, "feed", &[])?;
                recording.pending.confirm(Party::Feed(from), serial);
                recording.feeds.set_notes(notes);
                return now(());
            }
            Request::NoteMissing { recording, what, cause, lasted_ms } => {
                let states = [Configured, Starting, Running, Stopping, Stopped];
                let recording = self.find(peer, &recording, "add a note to", &states)?;
                if what.len().max(cause.len()) > MAX_NOTE_BYTES {
                    return Err(Limit.because("what is missing, and why, may each have 1024 bytes"));
                }
                let until_ns = lasted_ms.map(|_| trace_time_ns());
                let from_ns = until_ns
                    .zip(lasted_ms)
                    .map(|(ns, ms)| ns.saturating_sub(ms.saturating_mul(1_000_000)));
                recording.recorder.note_missing(
                    Missing { what, cause, pid: 0, from_ns, until_ns },
                    trace_time_ns(),
                );
                return now(());
            }
            Request::Maps { pid } => Deferred::Maps(pid),
        };
        Ok(Answer::Later(deferred))
    }

    /// A recording that `peer` may control, if it is in one of `states`. An empty list allows any.
    fn find(
        &mut self,
        peer: Peer,
        wanted: &RecordingRef,
        verb: &str,
        states: &[State],
    ) -> Result<&mut Recording, Failure> {
        let is_wanted = |it: &&mut Recording| match wanted {
            RecordingRef::Id(id) => it.id == *id,
            RecordingRef::Name(name) => it.config.name.as_ref() == Some(name),
        };
        let allowed = self.recordings.values_mut().filter(|it| peer.may_control(it.peer));
        // Root's own recording comes before another user's of the same name.
        let recording = allowed
            .filter(is_wanted)
            .min_by_key(|it| it.peer.uid != peer.uid)
            .ok_or_else(|| {
                NotFound.because(match wanted {
                    RecordingRef::Id(id) => format!("there is no recording {id}"),
                    RecordingRef::Name(name) => format!("there is no recording called '{name}'"),
                })
            })?;
        match states.is_empty() || states.contains(&recording.status.state()) {
            true => Ok(recording),
            false => Err(WrongState.because(format!(
                "cannot {verb} a recording that is {}",
                recording.status.state()
            ))),
        }
    }

    fn configure(
        &mut self,
        owner: ConnectionId,
        peer: Peer,
        config: Config,
    ) -> Result<u32, Failure> {
        config.check()?;
        let own: Vec<_> = self.recordings.values().filter(|it| it.peer.uid == peer.uid).collect();
        let limit = if self.settings.is_system { MAX_RECORDINGS_PER_USER } else { MAX_RECORDINGS };
        if own.len() >= limit || self.recordings.len() >= MAX_RECORDINGS {
            return Err(Limit.because(format!(
                "too many recordings: the limit is {limit} for a user, and {MAX_RECORDINGS} in all"
            )));
        }
        if let Some(name) = &config.name
            && let Some(other) = own.iter().find(|it| it.config.name == config.name)
        {
            let state = match other.status.is_kept() {
                true => "holds a buffer that is not written yet; trace stop saves it",
                false => "is already running",
            };
            return Err(NameTaken.because(format!("a recording called '{name}' {state}")));
        }
        if self.is_stopping {
            return Err(WrongState.because("the manager is stopping"));
        }
        // Providers count a data source's drops by its recording's id, modulo a small number.
        let class = |id: u32| id as usize % RECORDING_ID_CLASSES;
        while self.recordings.keys().any(|id| class(*id) == class(self.next_recording)) {
            self.next_recording += 1;
        }
        let (id, bytes) = (self.next_recording, config.buffer_bytes as usize);
        self.next_recording += 1;
        let store = match config.mode {
            BufferingMode::Circular => Store::Ring(Box::new(Ring::new(bytes, WhenFull::Overwrite))),
            BufferingMode::Oneshot => Store::Ring(Box::new(Ring::new(bytes, WhenFull::Refuse))),
            BufferingMode::Streaming => {
                let limits = StreamLimits {
                    queue_bytes: bytes,
                    ceiling_bytes: bytes + EXTRA_QUEUE_BYTES,
                    max_bytes: config.max_bytes,
                    rotate_bytes: config.rotate_bytes,
                };
                let sink = start_sink(&self.inbox, id).map_err(|error| Limit.because(error))?;
                Store::Stream(Box::new(Stream::new(sink, limits, origin)))
            }
        };
        let recorder = Recorder::new(id, config.selection()?, store);
        self.recordings.insert(id, Recording::new(id, owner, peer, config, recorder));
        Ok(id)
    }
}

fn require_buffer(recording: &Recording) -> Result<(), Failure> {
    match recording.recorder.stream() {
        Some(_) => Err(WrongMode.because("a streaming recording keeps no buffer to save")),
        None => Ok(()),
    }
}
