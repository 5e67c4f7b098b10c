//! A well-behaved provider that numbers its events, and what a trace holds of them.

use crate::readback::Trace;
use fxtrace_tests::{Perfetto, Running, Sandbox, program, wait_for};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use tempfile::NamedTempFile;

pub const THREADS: u64 = 2;

pub struct Numbered {
    pub process: Running,
    counts: NamedTempFile,
    /// How many events it has been asked for, on all threads together.
    pub asked: u64,
}

impl Numbered {
    pub fn start(sandbox: &Sandbox) -> Self {
        let counts = NamedTempFile::new_in(sandbox.path("")).unwrap();
        let mut command = sandbox.command(program("faults-numbered"));
        let process = sandbox.spawn(command.arg(counts.path()).stdin(Stdio::piped()));
        Self { process, counts, asked: 0 }
    }

    pub fn pid(&self) -> u64 {
        self.process.child.id().into()
    }

    /// Has each thread emit `events` more, and does not wait for that.
    pub fn ask(&mut self, events: u64) {
        writeln!(self.process.child.stdin.as_ref().unwrap(), "{events}").unwrap();
        self.asked += events * THREADS;
    }

    /// Each thread may be in the middle of one more.
    pub fn emitted(&self) -> u64 {
        let bytes = std::fs::read(self.counts.path()).unwrap();
        bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).sum()
    }

    /// Waits until at most `left` of the events asked for are still to come.
    pub fn await_all_but(&self, left: u64) {
        wait_for("a provider's events", || (self.emitted() + left >= self.asked).then_some(()));
    }
}

/// One process's numbered events in a trace.
#[derive(Debug, Default)]
pub struct Found {
    pub events: u64,
    /// The numbers that a thread skips between its first and its last.
    pub skipped: u64,
    /// What the loss notes add up to.
    pub noted: u64,
}

impl Found {
    /// Asserts that no thread repeats or reorders its events.
    pub fn in_trace(trace: &Trace, pid: u64) -> Self {
        let mut found =
            Self { noted: trace.dropped.get(&pid).copied().unwrap_or(0), ..Self::default() };
        for (thread, events) in trace.threads.iter().filter(|(thread, _)| thread.pid == pid) {
            let numbers: Vec<_> = events.iter().filter_map(|event| event.number).collect();
            for &[earlier, later] in numbers.array_windows() {
                assert!(earlier < later, "{thread:?} has {later} after {earlier}");
                found.skipped += later - earlier - 1;
            }
            found.events += numbers.len() as u64;
        }
        found
    }
}

/// How many numbered events of these processes Perfetto shows.
pub fn count_in_perfetto(path: &Path, pids: &[u64]) -> u64 {
    let pids: Vec<_> = pids.iter().map(u64::to_string).collect();
    let query = format!(
        "select count(*) from slice join thread_track on track_id = thread_track.id join thread using (utid) \
         join process using (upid) where pid in ({}) and extract_arg(slice.arg_set_id, 'n') is not null",
        pids.join(",")
    );
    Perfetto::new(path).numbers([&query])[0].cast_unsigned()
}
