//! Passes providers' raw stacks to the owner of the recording that asked for them.

use crate::drain::Drained;
use crate::names::Names;
use crate::tally::DropCause;
use fxtrace_format::record::{AnyRefs, Event, EventHeader, StringRef, Value, split_records};
use fxtrace_format::writer::{Provider, Run};
use fxtrace_ipc::buffer::Dropped;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::packet;
use fxtrace_ipc::raw_stack::{
    Body, MAX_PACKET_BYTES, Message, RAW_STACK_CATEGORY_PREFIX, RawStack, split_kind,
};
use rustc_hash::FxHashMap;
use rustix::net::{self, SendFlags};
use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};

/// Past this many queued bytes, providers that wait for room are not read.
const BEHIND_BYTES: usize = 4 << 20;
/// Past this, stacks are dropped. Records without a stack are small, and others depend on them.
const FULL_BYTES: usize = 48 << 20;
/// The same for providers that wait for room. A flush reads their buffers whole, however far behind the owner is.
const FULL_BYTES_IF_WAITING: usize = 304 << 20;
/// Past this, the socket is closed, which tells the owner that it has lost track.
const CEILING_BYTES: usize = 320 << 20;
/// What a packet counts as beyond its bytes.
const PACKET_OVERHEAD_BYTES: usize = 64;
/// An owner that has taken nothing for this long holds back no provider.
const STALL_NS: u64 = 10_000_000_000;

/// What the outlet shares with its thread. No value publishes anything else.
#[derive(Default)]
struct Progress {
    queued_bytes: AtomicUsize,
    sent_ns: AtomicU64,
    /// Whether the owner has closed its end, and so wants no more.
    is_unwanted: AtomicBool,
}

/// The manager's end of an owner's socket for raw stacks.
pub struct StackOutlet {
    kinds: Vec<String>,
    queue: Queue,
}

struct Queue {
    /// `None` once the socket is to be closed.
    packets: Option<mpsc::Sender<Vec<u8>>>,
    /// The thread owns it, since closing it can block.
    socket: Weak<OwnedFd>,
    progress: Arc<Progress>,
    next_packet: Vec<u8>,
    /// By pid.
    programs: FxHashMap<u64, Program>,
}

/// A program that the owner has heard of.
#[derive(Default)]
struct Program {
    /// One for each copy of the SDK that has sent a message.
    providers: Vec<u32>,
    /// The time of their latest message. The owner sorts by time, so no copy may end before this.
    latest_ns: u64,
}

impl StackOutlet {
    /// Sends stacks of these kinds on a Unix `socket`, from a thread of its own while that is full. It is
    /// closed once the outlet is dropped and its queue is empty, or when a send fails.
    pub fn new(socket: OwnedFd, kinds: Vec<String>) -> io::Result<Self> {
        let ((packets, queued), progress) =
            (mpsc::channel::<Vec<u8>>(), Arc::<Progress>::default());
        let (shared, owned) = (progress.clone(), Arc::new(socket));
        let socket = Arc::downgrade(&owned);
        std::thread::Builder::new().name("fxtrace-stacks".into()).spawn(move || {
            for bytes in queued {
                shared.sent_ns.store(trace_time_ns(), Relaxed);
                if let Err(error) = packet::send(&owned, &bytes, None) {
                    let has_timed_out = error.kind() == io::ErrorKind::WouldBlock;
                    return shared.is_unwanted.store(!has_timed_out, Relaxed);
                }
                shared.queued_bytes.fetch_sub(bytes.len() + PACKET_OVERHEAD_BYTES, Relaxed);
            }
        })?;
        let (next_packet, programs) = Default::default();
        Ok(Self {
            kinds,
            queue: Queue { packets: Some(packets), socket, progress, next_packet, programs },
        })
    }

    /// The kinds that the owner has asked for, with their settings.
    pub fn kinds(&self) -> &[String] {
        &self.kinds
    }

