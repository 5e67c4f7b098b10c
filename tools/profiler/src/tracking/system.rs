//! What the tracker asks of the clock and of `/proc`.

use super::maps::{Answer, MapsReader, Request};
use crate::error::Error;
use crate::options::OpenMaps;
use fxtrace_ipc::{clock, procfs};

pub trait System: Send {
    fn now_ns(&self) -> u64;
    /// `None` if the thread is gone.
    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>>;
    /// When the process started, rounded down. `None` if it is gone.
    fn start_time_ns(&self, pid: u32) -> Option<u64>;
    /// Starts to read a process's maps. Every request gets an answer, sooner or later.
    fn request_maps(&mut self, request: Request);
    fn next_answer(&mut self) -> Option<Answer>;
}

pub struct LiveSystem(MapsReader);

impl LiveSystem {
    pub fn new(open_maps: Option<OpenMaps>) -> Result<Self, Error> {
        MapsReader::start(open_maps).map(Self)
    }
}

impl System for LiveSystem {
    fn now_ns(&self) -> u64 {
        clock::trace_time_ns()
    }

    fn thread_name(&self, pid: u32, tid: u32) -> Option<Vec<u8>> {
        procfs::thread_name(pid, tid)
    }

    fn start_time_ns(&self, pid: u32) -> Option<u64> {
        procfs::start_time_ns(pid)
    }

    fn request_maps(&mut self, request: Request) {
        self.0.request(request);
    }

    fn next_answer(&mut self) -> Option<Answer> {
        self.0.answers.try_recv().ok()
    }
}
