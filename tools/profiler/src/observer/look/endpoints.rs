//! Finds the process at the other end of a pipe or a socket.
//!
//! That takes a search of other processes' descriptors, so it has a thread and a budget of its own. A
//! wait holds on to the place where the answer will be, and is written with what is there by its end.

use super::sockets::SocketTables;
use crate::error::Error;
use crate::threads::spawn;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

/// The other end can pass to another process, so a new wait has an answer of this age checked.
const FRESH_FOR_NS: u64 = 1_000_000_000;
const MAX_KNOWN: usize = 4096;
/// In the long run, searches take one part in this many of a CPU.
const REST_FACTOR: u64 = 100;
/// Searches may run this far ahead of that pace, which allows 200 ms of them at once.
const HEAD_START_NS: u64 = 20_000_000_000;

/// What is known of the other end.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    pub is_listening: bool,
    /// In words. Empty for a pipe.
    pub address: String,
    pub peer_pid: Option<u32>,
}

pub type SharedEndpoint = Arc<Mutex<Endpoint>>;

struct Request {
    pid: u32,
    /// The text of the descriptor's link, such as `pipe:[123]`.
    target: String,
    is_writer: bool,
    answer: SharedEndpoint,
}

pub struct Endpoints {
    /// By process and link, each with the time of its last request.
    known: FxHashMap<(u32, String), (SharedEndpoint, u64)>,
    requests: mpsc::SyncSender<Request>,
}

impl Endpoints {
    pub fn start() -> Result<Self, Error> {
        let (requests, requested) = mpsc::sync_channel(MAX_KNOWN);
        spawn("fxtrace-peers", move || serve(&requested))?;
        Ok(Self { known: FxHashMap::default(), requests })
    }

    pub fn get(&mut self, pid: u32, descriptor: u32, target: String) -> SharedEndpoint {
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        let now_ns = trace_time_ns();
        let (answer, asked_ns) = self.known.entry((pid, target.clone())).or_default();
        if *asked_ns == 0 || now_ns >= *asked_ns + FRESH_FOR_NS {
            *asked_ns = now_ns;
            let is_writer = procfs::is_descriptor_writable(pid, descriptor);
            let _ =
                self.requests.try_send(Request { pid, target, is_writer, answer: answer.clone() });
        }
        answer.clone()
    }
}

fn serve(requested: &mpsc::Receiver<Request>) {
    let mut paid_until_ns = 0;
    while let Ok(first) = requested.recv() {
        let began_ns = thread_cpu_ns();
        search(std::iter::once(first).chain(requested.try_iter()).collect());
        let now_ns = trace_time_ns();
        paid_until_ns = now_ns.max(paid_until_ns) + (thread_cpu_ns() - began_ns) * REST_FACTOR;
        let rest_ns = paid_until_ns.saturating_sub(now_ns + HEAD_START_NS);
        std::thread::sleep(Duration::from_nanos(rest_ns));
    }
}

/// The CPU time of the calling thread.
pub fn thread_cpu_ns() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn search(requests: Vec<Request>) {
    let (mut tables, mut sought) = (SocketTables::default(), FxHashMap::<_, Vec<_>>::default());
    let near_pid = requests[0].pid;
    for request in requests {
        let inode = request.target.strip_prefix("socket:[").and_then(|it| it.strip_suffix(']'));
        let Some(inode) = inode.and_then(|inode| inode.parse().ok()) else {
            sought.entry(request.target.clone()).or_default().push(request);
            continue;
        };
        let Some(socket) = tables.find(request.pid, inode) else { continue };
        let mut answer = request.answer.lock().unwrap();
        (answer.is_listening, answer.address) = (socket.is_listening, socket.address);
        drop(answer);
        if let Some(peer) = socket.peer_inode {
            sought.entry(format!("socket:[{peer}]")).or_default().push(request);
        }
    }

    // The peer was most often started at about the same time. A shell that holds an end of a pipe
    // along with its child is older than that child, so younger processes come first.
    let mut processes = procfs::processes();
    processes.retain(|pid| *pid != std::process::id());
    processes.sort_by_key(|pid| (*pid < near_pid, pid.abs_diff(near_pid)));
    let mut processes = processes.into_iter();
    while !sought.is_empty()
        && let Some(pid) = processes.next()
    {
        for descriptor in procfs::descriptors(pid) {
            let Some(target) = procfs::descriptor_target(pid, descriptor) else { continue };
            let Some(waiting) = sought.get_mut(&target) else { continue };
            let is_writer = procfs::is_descriptor_writable(pid, descriptor);
            waiting.retain(|request| !request.is_settled_by(pid, is_writer));
            if waiting.is_empty() {
                sought.remove(&target);
            }
        }
    }
}

impl Request {
    /// Notes that the process `pid` holds the sought file. Returns whether the search can end there.
    fn is_settled_by(&self, pid: u32, is_writer: bool) -> bool {
        if self.target.starts_with("pipe") && is_writer == self.is_writer {
            return false;
        }
        self.answer.lock().unwrap().peer_pid = Some(pid);
        // A process often keeps the end that it has handed to another.
        pid != self.pid
    }
}
