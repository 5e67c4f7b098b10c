//! The launched command and its descendants.

use crate::destination::Destination;
use crate::error::Error;
use crate::os;
use crate::plan::Plan;
use fxtrace_ipc::control::TOKEN_VARIABLE;
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use tokio::signal::unix::{self, SignalKind};

pub struct Launched {
    pid: Pid,
    status: Option<ExitStatus>,
    child_exits: unix::Signal,
    /// A process in our group that never handles a signal. One that is pending there went to the whole
    /// group, as a terminal's do, and so has reached the command already.
    witness: Pid,
    manager_pid: u32,
}

/// What comes before the launch, and before any profiler starts to follow this thread's children.
pub struct Launcher {
    child_exits: unix::Signal,
    witness: Pid,
}

impl Launcher {
    pub fn new() -> io::Result<Self> {
        // Orphans then stay our descendants, to be recorded and, in the end, named.
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self {
            child_exits: unix::signal(SignalKind::child())?,
            witness: os::fork_sleeper(c"fxt-witness")?,
        })
    }

    pub fn launch(self, plan: &Plan, manager_pid: u32) -> Result<Launched, Error> {
        let program = &plan.command[0];
        let mut command = Command::new(program);
        // A recording within a recording leaves the outer one working.
        let tokens = std::env::var(TOKEN_VARIABLE).into_iter().chain(plan.config.token.clone());
        command.args(&plan.command[1..]).env(TOKEN_VARIABLE, tokens.collect::<Vec<_>>().join(","));
        command
            .envs(RuntimeDir::named_by_environment().map(|folder| (RuntimeDir::VARIABLE, folder)));
        if plan.is_background {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        } else if plan.destination == Destination::Stdout {
            command.stdout(io::stderr());
        }
        let child =
            command.spawn().map_err(|cause| Error::Command { program: program.clone(), cause })?;
        let Self { child_exits, witness } = self;
        Ok(Launched {
            pid: Pid::from_child(&child),
            status: None,
            child_exits,
            witness,
            manager_pid,
        })
    }
}

impl Launched {
    /// Waits for the command itself, and reaps any orphans meanwhile.
    pub async fn exit(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.status() {
                return status;
            }
            self.child_exits.recv().await;
        }
    }

    /// Waits until no descendant is left.
    pub async fn all_exits(&mut self) {
        while self.status().is_none() || !self.survivors().is_empty() {
            self.child_exits.recv().await;
        }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == self.pid {
                self.status = Some(ExitStatus::from_raw(status.as_raw()));
            }
        }
        self.status
    }

    pub fn signal(&self, signal: Signal) {
        // Until it is reaped its pid cannot be another's.
        if self.status.is_none() {
            let _ = process::kill_process(self.pid, signal);
        }
    }

    /// Passes on a signal that we got, unless the command got it too.
    pub fn forward(&self, signal: Signal) {
        let pending = procfs::status(number(self.witness), "ShdPnd")
            .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
        let went_to_group = pending.is_some_and(|mask| mask & 1 << (signal.as_raw() - 1) != 0);
        if !went_to_group || process::getpgid(Some(self.pid)) != Ok(process::getpgrp()) {
            self.signal(signal);
        }
    }

    /// The pids and names of the launched processes that are running.
    pub fn survivors(&self) -> Vec<(u32, String)> {
        let is_launched = |pid: &u32| {
            ![number(self.witness), self.manager_pid].contains(pid) && procfs::has_program(*pid)
        };
        let descendants = procfs::descendants(std::process::id()).into_iter().filter(is_launched);
        descendants.filter_map(|pid| Some((pid, procfs::name(pid)?))).collect()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        // It would die with us, but in a container nobody might reap it.
        if process::waitpid(Some(self.witness), WaitOptions::NOHANG)
            .is_ok_and(|ended| ended.is_none())
        {
            let _ = process::kill_process(self.witness, Signal::KILL);
            let _ = process::waitpid(Some(self.witness), WaitOptions::empty());
        }
    }
}

fn number(pid: Pid) -> u32 {
    pid.as_raw_pid().cast_unsigned()
}
