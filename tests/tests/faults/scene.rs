//! A manager to misbehave towards, and a bystander whose recording must come out whole.

use crate::numbered::{Found, Numbered, count_in_perfetto};
use crate::readback::Trace;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::protocol::{Ending, Listing, Summary};
use fxtrace_manager::{Client, Config, Pending, Recording};
use fxtrace_tests::{Running, Sandbox, wait_for};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Signal, kill_process};
use socket2::SockRef;
use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const BURST: u64 = 2000;
/// Only a stalled manager takes this long.
pub const PATIENCE: Duration = Duration::from_secs(100);

pub fn answer<T: Send + 'static>(pending: Pending<T>) -> T {
    pending.wait_for(PATIENCE).expect("the manager is stalled").unwrap()
}

pub struct Manager {
    pub process: Running,
    pub folder: RuntimeDir,
    pub client: Client,
}

impl Manager {
    pub fn start(sandbox: &Sandbox) -> Self {
        let process = sandbox.spawn(&mut sandbox.trace("manager"));
        process.wait_for_text("listening");
        let folder = RuntimeDir::candidates(Some(&sandbox.runtime_dir())).remove(0);
        let (client, _) =
            Client::over(UnixStream::connect(folder.consumer_socket()).unwrap()).unwrap();
        Self { process, folder, client }
    }

    /// Kills the manager that a resuming recording has started in this sandbox, if there is one.
    pub fn kill_successor(sandbox: &Sandbox) {
        let folder = RuntimeDir::candidates(Some(&sandbox.runtime_dir())).remove(0);
        if let Ok(socket) = UnixStream::connect(folder.consumer_socket()) {
            let _ = kill_process(socket_peercred(socket).unwrap().pid, Signal::KILL);
        }
        let lock = File::open(folder.path()).unwrap();
        wait_for("the folder to be free", || lock.try_lock().ok());
        // Another test's child may have a copy of the descriptor.
        lock.unlock().unwrap();
    }

    pub fn await_listing(&self, what: &str, holds: impl Fn(&Listing) -> bool) {
        wait_for(what, || holds(&answer(self.client.list())).then_some(()));
    }

    pub fn await_provider(&self, pid: u64) {
        self.await_listing("a provider", |listing| {
            listing.providers.iter().any(|it| it.pid == pid)
        });
    }

    /// It sees what `act` has done all at once.
    pub fn while_stopped<T>(&self, act: impl FnOnce() -> T) -> T {
        self.process.signal("STOP");
        wait_for("the manager to stop", || self.status("State").starts_with('T').then_some(()));
        let result = act();
        self.process.signal("CONT");
        result
    }

    /// Its own memory now, without the providers' buffers.
    pub fn private_mib(&self) -> u64 {
        self.status("RssAnon").trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
    }

    fn status(&self, key: &str) -> String {
        fxtrace_ipc::procfs::status(self.process.child.id(), key).unwrap()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.process.child.id())).unwrap().count()
    }
}

pub struct Scene {
    pub manager: Manager,
    pub bystander: Numbered,
    /// Streams to a file.
    pub recording: Recording,
    pub sandbox: Sandbox,
}

impl Scene {
    /// Records every category of every provider.
    pub fn new() -> Self {
        Self::recording("*")
    }

    pub fn recording(categories: &str) -> Self {
        let sandbox = Sandbox::default();
        let (manager, mut bystander) = (Manager::start(&sandbox), Numbered::start(&sandbox));
        manager.await_provider(bystander.pid());
        // A queue that no test fills, so that nothing may be dropped.
        let config = Config {
            categories: categories.to_owned(),
            buffer_bytes: 1 << 30,
            timeout_ms: 60_000,
            ..Config::default()
        };
        let recording = answer(manager.client.configure(config));
        answer(recording.write_to(File::create(sandbox.path("scene.fxt")).unwrap(), false));
        assert!(answer(recording.start(false)).late.is_empty());
        bystander.ask(BURST);
        Self { manager, bystander, recording, sandbox }
    }

    /// Returns once the manager has read what every provider has written, the bystander's latest too.
    pub fn flush(&mut self) {
        self.bystander.ask(BURST);
        self.bystander.await_all_but(0);
        answer(self.recording.flush());
    }

    /// Asserts that the manager still works, and that the file has all of the bystander's events.
    pub fn finish(&mut self) -> (Trace, Summary) {
        self.flush();
        let summary = answer(self.recording.terminate());
        assert_eq!(summary.ending, Some(Ending::Requested));
        let trace = Trace::read(File::open(self.sandbox.path("scene.fxt")).unwrap());
        let (pid, asked) = (self.bystander.pid(), self.bystander.asked);
        let found = Found::in_trace(&trace, pid);
        assert_eq!((found.events, found.skipped, found.noted), (asked, 0, 0));
        for event in
            trace.threads.iter().filter(|(thread, _)| thread.pid == pid).flat_map(|(_, it)| it)
        {
            let is_ended =
                event.kind != fxtrace_format::record::EventKind::Begin || event.end_ns.is_some();
            assert!(event.category == "numbered" && is_ended && !event.is_end_lost, "{event:?}");
        }
        let counts = summary.providers.iter().find(|row| row.pid == pid).unwrap().counts;
        assert_eq!((counts.events, counts.dropped, counts.malformed), (asked, 0, 0));
        assert!(!self.manager.process.stderr().contains("panicked"));
        (trace, summary)
    }

    /// After [`Self::finish`].
    pub fn confirm_in_perfetto(&self) {
        let shown = count_in_perfetto(&self.sandbox.path("scene.fxt"), &[self.bystander.pid()]);
        assert_eq!(shown, self.bystander.asked);
    }

    /// Has `send` pass on a socket whose last close takes an hour, and makes that close the manager's.
    /// Returns the listener that keeps it so.
    pub fn with_lingering_socket(&self, send: impl FnOnce(BorrowedFd)) -> TcpListener {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.write(&[0; 1 << 16]).is_ok() {}
        SockRef::from(&socket).set_linger(Some(Duration::from_secs(3600))).unwrap();
        self.manager.while_stopped(move || send(socket.as_fd()));
        listener
    }
}
