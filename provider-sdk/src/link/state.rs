//! One backend's standing with its manager, and how it follows the instructions in its page.

use super::connection::{self, Failure, Wait};
use super::registration;
use super::settings::{STATUS_BYTES, Settings, seccomp_filters};
use crate::backend::{BACKENDS, Backend};
use crate::clock;
use crate::os::memory::{Backing, Permanent};
use crate::registry::Table;
use crate::states::{BACKEND_COUNT, SYSTEM, switch};
use arrayvec::ArrayVec;
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use fxtrace_ipc::buffer::{DropReason, Dropped, SharedBuffer};
use fxtrace_ipc::clock::{Clock, own_boottime_offset_ns};
use fxtrace_ipc::hello::{Hello, MAX_HELLO_BYTES};
use fxtrace_ipc::page::{FALLBACK_MEMFD, PAGE_NAME_BYTES, Page, PageFile};
use fxtrace_ipc::{memfd, packet};
use rustix::fs::{Mode, OFlags};
use rustix::mm::ProtFlags;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// How long a program that `trace record` launched, or that runs its own manager, waits to be told its categories.
const LAUNCHED_HANDSHAKE: Duration = Duration::from_secs(5);
/// How long any other program waits at `init` for a manager that is there.
const BRIEF_HANDSHAKE: Duration = Duration::from_millis(50);
/// How long an event waits for the doorbell. Nothing is lost if that comes too late.
const EVENT_HANDSHAKE: Duration = Duration::from_millis(20);
/// What may await the manager until it has configured the buffer, in pages: 32 MiB.
const FIRST_BACKLOG_LIMIT: u32 = 8192;

/// Each backend's page, once it has one.
pub(super) static PAGES: [Permanent<Page>; BACKEND_COUNT] = [const { Permanent::new() }; _];
/// For each backend, how many buffers it has had or lost. A message belongs to one of them.
pub(super) static CONNECTIONS: [AtomicU32; BACKEND_COUNT] = [const { AtomicU32::new(0) }; _];

/// What a link works with. Its buffers are here because a signal handler's stack may be small.
pub(super) struct Context<'a> {
    pub table: &'a mut Table,
    pub scratch: &'a mut Scratch,
    pub settings: &'static Settings,
    pub index: usize,
    /// Whether the call sites' switch is to be this backend's page.
    pub owns_switch: bool,
    /// False in a fresh child, where no other thread can be in the middle of an event.
    pub has_writers: bool,
}

pub(super) struct Scratch {
    hello: ArrayVec<u8, MAX_HELLO_BYTES>,
    status: [u8; STATUS_BYTES],
}

impl Scratch {
    pub const fn new() -> Self {
        Self { hello: ArrayVec::new_const(), status: [0; _] }
    }
}

impl Context<'_> {
    fn backend(&self) -> &'static Backend {
        &BACKENDS[self.index]
    }

    /// Checks before the calls that connect, in case no manager has noticed a new seccomp filter yet.
    fn has_new_filter(&mut self) -> bool {
        seccomp_filters(&mut self.scratch.status) > self.settings.seccomp_filters
    }
}

/// Who follows the instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Event,
    /// The SDK's own thread. A filter that the program adds to its threads does not cover it.
    Listener,
}

pub(super) struct Link {
    /// What the page says of this process, without the text.
    hello: Hello<'static>,
    /// Which of the settings' folders holds the page.
    folder: usize,
    /// In a forked child: whether the page is still an ancestor's.
    is_borrowed: bool,
    /// The generation of the instructions in the table.
    generation: u32,
    /// The key of the manager that has the buffer, or 0.
    attached_key: u64,
    /// The key of a manager that is dead or out of reach, and whose instructions no longer count.
    abandoned_key: u64,
}

impl Link {
    pub const fn new() -> Self {
        Self {
            hello: Hello::EMPTY,
            folder: 0,
            is_borrowed: false,
            generation: 0,
            attached_key: 0,
            abandoned_key: 0,
        }
    }

    /// Creates a page, and connects if a manager is running. `socket` is one that the program supplies.
    pub fn join(&mut self, context: &mut Context, socket: Option<OwnedFd>) {
        let folders = &context.settings.folders;
        let (socket, page) = match socket {
            Some(socket) => (Some(socket), registration::create_memfd("fxtrace-own-page")),
            None => {
                let mut numbered = folders.iter().enumerate();
                let found = numbered
                    .clone()
                    .find_map(|(at, it)| Some((at, connection::to_folder(it).ok()?)));
                let mut existing =
                    || numbered.find(|(_, it)| it.check().is_ok() && it.pages().exists());
                let last = folders.len() - 1;
                self.folder =
                    found.as_ref().map(|it| it.0).or_else(|| Some(existing()?.0)).unwrap_or_else(
                        || {
                            let _ = folders[last].create();
                            last
                        },
                    );
                (found.map(|it| it.1), self.create_page(context))
            }
        };
        let page = page.or_else(|_| registration::create_memfd(FALLBACK_MEMFD));
        context.table.instructions[context.index].clear();
        context.backend().forget_manager_words();
        self.attached_key = 0;
        let page = page.and_then(|page| self.register(context, page, false)).ok();
        let limit = if context.settings.tokens.is_empty() && context.index == SYSTEM {
            BRIEF_HANDSHAKE
        } else {
            LAUNCHED_HANDSHAKE
        };
        match socket {
            Some(socket) => _ = self.greet(context, &socket, page.as_ref(), Wait::ForReady(limit)),
            None => context.backend().detach(context.has_writers),
        }
    }

