//! Timelines that belong to no thread.
#![allow(unsafe_code)]

use super::writer::{Identity, Writer};
use crate::lock::Lock;
use crate::os::fork;
use crate::states::State;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A named timeline of this process that any thread can write to, such as a queue or a device.
///
/// Give it to a macro as `on: track`. Clones are the same track. Unlike a thread's, its events take a
/// lock.
///
/// ```
/// let gpu = fxtrace::Track::new("GPU queue");
/// let frame = fxtrace::span!(on: gpu, "gpu", "frame");
/// fxtrace::instant!(on: gpu, "gpu", "vsync");
/// std::thread::spawn(move || drop(frame)).join().unwrap();
/// ```
#[derive(Clone)]
pub struct Track(Arc<Shared>);

struct Shared {
    lock: Lock,
    /// The fork generation that the writer's chunks belong to.
    generation: Cell<u32>,
    writer: Writer,
    address: Option<Address>,
}

/// Where a data source's track goes, whatever the categories.
struct Address {
    backend: usize,
    recording: u32,
    generation: u32,
    is_open: AtomicBool,
}

// SAFETY: the cells are used only under `lock`.
unsafe impl Sync for Shared {}

impl Track {
    /// A track whose name is up to 64 bytes of `name`.
    pub fn new(name: &str) -> Self {
        Self::with(name, Identity::Track { recording: None, waits: None }, None)
    }

    /// A track for one recording of one backend.
    pub(crate) fn addressed(
        name: &str,
        backend: usize,
        recording: u32,
        waits: Option<bool>,
    ) -> Self {
        let (generation, is_open) = (fork::generation(), AtomicBool::new(true));
        let identity = Identity::Track { recording: Some(recording), waits };
        Self::with(name, identity, Some(Address { backend, recording, generation, is_open }))
    }

    fn with(name: &str, identity: Identity, address: Option<Address>) -> Self {
        let (writer, generation) = (Writer::new(identity), Cell::new(fork::generation()));
        if !cfg!(feature = "disabled") {
            writer.set_name(name);
        }
        Self(Arc::new(Shared { lock: Lock::new(), generation, writer, address }))
    }

    /// Lets the macros take a track or a reference to one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn __borrow(&self) -> &Self {
        self
    }

    /// Turns an addressed track off for good.
    pub(crate) fn close(&self) {
        if let Some(address) = &self.0.address {
            address.is_open.store(false, Relaxed);
        }
    }

    pub(crate) fn recording(&self) -> Option<u32> {
        self.0.address.as_ref().map(|address| address.recording)
    }

    /// Which backends want this track's events of a category.
    pub(crate) fn state(&self, of_category: State) -> State {
        let Some(address) = &self.0.address else { return of_category };
        let is_open = address.is_open.load(Relaxed) && address.generation == fork::generation();
        of_category.or_recheck(if is_open { State::only(address.backend) } else { State::OFF })
    }

    /// The calling thread must be marked busy, or its signal handler could wait here for ever.
    pub(super) fn with_writer<T>(&self, action: impl FnOnce(&Writer) -> T) -> T {
        let _held = self.0.lock.lock();
        action(self.0.current_writer())
    }
}

impl Shared {
    fn current_writer(&self) -> &Writer {
        if self.generation.replace(fork::generation()) != fork::generation() {
            self.writer.forget_chunks();
        }
        &self.writer
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !cfg!(feature = "disabled") {
            self.current_writer().finish();
        }
    }
}