    /// Whether the owner has asked for this kind.
    pub fn has_kind(&self, kind: &str) -> bool {
        self.kinds.iter().any(|asked| split_kind(asked).0 == kind)
    }

    /// Whether the owner is behind, but alive, so that providers that wait for room should.
    pub fn is_behind(&self) -> bool {
        self.queue.bytes() > BEHIND_BYTES && self.queue.is_moving()
    }

    /// Tells the owner that it has all that providers wrote before the flush with this serial.
    pub fn mark_flush(&mut self, serial: u64) {
        let body = Body::Flushed(serial);
        self.queue.push(&Message { time_ns: trace_time_ns(), pid: 0, provider: 0, body });
        self.queue.send();
    }

    /// Whether a provider's category is a kind that the owner has asked for.
    pub(crate) fn wants(&self, names: &Names, category: u16) -> bool {
        kind_of(&self.kinds, names, category).is_some()
    }

    /// Passes on the stacks in `run`. Returns how many found no room, or were malformed.
    pub(crate) fn take(&mut self, run: &Run, names: &Names, may_drop: bool) -> u64 {
        if self.queue.progress.is_unwanted.load(Relaxed) {
            return 0;
        }
        let is_past = |bytes| self.queue.bytes() > bytes || self.queue.packets.is_none();
        let is_full = is_past(FULL_BYTES)
            && (may_drop || !self.queue.is_moving() || is_past(FULL_BYTES_IF_WAITING));
        let mut dropped = 0;
        for record in split_records(&run.records) {
            let category = EventHeader::from_bits(record[0]).category();
            let Some(kind) = kind_of(&self.kinds, names, category) else { continue };
            match decode(record, run, kind).filter(|(_, it)| !is_full || it.registers.is_empty()) {
                Some((time_ns, stack)) => {
                    self.queue.add(&run.provider, time_ns, Body::Stack(stack))
                }
                None => dropped += 1,
            }
        }
        dropped
    }

    /// Sends the stacks that have not filled a packet. Each packet wakes the owner.
    pub(crate) fn flush(&mut self) {
        self.queue.send();
    }

    /// Tells the owner of events that were dropped before they reached the outlet, if it is concerned.
    pub(crate) fn note_drop(
        &mut self,
        names: &Names,
        drop: &Drained,
        cause: DropCause,
        time_ns: u64,
    ) {
        let kind = match *drop {
            Drained::Dropped { whose: Dropped::Category(it), .. } => {
                kind_of(&self.kinds, names, it)
            }
            _ => None,
        };
        let body = match (cause, kind) {
            (DropCause::Malformed, _) | (DropCause::Unread, Some(_)) => Body::Lost,
            (_, Some(kind)) => Body::Dropped(kind),
            (_, None) => return,
        };
        self.queue.add(names.provider(), time_ns, body);
        self.queue.send();
    }

    /// Tells the owner that a provider will write no more. `ended_ns` is given if its program has ended.
    pub(crate) fn dismiss(&mut self, provider: &Provider, ended_ns: Option<u64>) {
        let Entry::Occupied(mut entry) = self.queue.programs.entry(provider.pid) else { return };
        let Program { providers, latest_ns } = entry.get_mut();
        let Some(at) = providers.iter().position(|id| *id == provider.id) else { return };
        let time_ns = ended_ns.unwrap_or(0).max(*latest_ns);
        providers.swap_remove(at);
        if providers.is_empty() {
            entry.remove();
        }
        let body = if ended_ns.is_some() { Body::Ended } else { Body::Lost };
        self.queue.push(&Message { time_ns, pid: provider.pid, provider: provider.id, body });
        self.queue.send();
    }
}

impl Queue {
    fn bytes(&self) -> usize {
        self.progress.queued_bytes.load(Relaxed)
    }

    fn is_moving(&self) -> bool {
        trace_time_ns() < self.progress.sent_ns.load(Relaxed) + STALL_NS
    }

