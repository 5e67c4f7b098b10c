//! The launched command and its descendants.

use crate::destination::Destination;
use crate::error::Error;
use crate::group_signals::GroupSignals;
use crate::heap;
use crate::inherited;
use crate::plan::Plan;
use fxtrace_ipc::hello::TOKEN_VARIABLE;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::protocol::Trigger;
use rustix::process::{self, Pid, Signal, WaitOptions};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use tokio::signal::unix::{self, SignalKind};

/// What the command is doing, as `wait` last said.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// By the signal with this number.
    Stopped(i32),
    Exited(ExitStatus),
}

/// What comes before the launch, and before any profiler starts to follow this thread's children.
pub struct Launcher {
    child_signals: unix::Signal,
    group_signals: GroupSignals,
}

pub struct Launched {
    pid: Pid,
    state: State,
    /// The command's pid, if it is to be reaped only in the end. Before Linux 6.15, the manager can tell
    /// a crash from a stop only while the process is unreaped.
    kept: Option<u32>,
    child_signals: unix::Signal,
    group_signals: GroupSignals,
    /// A manager that we start is among our descendants, but no part of the command.
    pub manager_pid: u32,
}

impl Launcher {
    pub fn new() -> io::Result<Self> {
        // Orphans then stay our descendants, to be recorded and, in the end, named.
        process::set_child_subreaper(Some(process::getpid()))?;
        let child_signals = unix::signal(SignalKind::child())?;
        Ok(Self { child_signals, group_signals: GroupSignals::new()? })
    }

    pub fn launch(self, plan: &Plan, manager_pid: u32) -> Result<Launched, Error> {
        let Self { child_signals, mut group_signals } = self;
        let program = &plan.command[0];
        let mut command = Command::new(program);
        // A recording within a recording leaves the outer recording working.
        let tokens = std::env::var(TOKEN_VARIABLE).into_iter().chain(plan.config.token.clone());
        command.args(&plan.command[1..]).env(TOKEN_VARIABLE, tokens.collect::<Vec<_>>().join(","));
        command
            .envs(RuntimeDir::named_by_environment().map(|folder| (RuntimeDir::VARIABLE, folder)));
        command.envs(heap::environment(plan)?);
        let redirected: &[i32] = if plan.is_background {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            &[0, 1, 2]
        } else if plan.destination == Destination::Stdout {
            command.stdout(io::stderr());
            &[1]
        } else {
            &[]
        };
        inherited::restore_in(&mut command, redirected);
        // Until the child has its own handlers back, ours would swallow a signal that is meant for it.
        let _blocked = BlockedSignals::all();
        group_signals.clear();
        let child =
            command.spawn().map_err(|cause| Error::Command { program: program.clone(), cause })?;
        let (pid, state) = (Pid::from_child(&child), State::Running);
        let kept = plan.config.triggers.contains(&Trigger::Crash).then_some(child.id());
        Ok(Launched { pid, state, kept, child_signals, group_signals, manager_pid })
    }
}

impl Launched {
    pub fn state(&self) -> State {
        self.state
    }

    /// Waits until any child has changed its state, and reaps those that have exited. Returns the
    /// command's new state if the command is among them.
    pub async fn next_change(&mut self) -> Option<State> {
        self.child_signals.recv().await;
        let mut change = None;
        while let Some((pid, status)) = fxtrace_profiler::next_child_change_keeping(self.kept) {
            // Once the command has been reaped, an orphan may have its pid.
            if pid.cast_signed() == self.pid.as_raw_pid() && !matches!(self.state, State::Exited(_))
            {
                self.state = match status.stopped_signal() {
                    Some(signal) => State::Stopped(signal),
                    None if status.continued() => State::Running,
                    None => State::Exited(status),
                };
                change = Some(self.state);
            }
            if self.kept == Some(pid) && matches!(self.state, State::Exited(_)) {
                break;
            }
        }
        change
    }

    pub fn signal(&self, signal: Signal) {
        // Until the command is reaped, no other process can have its pid.
        if !matches!(self.state, State::Exited(_)) {
            let _ = process::kill_process(self.pid, signal);
        }
    }

    /// [`Self::state`] lags after a SIGCONT, until the command has been given a CPU.
    pub fn is_stopped_now(&self) -> bool {
        let state = procfs::status(self.pid.as_raw_pid().cast_unsigned(), "State");
        state.is_some_and(|state| state.starts_with('T'))
    }

    /// Passes on a signal that we got, unless the command got it too.
    pub fn forward(&mut self, signal: Signal) {
        let went_to_group = self.group_signals.take(signal);
        if !went_to_group || process::getpgid(Some(self.pid)) != Ok(process::getpgrp()) {
            self.signal(signal);
        }
    }

    /// The pids and names of the launched processes that are running.
    pub fn survivors(&self) -> Vec<(u32, String)> {
        let ours = [self.group_signals.helper.as_raw_pid().cast_unsigned(), self.manager_pid];
        let is_launched = |pid: &u32| !ours.contains(pid) && procfs::has_program(*pid);
        let descendants = procfs::descendants(std::process::id()).into_iter().filter(is_launched);
        descendants.filter_map(|pid| Some((pid, procfs::name(pid)?))).collect()
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.kept.is_some() && matches!(self.state, State::Exited(_)) {
            let _ = process::waitpid(Some(self.pid), WaitOptions::NOHANG);
        }
    }
}
