//! The session's side: which files the command has yet to succeed on.

use super::command::FileCommand;
use super::messages::{Job, SUCCEEDED};
use super::runner;
use crate::error::Error;
use crate::observer::Observer;
use fxtrace_ipc::process::BlockedSignals;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeSet, VecDeque};
use std::io::{BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::watch;

/// The files that the `--on-file` command has not succeeded on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unhandled {
    /// It has yet to finish these, in this order.
    pub waiting: VecDeque<PathBuf>,
    /// It failed on these.
    pub failed: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct State {
    files: Unhandled,
    has_runner_ended: bool,
}

/// Clones share the queue.
#[derive(Clone)]
pub struct FileQueue {
    socket: Arc<UnixStream>,
    state: watch::Sender<State>,
}

impl FileQueue {
    /// The calling process must have one thread, and no file of the recording open.
    pub fn start(command: &FileCommand, observer: &mut dyn Observer) -> Result<Self, Error> {
        command.check()?;
        let socket = Arc::new(runner::start(command, observer)?);
        let queue = Self { socket, state: watch::Sender::default() };
        let (reader, _blocked) = (queue.clone(), BlockedSignals::all());
        std::thread::Builder::new()
            .name("fxtrace-files".into())
            .spawn(move || reader.take_answers())?;
        Ok(queue)
    }

    /// Adds a file. One that `is_growing` is taken to be finished when the next is added, or at the end.
    pub fn add(&self, path: &Path, is_growing: bool) {
        let job = Job { path: absolute(path), is_growing };
        self.state.send_modify(|State { files, has_runner_ended }| {
            match !*has_runner_ended && job.write(&mut &*self.socket).is_ok() {
                true => files.waiting.push_back(job.path),
                false => _ = files.failed.insert(job.path),
            }
        });
    }

    /// Whether the command has yet to succeed on the file, which must therefore not be deleted.
    pub fn needs(&self, path: &Path) -> bool {
        let (path, State { files, .. }) = (absolute(path), &*self.state.borrow());
        files.failed.contains(&path) || files.waiting.contains(&path)
    }

    /// Says that no more files will come.
    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }

    /// Waits until the command has run on every file.
    pub async fn emptied(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.files.waiting.is_empty()).await;
    }

    pub fn unhandled(&self) -> Unhandled {
        self.state.borrow().files.clone()
    }

    fn take_answers(&self) {
        for answer in BufReader::new(&*self.socket).bytes().map_while(Result::ok) {
            self.state.send_modify(|State { files, .. }| {
                files.failed.extend(files.waiting.pop_front().filter(|_| answer != SUCCEEDED));
            });
        }
        self.state.send_modify(|State { files, has_runner_ended }| {
            files.failed.extend(files.waiting.drain(..));
            *has_runner_ended = true;
        });
    }
}

/// A command cannot mistake such a path for an option.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| Path::new(".").join(path))
}
