//! A thread or a track: its lanes, its identity, and what it does when a chunk is full.

use super::event::{NOW, event, stamped};
use super::fit;
use super::lane::Lane;
use crate::backend::BACKENDS;
use crate::clock;
use crate::os::thread;
use crate::registry::WAIT_SPAN_INDEX;
use crate::states::{BACKEND_COUNT, Category, switch};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef};
use fxtrace_format::words::cut_text;
use fxtrace_ipc::buffer::DropReason;
use fxtrace_ipc::buffer::chunk::end_event;
use fxtrace_ipc::buffer::handover::{NAME_BYTES, Owner};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering, compiler_fence};

/// A thread asks the kernel for its name again after this many chunks, and when it exits.
const CHUNKS_PER_NAME_CHECK: u32 = 16;

static NEXT_WRITER: AtomicU32 = AtomicU32::new(1);

/// Who writes.
#[derive(Clone, Copy)]
pub(super) enum Identity {
    Thread {
        /// Arranges for [`Writer::finish`] to be called when the thread exits.
        finish_at_exit: fn(),
    },
    Track {
        /// The one recording that its events are for.
        recording: Option<u32>,
        /// Whether it waits for room, if it does not leave that to the recordings.
        waits: Option<bool>,
    },
}

/// A writer has no destructor, and is used by one thread at a time.
pub(super) struct Writer {
    /// Atomic because the thread's signal handlers read it.
    busy: AtomicBool,
    pub(super) lanes: [Lane; BACKEND_COUNT],
    identity: Identity,
    /// Known from the first chunk on.
    owner: Cell<Option<Owner>>,
    given_name: Cell<Option<[u8; NAME_BYTES]>>,
    kernel_name: Cell<[u8; NAME_BYTES]>,
    chunks: Cell<u32>,
}

/// Marks a thread as being inside an event, which a signal handler must then keep out of.
pub(super) struct Busy<'a>(&'a AtomicBool);

impl Drop for Busy<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Pairs with the fence in `Writer::enter`, as run by a signal handler on this thread.
        compiler_fence(Ordering::SeqCst);
        self.0.store(false, Ordering::Relaxed);
    }
}

impl Writer {
    pub const fn new(identity: Identity) -> Self {
        Self {
            busy: AtomicBool::new(false),
            lanes: [const { Lane::new() }; BACKEND_COUNT],
            identity,
            owner: Cell::new(None),
            given_name: Cell::new(None),
            kernel_name: Cell::new([0; NAME_BYTES]),
            chunks: Cell::new(0),
        }
    }

    #[inline(always)]
    pub(super) fn enter(&self) -> Option<Busy<'_>> {
        if self.busy.load(Ordering::Relaxed) {
            return None;
        }
        self.busy.store(true, Ordering::Relaxed);
        // Pairs with the fence in `Busy::drop`.
        compiler_fence(Ordering::SeqCst);
        Some(Busy(&self.busy))
    }

    /// Writes an event that fits a record, in a new chunk if need be. See [`Lane::write`].
    pub(super) fn write(&self, backend: usize, event: &Event) -> Result<u32, DropReason> {
        let lane = &self.lanes[backend];
        if event.kind == EventKind::Begin && !lane.can_nest() {
            return Err(DropReason::TooDeep);
        }
        // The second try is for a buffer that another thread has just replaced.
        for _ in 0..2 {
            self.make_room(backend, event.words())?;
            if let Some(serial) = lane.write(&stamped(*event)) {
                return Ok(serial);
            }
        }
        Err(DropReason::NoMemory)
    }

    pub(super) fn end(&self, backend: usize, serial: u32, arguments: &[Argument]) {
        let lane = &self.lanes[backend];
        let end = Event { arguments: Arguments::new(arguments), ..end_event(serial, NOW) };
        let with_arguments = |end: &Event| {
            self.make_room(backend, end.words()).is_ok() && lane.end_with_arguments(&stamped(*end))
        };
        let ended = (!arguments.is_empty() && fit::fitted(&end, with_arguments))
            || lane.end(serial, clock::now())
            || with_arguments(&end_event(serial, NOW));
        if !ended {
            lane.abandon_span();
        }
    }

    pub fn set_name(&self, name: &str) {
        self.given_name.set(Some(padded_name(name.as_bytes())));
        self.publish_name();
    }

    /// Gives every chunk back for good.
    pub fn finish(&self) {
        // Outside a recording no manager looks for seccomp filters, so the call would not be safe.
        if switch::get() != 0 {
            self.read_kernel_name();
        }
        self.publish_name();
        self.lanes.iter().for_each(Lane::finish);
        self.owner.set(None);
    }

    /// In a forked child: leaves the parent's chunks, and becomes a new writer.
    pub fn forget_chunks(&self) {
        self.lanes.iter().for_each(|lane| _ = lane.forget_chunk());
        self.owner.set(None);
    }

    fn make_room(&self, backend: usize, words: usize) -> Result<(), DropReason> {
        let lane = &self.lanes[backend];
        if lane.has_room(words) {
            return Ok(());
        }
        let waits = match self.identity {
            Identity::Thread { .. } => None,
            Identity::Track { waits, .. } => waits,
        };
        let claimed = BACKENDS[backend].claim(waits)?;
        let (wakes_manager, waited_since) = (claimed.wakes_manager, claimed.waited_since);
        let owner = self.owner.get().unwrap_or_else(|| self.become_owner());
        let chunks = self.chunks.replace(self.chunks.get().wrapping_add(1));
        let has_name = self.kernel_name.get()[0] != 0;
        if chunks.is_multiple_of(CHUNKS_PER_NAME_CHECK) && (chunks > 0 || !has_name) {
            self.read_kernel_name();
        }
        lane.move_to(claimed, owner, &self.name());
        if wakes_manager {
            BACKENDS[backend].ring();
        }
        if let Some(timestamp) = waited_since {
            let name = StringRef::Index(WAIT_SPAN_INDEX);
            let begin = event(EventKind::Begin, Category::OWN, name, Arguments::NONE, 0);
            if let Some(serial) = lane.write(&Event { timestamp, ..begin }) {
                lane.end(serial, clock::now());
            }
        }
        Ok(())
    }

    fn become_owner(&self) -> Owner {
        let (tid, recording) = match self.identity {
            Identity::Thread { finish_at_exit } => {
                finish_at_exit();
                (thread::id(), 0)
            }
            Identity::Track { recording, .. } => (0, recording.unwrap_or(0)),
        };
        let writer = NEXT_WRITER.fetch_add(1, Ordering::Relaxed);
        let owner = Owner { writer, tid, recording, first_serial: 0 };
        self.owner.set(Some(owner));
        self.chunks.set(0);
        owner
    }

    fn name(&self) -> [u8; NAME_BYTES] {
        self.given_name.get().unwrap_or(self.kernel_name.get())
    }

    fn publish_name(&self) {
        self.lanes.iter().for_each(|lane| lane.rename(&self.name()));
    }

    pub fn read_kernel_name(&self) {
        if self.given_name.get().is_none() && !BACKENDS.iter().any(|backend| backend.is_sandboxed())
        {
            self.kernel_name.set(padded_name(&thread::kernel_name()));
        }
    }
}

fn padded_name(name: &[u8]) -> [u8; NAME_BYTES] {
    let (name, mut padded) = (cut_text(name, NAME_BYTES), [0; NAME_BYTES]);
    padded[..name.len()].copy_from_slice(name);
    padded
}
