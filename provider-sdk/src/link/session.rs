//! One connection to a manager, from the hello to the close.

use super::Introduction;
use crate::backend::{BACKENDS, Backend};
use crate::os::library;
use crate::registry::{self, Category, Selection, Wanted};
use crate::source::Instances;
use crate::timer::Timer;
use fxtrace_format::categories::Level;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::buffer::chunk::CHUNK_WORDS;
use fxtrace_ipc::control::{MAX_MESSAGE_BYTES, PROTOCOL_VERSION, ToManager, ToProvider};
use fxtrace_ipc::{memfd, packet};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// During a recording, free chunks go back to the kernel once a period this long has used few.
const TRIM_PERIOD: Duration = Duration::from_secs(5);
const FEW_CHUNKS: u64 = 16;
/// How often a recorded `tracing` layer is searched for tasks that may have hung.
#[cfg(feature = "tracing")]
const SWEEP_PERIOD: Duration = Duration::from_millis(500);

/// What a backend keeps from one manager to the next.
pub(super) struct Link {
    index: usize,
    backend: &'static Backend,
    introduction: Introduction,
    memfd: Option<OwnedFd>,
    /// How many chunks had been opened at the last check for idleness.
    chunks_seen: u64,
}

struct Session<'a> {
    socket: &'a OwnedFd,
    recordings: Vec<Wanted>,
    instances: Instances,
    chores: Chores,
}

/// What is done regularly during a recording.
#[derive(Default)]
struct Chores {
    trim: Timer,
    #[cfg(feature = "tracing")]
    sweep: Timer,
}

impl Link {
    pub fn new(index: usize, introduction: Introduction) -> Self {
        Self { index, backend: &BACKENDS[index], introduction, memfd: None, chunks_seen: 0 }
    }

    /// Does what the manager asks until it goes away.
    pub fn serve(&mut self, socket: &OwnedFd) {
        let (instances, chores) = (Instances::new(self.index), Chores::default());
        let mut session = Session { socket, recordings: Vec::new(), instances, chores };
        let _ = self.converse(&mut session);
        self.select(&[]);
        if let Some(buffer) = self.backend.buffer() {
            buffer.header.waits.store(0, Relaxed);
        }
    }

    /// Lets go of the threads that wait to learn what is being recorded.
    pub fn mark_ready(&self) {
        if Category::OWN.state().needs_recheck() {
            registry::with_table(registry::Table::update_states);
        }
        #[cfg(feature = "tracing")]
        crate::layer::interest::rebuild_if_stale();
        self.backend.mark_ready();
    }

    fn converse(&mut self, session: &mut Session) -> io::Result<()> {
        self.memfd = self.memfd.take().or_else(|| self.create_buffer().ok());
        let hello = ToManager::Hello {
            version: PROTOCOL_VERSION,
            pid: std::process::id(),
            clock: crate::clock::choose(self.introduction.may_use_tsc),
            buffer_bytes: self.introduction.buffer_bytes,
            name: self.introduction.name.clone(),
            tokens: self.introduction.tokens.clone(),
        };
        session.send(&hello, self.memfd.as_ref().map(AsFd::as_fd))?;
        let mut bytes = vec![0; MAX_MESSAGE_BYTES];
        loop {
            let is_recorded = !session.recordings.is_empty();
            let limit = is_recorded
                .then(|| self.do_chores(&mut session.chores).min(session.instances.tick()));
            let limit = limit.and_then(|limit| limit.try_into().ok());
            if poll(&mut [PollFd::new(session.socket, PollFlags::IN)], limit.as_ref()) == Ok(0) {
                continue;
            }
            let (length, descriptor) = packet::receive(session.socket, &mut bytes)?;
            match ToProvider::decode(&bytes[..length]) {
                None | Some(ToProvider::Refused) => return Ok(()),
                Some(message) => self.handle(message, descriptor, session)?,
            }
        }
    }

