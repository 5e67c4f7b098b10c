//! Reads processes' `maps` on other threads, since the read can wait on a lock or on a provider.

use crate::error::Error;
use crate::options::OpenMaps;
use crate::threads::spawn;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::sync::mpsc;

/// A descriptor from a provider could be any file.
const MAX_MAPS_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Request {
    pub pid: u32,
    /// Which of the programs that have had this pid is meant.
    pub image: u64,
}

pub struct Answer {
    pub request: Request,
    /// When the reading ended.
    pub time_ns: u64,
    pub text: Option<Vec<u8>>,
}

pub struct MapsReader {
    requests: mpsc::Sender<Request>,
    pub answers: mpsc::Receiver<Answer>,
}

impl MapsReader {
    pub fn start(open_maps: Option<OpenMaps>) -> Result<Self, Error> {
        let (requests, requested) = mpsc::channel::<Request>();
        let (answer, answers) = mpsc::channel();
        spawn("fxtrace-maps", move || {
            for request in requested {
                let answer = answer.clone();
                let reply = move |text: Option<Vec<u8>>| {
                    let text = text.filter(|text| !text.is_empty());
                    let _ = answer.send(Answer { request, time_ns: trace_time_ns(), text });
                };
                match (read_directly(request.pid), open_maps.clone()) {
                    (Err(error), Some(open_maps))
                        if error.kind() == io::ErrorKind::PermissionDenied =>
                    {
                        // One provider's delay must not hold up other processes.
                        let ask = move || reply(open_maps(request.pid).and_then(read_handed_over));
                        let _ = spawn("fxtrace-maps", ask);
                    }
                    (outcome, _) => reply(outcome.ok()),
                }
            }
        })?;
        Ok(Self { requests, answers })
    }

    pub fn request(&self, request: Request) {
        let _ = self.requests.send(request);
    }
}

fn read_directly(pid: u32) -> io::Result<Vec<u8>> {
    let text = fs::read(format!("/proc/{pid}/maps"))?;
    // The maps look empty once the first thread has exited, though others run on.
    match text.is_empty().then(|| procfs::threads(pid).pop()).flatten() {
        Some(tid) => fs::read(format!("/proc/{pid}/task/{tid}/maps")),
        None => Ok(text),
    }
}

fn read_handed_over(mut file: File) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    file.rewind().ok()?;
    file.take(MAX_MAPS_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}