    /// In a forked child: stops counting as the parent, and registers under its own pid.
    ///
    /// That is done at once, because a worker may drop its privileges or enter a sandbox before its first event.
    pub fn leave_parent(&mut self, context: &mut Context) {
        let backend = context.backend();
        self.is_borrowed = true;
        self.read_instructions(context);
        if !self.register_as_child(context) {
            if let Some(parent) =
                backend.control().filter(|_| context.table.is_recorded_by(context.index))
            {
                parent.header.lost_children.fetch_add(1, Relaxed);
            }
            context.table.instructions[context.index].clear();
            backend.detach(context.has_writers);
        }
    }

    /// A child is wanted by the recordings that want its parent, so it need not wait to be told.
    fn register_as_child(&mut self, context: &mut Context) -> bool {
        if context.settings.folders.is_empty()
            || context.backend().is_sandboxed()
            || context.has_new_filter()
        {
            return false;
        }
        let terms = context.table.instructions(context.index).terms();
        let is_recorded = context.table.is_recorded_by(context.index);
        let socket =
            match is_recorded.then(|| connection::to_author(terms, &context.settings.folders)) {
                Some(Err(_)) => return false,
                socket => socket.and_then(Result::ok),
            };
        let page = self.create_page(context).or_else(|error| match socket {
            Some(_) => registration::create_memfd(FALLBACK_MEMFD),
            None => Err(error),
        });
        if !is_recorded {
            context.table.instructions[context.index].clear();
        }
        let Ok(page) = page.and_then(|page| self.register(context, page, true)) else {
            return false;
        };
        let Some(socket) = socket else {
            self.attached_key = 0;
            context.backend().detach(context.has_writers);
            return true;
        };
        let has_doorbell =
            self.attached_key == terms.manager_key && context.backend().has_manager_words();
        let wait = if has_doorbell { Wait::No } else { Wait::ForWelcome(EVENT_HANDSHAKE) };
        self.greet(context, &socket, Some(&page), wait).is_ok()
    }

    fn create_page(&self, context: &Context) -> io::Result<(File, u64)> {
        registration::create_in(&context.settings.folders[self.folder], std::process::id())
    }

    /// Fills a new page, with the instructions in the table, and maps it in place of any other.
    fn register(
        &mut self,
        context: &mut Context,
        (file, page_id): (File, u64),
        is_fork: bool,
    ) -> io::Result<PageFile> {
        let clock = clock::choose(context.settings.may_use_tsc);
        self.hello = Hello {
            pid: std::process::id(),
            pid_namespace: rustix::fs::stat(c"/proc/self/ns/pid").map_or(0, |it| it.st_ino),
            page_id,
            is_fork,
            clock,
            clock_offset_ns: if clock == Clock::Boottime { own_boottime_offset_ns() } else { 0 },
            buffer_bytes: context.settings.buffer_bytes,
            ..Hello::EMPTY
        };
        self.encode_hello(context, 0, false);
        let names = as_bytes(context.table.first_words(PAGE_NAME_BYTES / WORD_BYTES));
        let mut page =
            PageFile::fill(file, context.settings.seccomp_filters, &context.scratch.hello, names)?;
        if context.table.is_recorded_by(context.index) {
            page.instruct(&context.table.instructions[context.index], true)?;
        }
        page.publish()?;
        PAGES[context.index].map(Backing::Shared(page.file().as_fd(), 0), ProtFlags::READ)?;
        (self.is_borrowed, self.generation) = (false, 0);
        if context.owns_switch {
            switch::follow(page.file().as_fd())?;
        }
        Ok(page)
    }

    fn encode_hello(&self, context: &mut Context, manager_key: u64, has_buffer: bool) {
        let Settings { name, tokens, .. } = context.settings;
        Hello { manager_key, has_buffer, name, tokens, ..self.hello }
            .encode(&mut context.scratch.hello);
    }