    fn handle(
        &mut self,
        message: ToProvider,
        descriptor: Option<OwnedFd>,
        session: &mut Session,
    ) -> io::Result<()> {
        match message {
            ToProvider::Refused | ToProvider::SendMail => {}
            ToProvider::Welcome => {
                self.backend.doorbell.map(descriptor.ok_or(io::ErrorKind::InvalidData)?.as_fd())?;
            }
            ToProvider::Ready => {
                self.mark_ready();
                // The manager has just freed whatever its predecessor left unread.
                if session.recordings.is_empty() {
                    self.trim(0);
                }
            }
            ToProvider::Start { serial, recording, categories, level, watched_spans } => {
                session.recordings.push(Wanted { recording, categories, level, watched_spans });
                self.select(&session.recordings);
                session.send(&ToManager::Confirm { serial, failed: false }, None)?;
            }
            ToProvider::Stop { recording } => {
                session.instances.abandon(recording);
                session.recordings.retain(|wanted| wanted.recording != recording);
                self.select(&session.recordings);
            }
            ToProvider::Source { serial, recording, source, step, config } => {
                session.instances.call(serial, recording, source, step, config);
            }
            ToProvider::SendMaps { serial } => {
                let maps = File::open("/proc/self/maps").ok();
                session.send(&ToManager::Maps { serial }, maps.as_ref().map(AsFd::as_fd))?;
            }
        }
        session.instances.take_mail().iter().try_for_each(|mail| session.send(mail, None))
    }

    fn create_buffer(&self) -> io::Result<OwnedFd> {
        let memfd = memfd::create_sealed("fxtrace-buffer", SharedBuffer::BYTES)?;
        self.backend.mapping.map(memfd.as_fd())?;
        registry::with_table(|table| {
            library::listed_categories().for_each(|text| _ = table.category(text, Level::Always));
        });
        Ok(memfd)
    }

    fn select(&mut self, recordings: &[Wanted]) {
        let selection = (!recordings.is_empty()).then(|| {
            Box::new(Selection {
                provider_name: self.introduction.name.clone(),
                recordings: recordings.to_vec(),
            })
        });
        drop(registry::with_table(|table| table.select(self.index, selection)));
        #[cfg(feature = "tracing")]
        crate::layer::interest::rebuild();
        if recordings.is_empty() {
            self.trim(0);
        }
    }

    /// Says how long it is until there are more.
    fn do_chores(&mut self, chores: &mut Chores) -> Duration {
        let until_next = chores.trim.run(|| {
            self.trim_if_idle();
            Some(TRIM_PERIOD)
        });
        #[cfg(feature = "tracing")]
        let until_next = until_next.min(chores.sweep.run(|| {
            crate::layer::interest::rebuild_if_stale();
            Some(if crate::layer::sweep() { SWEEP_PERIOD } else { TRIM_PERIOD })
        }));
        until_next
    }

    fn trim_if_idle(&mut self) {
        let opened = self.backend.buffer().map_or(0, |buffer| buffer.slots().ticket_limit());
        if opened.wrapping_sub(std::mem::replace(&mut self.chunks_seen, opened)) < FEW_CHUNKS {
            self.trim(FEW_CHUNKS as usize);
        }
    }

    /// Gives back the memory of the free chunks from slot `first` on.
    fn trim(&self, first: usize) {
        let (Some(buffer), Some(memfd)) = (self.backend.buffer(), &self.memfd) else { return };
        let slots = buffer.slots();
        for slot in (first..slots.high_water()).filter(|slot| slots.try_claim(*slot)) {
            let offset = buffer.chunk(slot).addr() - std::ptr::from_ref(buffer).addr();
            let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(memfd, mode, offset as u64, (CHUNK_WORDS * WORD_BYTES) as u64);
            slots.release(slot);
        }
    }
}

impl Session<'_> {
    fn send(&self, message: &ToManager, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        packet::send(self.socket, &message.encode(), descriptor).map(drop)
    }
}
