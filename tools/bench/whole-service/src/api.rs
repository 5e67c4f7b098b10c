//! One running copy of the example's API, with its tracer and its client.

use crate::client::Client;
use crate::free_port;
use anyhow::{Result, ensure};
use fxtrace_bench::{Running, Sandbox, is_root};
use std::path::PathBuf;
use std::time::Duration;

/// The options of the always-on command in docs/deployment.md.
const ALWAYS_ON: &str = "record --sample=99 --heap --trigger span:request:1s --trigger stall:100ms --trigger crash -o app.fxt.zst";
const PERF: &str =
    "record -e cpu-clock:u -F 99 --call-graph dwarf,32768 --switch-events -o /dev/null";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracer {
    None,
    /// It keeps any privilege, which its waiting stacks need.
    Dial9,
    Ours,
    /// This adds the kernel's frames, and every wake-up on the machine.
    OursAsRoot,
    /// Only the kernel's part of ours: perf takes the same samples and switches, and its own time is left out.
    PerfEvents,
}

/// What every copy of the API shares.
pub struct Services {
    pub server: PathBuf,
    pub trace: PathBuf,
    pub pricing: String,
    pub redis: String,
}

pub struct Api {
    pub client: Client,
    recorder: Option<Running>,
    others: Vec<Running>,
    perf: Option<Running>,
    _sandbox: Sandbox,
}

impl Api {
    pub fn start(services: &Services, tracer: Tracer) -> Result<Self> {
        let (sandbox, address) = (Sandbox::new()?, format!("127.0.0.1:{}", free_port()?));
        let name = match tracer {
            Tracer::None | Tracer::PerfEvents => "none",
            Tracer::Dial9 => "dial9",
            Tracer::Ours | Tracer::OursAsRoot => "fxtrace",
        };
        let command = |program| sandbox.command_for(program, tracer == Tracer::Ours && is_root());
        let arguments = [name, "api", &address, &services.pricing, &services.redis];
        let mut others = vec![Running::start(command(&services.server).args(arguments))?];
        let (client, mut recorder) = (Client::connect(&address)?, None);
        if name == "fxtrace" {
            others.push(sandbox.start_manager(&services.trace)?);
            let line = format!("{ALWAYS_ON} --pid {}", others[0].pid());
            recorder = Some(Running::start(command(&services.trace).args(line.split(' ')))?);
        }
        let line = format!("{PERF} --pid {}", others[0].pid());
        let start_perf = || Running::start(sandbox.command("perf").args(line.split(' ')));
        let perf = (tracer == Tracer::PerfEvents).then(start_perf).transpose()?;
        Ok(Self { client, recorder, others, perf, _sandbox: sandbox })
    }

    /// The CPU time so far of the service, the recorder and the manager.
    pub fn cpu(&self) -> Result<Duration> {
        self.recorder.iter().chain(&self.others).map(Running::cpu).sum()
    }

    /// Fails unless a recording of ours had everything on, and perf is still running.
    pub fn stop(mut self) -> Result<()> {
        // A process that has ended has no such field.
        self.perf.as_ref().map(|perf| perf.memory("RssAnon")).transpose()?;
        if let Some(recorder) = self.recorder.take() {
            let summary = recorder.stop()?.stderr;
            let is_whole = ["Samples of", "Waits:", "Heap"].iter().all(|it| summary.contains(it));
            ensure!(is_whole, "the recording lacks something: {summary}");
        }
        Ok(())
    }
}
