//! A provider's identity, buffer and page. It exists from when its page is found, and has an empty
//! buffer until it connects.

use super::counters::ProcessCounters;
use super::page::HeldPage;
use super::process::{NewFilters, Process};
use super::tids::tid_resolver;
use crate::engine::connection::Peer;
use crate::peer_fd::PeerFd;
use crate::protocol::HiddenSpans;
use fxtrace_format::conventions::{MAX_TASK_ID, Missing, process_source};
use fxtrace_format::writer::Provider as TraceProvider;
use fxtrace_forwarder::{Drain, MappedBuffer};
use fxtrace_ipc::control::ToProvider;
use fxtrace_ipc::hello::{Hello, MAX_NAME_BYTES};
use fxtrace_ipc::instructions::{Instructions, Terms, Wanted};
use fxtrace_ipc::page::REGISTER_AGAIN;
use fxtrace_ipc::procfs;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long call sites stay alert after the last recording, so that a busy program gives back its
/// buffer's address space.
const SHRINK_PATIENCE: Duration = Duration::from_secs(1);
/// A provider that has used no more chunks than these has nothing to give back.
const ALWAYS_MAPPED_CHUNKS: usize = 16;
/// Programs enter their sandboxes, and call `exec`, mostly when they are younger than this.
const SETTLED_AGE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Running,
    /// Its program has let go of its page, at an exit or an `exec`, since this moment.
    Ending(Instant),
    /// It stays only until its buffer has been read.
    Gone(Departure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Departure {
    Exit,
    Crash,
    /// The process lives on as another program.
    Exec,
}

pub(crate) struct Provider {
    pub peer: Peer,
    pub process: Process,
    pub tokens: String,
    pub preferred_buffer_bytes: Option<u64>,
    /// Whether it is a forked child, which is no news unless it writes an event.
    pub is_fork: bool,
    pub drain: Drain,
    pub presence: Presence,
    /// The latest time at which its program is known to have run.
    pub last_seen_ns: u64,
    pub found_at: Instant,
    /// Whether every recording on it has its writers wait.
    pub waits: bool,
    /// The names of its data sources, by id. The first is the manager's own.
    pub sources: Vec<String>,
    pub counters: Vec<ProcessCounters>,
    /// The last complete list from its `tracing` layer, and the list that is arriving.
    pub hidden_spans: Option<BTreeSet<HiddenSpans>>,
    pub next_hidden_spans: BTreeSet<HiddenSpans>,
    pub page_id: u64,
    /// `None` if the program ended before its hello was read.
    pub page: Option<HeldPage>,
    /// What came with its hello, once it has connected.
    pub connection: Option<Connection>,
    pub filters: NewFilters,
    pub next_inspection: Instant,
    /// How many chunks it had opened at the last look for unused memory, and when that was.
    pub idle_check: (u64, Instant),
    /// Until when its call sites stay alert although nothing records it.
    shrinks_until: Option<Instant>,
    /// Whether it is in the manager's pid namespace.
    has_our_ids: bool,
}

pub(crate) struct Connection {
    /// Its `/proc/self/maps`, which a profiler may not be allowed to open itself.
    pub maps: Option<PeerFd>,
    /// Keeps its place among the manager's connections.
    pub _open: tokio::sync::oneshot::Sender<()>,
}

impl Provider {
    /// `id` is the one that traces know it by.
    pub fn new(
        id: u32,
        peer: Peer,
        process: Process,
        hello: &Hello,
        page: Option<HeldPage>,
        now_ns: u64,
    ) -> io::Result<Self> {
        // A process outside our pid namespace gets a made-up pid, above the real ones.
        let pid = if peer.pid == 0 { MAX_TASK_ID + 1 + id % (MAX_TASK_ID - 1) } else { peer.pid };
        let given = Some(hello.name.to_owned()).filter(|name| !name.is_empty());
        let mut name = given.or_else(|| procfs::name(peer.pid)).unwrap_or_default();
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));

        let (buffer, names) =
            (MappedBuffer::empty()?, page.as_ref().and_then(|it| it.file.names().ok()));
        let names = names.unwrap_or_default();
        buffer.publish_names(
            &names.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect::<Vec<_>>(),
        );
        let identity = TraceProvider::new(id, name, pid.into());
        let mut drain =
            Drain::new(buffer, identity, hello.clock, tid_resolver(peer.pid, hello.pid));
        drain.set_clock_offset(hello.clock_offset_ns);
        let now = Instant::now();
        Ok(Self {
            peer,
            process,
            tokens: hello.tokens.to_owned(),
            preferred_buffer_bytes: Some(hello.buffer_bytes).filter(|bytes| *bytes != 0),
            is_fork: hello.is_fork,
            drain,
            presence: Presence::Running,
            last_seen_ns: now_ns,
            found_at: now,
            waits: false,
            sources: vec![process_source::NAME.to_owned()],
            counters: Vec::new(),
            hidden_spans: None,
            next_hidden_spans: BTreeSet::new(),
            page_id: hello.page_id,
            page,
            connection: None,
            filters: NewFilters::default(),
            next_inspection: now,
            idle_check: (0, now),
            shrinks_until: None,
            has_our_ids: peer.pid == hello.pid,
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

    /// A descriptor of its `/proc/self/maps`, if it has sent one.
    pub fn maps(&self) -> Option<OwnedFd> {
        let maps =
            self.connection.as_ref()?.maps.as_ref().filter(|it| it.is_in_proc(self.peer.pid))?;
        maps.as_fd().try_clone_to_owned().ok()
    }

    /// Whether its program has exited or called `exec`, even if the engine has yet to note that.
    pub fn has_ended(&self) -> bool {
        self.presence != Presence::Running
            || self.page.as_ref().is_none_or(|page| !page.has_program(&self.process))
    }

    /// Whether a thread of the SDK reads its mailbox.
    pub fn has_thread(&self) -> bool {
        self.presence == Presence::Running && self.drain.header().has_thread.load(Relaxed) != 0
    }

    /// Whether nothing is lost if it is read late. A sandboxed program cannot wake the manager, and a
    /// thread's id in another pid namespace can be translated only while the thread lives.
    pub fn can_wait(&self, now: Instant) -> bool {
        self.presence == Presence::Running
            && self.has_our_ids
            && !self.filters.on_program
            && !self.drain.is_falling_behind()
            && now - self.found_at >= SETTLED_AGE
    }

    /// Whether connecting might kill the program, which is why it is not asked to.
    pub fn is_left_alone(&self) -> bool {
        self.connection.is_none() && self.filters.on_program
    }

    /// Looks for seccomp filters on at most this many threads. Says whether there is news.
    pub fn look_for_filters(&mut self, most_threads: usize) -> bool {
        let Some(page) = &self.page else { return false };
        let (known, found) = (
            self.filters,
            self.process.new_filters(page.file.head().seccomp_filters, most_threads),
        );
        self.filters.on_program |= found.on_program;
        self.filters.on_sdk_thread |= found.on_sdk_thread;
        self.filters != known
    }

    /// Tells the provider which recordings want it. `terms` has the manager's key and address.
    pub fn instruct(&mut self, terms: Terms, recordings: &[Wanted]) -> io::Result<()> {
        let recordings = if self.is_left_alone() { &[] } else { recordings };
        let wants_buffer = self.connection.is_none() && !self.filters.on_sdk_thread;
        let terms = Terms { wants_buffer, is_sandboxed: self.filters.on_program, ..terms };
        let Some(page) = &mut self.page else { return Ok(()) };
        let may_shrink = recordings.is_empty()
            && page.file.head().switch != 0
            && !terms.is_sandboxed
            && self.drain.buffer().slots().high_water() > ALWAYS_MAPPED_CHUNKS;
        self.shrinks_until = may_shrink.then(|| Instant::now() + SHRINK_PATIENCE);
        page.file.instruct(
            &Instructions::encode(terms, recordings),
            may_shrink || !recordings.is_empty(),
        )?;
        page.wake()
    }

    /// Lets its call sites rest, once it has shrunk its buffer or has had the time to.
    pub fn finish_shrinking(&mut self, now: Instant) {
        let Some(page) = &mut self.page else { return };
        let has_shrunk =
            self.drain.header().trimmed_at_switch.load(Relaxed) == page.file.head().switch;
        if self.shrinks_until.take_if(|until| has_shrunk || now >= *until).is_some() {
            let _ = page.file.set_switch(0);
        }
    }

    /// A provider whose mailbox is full misses the message, and is named as late.
    pub fn send(&mut self, message: &ToProvider) {
        if self.has_thread()
            && let Some(page) = &mut self.page
        {
            self.drain.buffer().to_provider.send(&message.encode());
            let _ = page.wake();
        }
    }

    /// Tells a provider that this manager no longer instructs it.
    pub fn release(&mut self) {
        if let Some(page) = &mut self.page {
            let terms = Terms { is_sandboxed: self.filters.on_program, ..Terms::default() };
            if page.file.head().switch != 0 || page.has_sleeper() {
                let _ = page
                    .file
                    .instruct(&Instructions::encode(terms, &[]), false)
                    .and_then(|()| page.wake());
            }
            let may_call = |page: &HeldPage| {
                !self.process.new_filters(page.file.head().seccomp_filters, usize::MAX).on_program
            };
            if self.page_id != 0 && page.is_deleted() && may_call(page) {
                // The next manager could not find it.
                let _ = page.file.set_switch(REGISTER_AGAIN).and_then(|()| page.wake());
            }
        }
    }

    /// What its recordings lack because it, or a child, could not connect to the socket at `path`.
    pub fn take_loss(&self, path: Option<&Path>) -> Option<Missing> {
        let (label, children) = (self.label(), self.drain.header().lost_children.swap(0, Relaxed));
        let is_cut_off = || path.is_some_and(|path| self.process.is_cut_off_from(path));
        let (what, cause) = if self.is_left_alone() {
            (
                label,
                "it added a seccomp filter after fxtrace::init(), which might kill it if it connected; launch it with trace record, or start it while a manager runs",
            )
        } else if self.connection.is_none() && is_cut_off() {
            (
                label,
                "it has left the manager's network namespace, and cannot reach the runtime folder either; start it while a manager runs",
            )
        } else if children > 0 {
            (
                format!("{children} of the children that {label} forked"),
                "they could not connect, because of a seccomp filter, their namespaces or a limit on descriptors",
            )
        } else {
            return None;
        };
        Some(Missing::new(format!("the events of {what}"), cause))
    }

    /// How it left, once its program has let go of its page or its process has ended.
    pub fn departure(&self) -> Departure {
        if self.process.pidfd.is_none() {
            return Departure::Exit;
        } else if !self.process.has_exited() {
            return Departure::Exec;
        }
        let missed_exit =
            || self.drain.header().exit_ticks.load(Relaxed) == 0 && !self.is_left_alone();
        if self.process.has_crashed().unwrap_or_else(missed_exit) {
            Departure::Crash
        } else {
            Departure::Exit
        }
    }
}