    fn add(&mut self, provider: &Provider, time_ns: u64, body: Body) {
        let message = Message { time_ns, pid: provider.pid, provider: provider.id, body };
        let program = self.programs.entry(provider.pid).or_default();
        program.latest_ns = program.latest_ns.max(time_ns);
        if !program.providers.contains(&provider.id) {
            program.providers.push(provider.id);
            self.push(&Message { body: Body::Began(&provider.name), ..message });
        }
        self.push(&message);
    }

    fn push(&mut self, message: &Message) {
        // A message is at most one event of 32 KB, and some names.
        if self.next_packet.len() > MAX_PACKET_BYTES - (34 << 10) {
            self.send();
        }
        message.encode(&mut self.next_packet);
    }

    fn send(&mut self) {
        if self.next_packet.is_empty() || self.send_at_once() {
            return self.next_packet.clear();
        }
        // The copy has no spare capacity, which would escape the limits.
        let packet = self.next_packet.clone();
        self.next_packet.clear();
        let queued =
            self.progress.queued_bytes.fetch_add(packet.len() + PACKET_OVERHEAD_BYTES, Relaxed);
        if queued > CEILING_BYTES
            || self.packets.as_ref().is_some_and(|it| it.send(packet).is_err())
        {
            self.packets = None;
        }
    }

    /// Saves a copy and the thread's wake-up, if no earlier packet waits and the socket has room.
    fn send_at_once(&self) -> bool {
        let is_next = self.packets.is_some() && self.bytes() == 0;
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let send = |socket| net::send(socket, &self.next_packet, flags).is_ok();
        is_next && self.socket.upgrade().is_some_and(send)
    }
}

fn kind_of<'a>(kinds: &'a [String], names: &Names, category: u16) -> Option<&'a str> {
    let kind = names
        .bytes(StringRef::Index(category))
        .strip_prefix(RAW_STACK_CATEGORY_PREFIX.as_bytes())?;
    kinds.iter().map(|asked| split_kind(asked).0).find(|wanted| wanted.as_bytes() == kind)
}

fn decode<'a>(record: &'a [u64], run: &'a Run, kind: &'a str) -> Option<(u64, RawStack<'a>)> {
    let event = Event::decode(record, &AnyRefs).ok()??;
    let mut values = event.arguments.iter().map(|argument| argument.value);
    let (Value::U64(weight), Value::U64(detail), Value::Blob(registers), Value::Blob(stack)) =
        (values.next()?, values.next()?, values.next()?, values.next()?)
    else {
        return None;
    };
    let (tid, thread_name) = (run.tid, &*run.thread_name);
    Some((event.timestamp, RawStack { tid, thread_name, kind, weight, detail, registers, stack }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixDatagram;

    #[test]
    fn no_copy_of_the_sdk_ends_before_another_in_its_program_has_begun() {
        let (ours, owners) = UnixDatagram::pair().unwrap();
        let mut outlet = StackOutlet::new(ours.into(), Vec::new()).unwrap();
        let [first, second, next] = [1, 2, 3].map(|id| Provider::new(id, String::new(), 500));
        outlet.queue.add(&first, 10, Body::Dropped("alloc"));
        outlet.queue.add(&second, 50, Body::Dropped("alloc"));
        [&second, &first].into_iter().for_each(|provider| outlet.dismiss(provider, Some(20)));
        outlet.queue.add(&next, 60, Body::Dropped("alloc"));
        outlet.dismiss(&next, Some(70));

        let mut packet = [0; 1024];
        let ends = [(); 3].map(|()| {
            let length = owners.recv(&mut packet).unwrap();
            let end = Message::decode_all(&packet[..length]).find(|it| it.body == Body::Ended);
            end.map(|end| (end.provider, end.time_ns))
        });
        assert_eq!(ends, [(2, 50), (1, 50), (3, 70)].map(Some));
        assert!(outlet.queue.programs.is_empty());
    }
}
