//! Starts fxtrace's workers under real recordings, and checks what those received.

use crate::contender::Contender;
use crate::peers::folder;
use anyhow::{Result, ensure};
use fxtrace_bench::{Sandbox, build_binary};
use serde::Deserialize;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

/// The socket whose reader discards what it is sent.
pub const SOCKET_OUTPUT: &str = "unix:sink.sock";

/// The worker that records itself.
pub const IN_PROCESS_WORKER: &str = "in-process-worker";

/// How the workers are recorded.
#[derive(Clone, Copy)]
pub struct Setup {
    pub worker: &'static str,
    pub providers: usize,
    pub recordings: usize,
    pub output: &'static str,
    pub options: &'static [&'static str],
}

/// The part of `trace record --summary-json` that shows whether a run counts.
#[derive(Deserialize)]
struct Summary {
    providers: Vec<Counts>,
}

#[derive(Deserialize)]
struct Counts {
    events: u64,
    dropped: u64,
    waits: u64,
}

/// One of the binaries in `ours`.
pub fn worker(name: &str) -> Result<PathBuf> {
    build_binary(&folder("ours"), name)
}

impl Setup {
    pub const PLAIN: Self = Self {
        worker: "fxtrace-worker",
        providers: 1,
        recordings: 1,
        output: "/dev/null",
        options: &[],
    };

    pub fn start(self, trace: &Path) -> Result<Contender> {
        let (sandbox, worker) = (Sandbox::new()?, worker(self.worker)?);
        if self.recordings == 0 || self.worker == IN_PROCESS_WORKER {
            let mut program = sandbox.command(worker);
            return Contender::start(sandbox, None, program.arg(summary_name(0)), 1);
        }
        if let Some(name) = self.output.strip_prefix("unix:") {
            discard_one_stream(UnixListener::bind(sandbox.path(name))?);
        }
        // Each `trace record` launches the next, so all have started before the first event.
        let mut line: Vec<OsString> = Vec::new();
        for recording in 0..self.recordings {
            let summary = summary_name(recording);
            let fixed =
                ["record", "--categories", "on", "-o", self.output, "--summary-json", &summary];
            line.push(trace.into());
            line.extend(fixed.iter().chain(self.options).chain(&["--"]).map(Into::into));
        }
        let script = "\"$0\" & ".repeat(self.providers) + "wait";
        line.extend(["sh".into(), "-c".into(), script.into(), worker.into()]);
        let manager = sandbox.start_manager(trace)?;
        let mut program = sandbox.command(&line[0]);
        Contender::start(sandbox, Some(manager), program.args(&line[1..]), self.providers)
    }

    /// Ends the workers, checks that each recording got what they `emitted` in their iterations, and
    /// says how often a writer waited for room.
    pub fn finish(self, contender: Contender, emitted: impl Fn(u64) -> u64) -> Result<u64> {
        let (sandbox, iterations) = contender.finish()?;
        let mut waits = 0;
        for recording in 0..self.recordings {
            let json = std::fs::read(sandbox.path(summary_name(recording)))?;
            let Summary { providers } = serde_json::from_slice(&json)?;
            let sum = |field: fn(&Counts) -> u64| providers.iter().map(field).sum::<u64>();
            let (emitted, events, dropped) =
                (emitted(iterations), sum(|it| it.events), sum(|it| it.dropped));
            ensure!(
                events == emitted && dropped == 0,
                "of {emitted} events, {events} were delivered and {dropped} dropped"
            );
            waits = waits.max(sum(|it| it.waits));
        }
        Ok(waits)
    }
}

fn summary_name(recording: usize) -> String {
    format!("summary-{recording}.json")
}

fn discard_one_stream(listener: UnixListener) {
    std::thread::spawn(move || {
        let Ok((mut stream, _)) = listener.accept() else { return };
        let mut buffer = vec![0; 1 << 20];
        while stream.read(&mut buffer).is_ok_and(|bytes| bytes > 0) {}
    });
}
