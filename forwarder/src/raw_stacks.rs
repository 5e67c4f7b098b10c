//! Passes providers' raw stacks to the owner of the recording that asked for them.

use crate::names::Names;
use fxtrace_format::record::{AnyRefs, Event, EventHeader, StringRef, Value, split_records};
use fxtrace_format::writer::Run;
use fxtrace_ipc::packet;
use fxtrace_ipc::raw_stack::{RAW_STACK_CATEGORY_PREFIX, RawStack};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, SyncSender};

/// How many stacks may await a slow owner: about 8 MiB.
const QUEUE: usize = 512;

/// The manager's end of an owner's socket for raw stacks.
pub struct StackOutlet {
    kinds: Vec<String>,
    queue: SyncSender<Vec<u8>>,
}

impl StackOutlet {
    /// Sends stacks of these kinds on `socket`, one to a packet, from a thread of its own. The socket is
    /// closed once the outlet is dropped and its queue is empty, or when a send fails.
    pub fn new(socket: OwnedFd, kinds: Vec<String>) -> io::Result<Self> {
        let (queue, stacks) = mpsc::sync_channel::<Vec<u8>>(QUEUE);
        let send_all =
            move || stacks.iter().try_for_each(|it| packet::send(&socket, &it, None).map(drop));
        std::thread::Builder::new().name("fxtrace-stacks".into()).spawn(send_all)?;
        Ok(Self { kinds, queue })
    }

    /// The kinds that the owner has asked for.
    pub fn kinds(&self) -> &[String] {
        &self.kinds
    }

    /// The kind of a provider's category, if it is one that the owner has asked for.
    pub(crate) fn kind_of(&self, names: &Names, category: u16) -> Option<&str> {
        let kind = names
            .bytes(StringRef::Index(category))
            .strip_prefix(RAW_STACK_CATEGORY_PREFIX.as_bytes())?;
        self.kinds.iter().map(String::as_str).find(|wanted| wanted.as_bytes() == kind)
    }

    /// Passes on the stacks in `run`. Returns how many found no room, or were malformed.
    pub(crate) fn take(&self, run: &Run, names: &Names) -> u64 {
        let send = |record: &[u64], kind| {
            let event = Event::decode(record, &AnyRefs).ok()??;
            let mut values = event.arguments.iter().map(|argument| argument.value);
            let (Value::U64(weight), Value::Blob(registers), Value::Blob(stack)) =
                (values.next()?, values.next()?, values.next()?)
            else {
                return None;
            };
            let (time_ns, pid, tid) = (event.timestamp, run.provider.pid, run.tid);
            self.queue
                .try_send(RawStack { time_ns, pid, tid, kind, weight, registers, stack }.encode())
                .ok()
        };
        let kind_of =
            |record: &[u64]| self.kind_of(names, EventHeader::from_bits(record[0]).category());
        split_records(&run.records)
            .filter(|it| kind_of(it).is_some_and(|kind| send(it, kind).is_none()))
            .count() as u64
    }
}