    /// Creates a buffer and hands it to the manager. `page` is needed only if it is a memfd.
    fn greet(
        &mut self,
        context: &mut Context,
        socket: &OwnedFd,
        page: Option<&PageFile>,
        wait: Wait,
    ) -> Result<(), Failure> {
        let (backend, key) =
            (context.backend(), context.table.instructions(context.index).terms().manager_key);
        let is_same_manager = key != 0 && key == self.attached_key;
        let (limit, waits) = match backend.control().filter(|_| is_same_manager) {
            Some(parent) => {
                (parent.header.backlog_limit.load(Relaxed), parent.header.waits.load(Relaxed))
            }
            None => (FIRST_BACKLOG_LIMIT, 0),
        };
        if !is_same_manager {
            backend.forget_manager_words();
        }
        CONNECTIONS[context.index].fetch_add(1, Relaxed);
        let buffer =
            memfd::create_sealed("fxtrace-buffer", SharedBuffer::BYTES).and_then(|buffer| {
                backend.attach(
                    buffer.as_fd(),
                    limit,
                    waits,
                    context.table.has_many_names(),
                    context.has_writers,
                )?;
                backend.publish_names(context.table.words());
                Ok(buffer)
            });
        let maps =
            rustix::fs::open(c"/proc/self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        let page = page.filter(|_| self.hello.page_id == 0).map(|page| page.file().as_fd());
        let others = [buffer.as_ref().ok(), maps.as_ref().ok()].map(|it| it.map(AsFd::as_fd));
        let descriptors: ArrayVec<_, 3> = [page].into_iter().chain(others).flatten().collect();
        self.encode_hello(context, key, buffer.is_ok());
        let sent =
            packet::send_with(socket, &context.scratch.hello, &descriptors).map_err(Failure::from);
        drop(descriptors);
        let outcome = sent.and_then(|_| {
            // A provider without a buffer waits too, so that it is still there to be named as refused.
            self.attached_key = connection::read_replies(socket, backend, wait)?.unwrap_or(key);
            buffer.map(drop).map_err(|_| Failure::Lasting)
        });
        if outcome.is_err() {
            self.attached_key = 0;
            backend.detach(context.has_writers);
        }
        outcome
    }

    /// Says whether the page had new instructions.
    fn read_instructions(&mut self, context: &mut Context) -> bool {
        let page = PAGES[context.index].get().filter(|page| page.generation() != self.generation);
        if let Some(page) = page {
            self.generation =
                page.copy_instructions(&mut context.table.instructions[context.index]);
            let is_sandboxed = context.table.instructions(context.index).terms().is_sandboxed;
            // A filter can never be taken off, and a manager may not see a child's.
            context.backend().set_sandboxed(is_sandboxed || context.backend().is_sandboxed());
        }
        if context.backend().has_manager_died() {
            context.backend().forget_manager_words();
            context.backend().detach(context.has_writers);
            self.abandoned_key = std::mem::take(&mut self.attached_key);
            CONNECTIONS[context.index].fetch_add(1, Relaxed);
        }
        self.drop_abandoned_instructions(context) || page.is_some()
    }

    /// Says whether there were any.
    fn drop_abandoned_instructions(&self, context: &mut Context) -> bool {
        let key = context.table.instructions(context.index).terms().manager_key;
        let is_abandoned = key != 0 && key == self.abandoned_key;
        if is_abandoned {
            context.table.instructions[context.index].clear();
        }
        is_abandoned
    }

    /// Brings the table's instructions up to date, connects if they ask for that, and says whether they
    /// have changed.
    pub fn follow(&mut self, context: &mut Context, caller: Caller) -> bool {
        let has_changed = self.read_instructions(context);
        let (backend, terms) =
            (context.backend(), context.table.instructions(context.index).terms());
        let is_recorded = context.table.is_recorded_by(context.index);
        if self.is_borrowed {
            if !(is_recorded && self.register_as_child(context)) {
                context.table.instructions[context.index].clear();
            }
        } else if terms.wants_buffer && terms.manager_key != self.attached_key {
            if (caller == Caller::Listener && has_changed)
                || (is_recorded && !backend.is_sandboxed())
            {
                self.connect(context, has_changed);
                return true;
            }
        } else if has_changed
            && !is_recorded
            && !backend.is_sandboxed()
            && let Some(control) = backend.control()
        {
            backend.shrink();
            let page_switch =
                PAGES[context.index].get().map_or(0, |page| page.head.switch.load(Relaxed));
            control.header.trimmed_at_switch.store(page_switch, Relaxed);
        }
        has_changed
    }

    fn connect(&mut self, context: &mut Context, is_first_try: bool) {
        let (backend, terms) =
            (context.backend(), context.table.instructions(context.index).terms());
        if is_first_try {
            backend.take_unattached_drops();
        }
        let outcome = match context.has_new_filter() {
            true => Err(Failure::Lasting),
            false => connection::to_author(terms, &context.settings.folders),
        };
        match outcome.and_then(|socket| {
            self.greet(context, &socket, None, Wait::ForWelcome(EVENT_HANDSHAKE))
        }) {
            Ok(()) => {
                if let (Some(control), missed @ 1..) =
                    (backend.control(), backend.take_unattached_drops())
                {
                    control.count_drops(
                        Dropped::Category(0),
                        DropReason::NoMemory,
                        missed,
                        clock::now(),
                    );
                }
            }
            Err(failure) => {
                // After a passing failure the categories stay on, so that what is missed is counted.
                backend.detach(context.has_writers);
                self.attached_key = 0;
                if failure == Failure::Lasting {
                    self.abandoned_key = terms.manager_key;
                    self.drop_abandoned_instructions(context);
                }
            }
        }
    }
}
