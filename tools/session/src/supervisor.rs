//! The one place that decides what a signal does to the command and to the recording.
//!
//! While a command runs, signals are the command's business, and the recording ends when the command
//! does: a REPL takes any number of Ctrl-Cs. Only a second SIGTERM overrules the command. With no
//! command, a first interrupt ends the recording, and a second gives up on a file that is not finished.

use crate::command::{Launched, State};
use crate::inherited;
use crate::observer::{Notice, Observer};
use crate::signals::{Signals, until};
use rustix::process::{self, Signal};
use std::process::ExitStatus;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long an interrupted command may take before the user is told that we are waiting.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A shell dies at Ctrl-C before its children have shut down. They get this long.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(2);
/// How long a command gets after our SIGTERM before it is named as still running.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

/// Signals are handled only while one of the async methods runs. All of those can be cancelled.
pub struct Supervisor {
    signals: Signals,
    command: Option<Launched>,
    /// Whether a signal has asked the command, or the recording, to end.
    is_interrupted: bool,
    has_sent_terminate: bool,
    /// How often the user has refused to wait. The first time dooms the command.
    refusals: u32,
    /// Whether we have had a SIGTSTP that has not stopped the command yet.
    is_suspend_pending: bool,
    /// When to give [`Notice::AwaitingCommand`].
    hint_at: Option<Instant>,
    /// Until when the descendants of a command that has exited are waited for.
    grace_until: Option<Instant>,
}

impl Supervisor {
    pub fn new(signals: Signals, command: Option<Launched>) -> Self {
        Self {
            signals,
            command,
            is_interrupted: false,
            has_sent_terminate: false,
            refusals: 0,
            is_suspend_pending: false,
            hint_at: None,
            grace_until: None,
        }
    }

    /// Waits until the recording should end: the command has exited, or the user has had enough.
    pub async fn done(&mut self, observer: &mut dyn Observer) {
        loop {
            let is_done = match self.command {
                Some(_) => !self.is_command_running() && self.grace_until.is_none(),
                None => self.is_interrupted,
            };
            if is_done || self.refusals > 0 {
                return;
            }
            self.step(observer).await;
        }
    }

    /// Waits until the user insists on stopping, even though a file is still being written.
    pub async fn insisted(&mut self, observer: &mut dyn Observer) {
        let earlier = self.refusals;
        while self.refusals == earlier {
            self.step(observer).await;
        }
    }

    /// Waits for one more interrupt, once the recording is over.
    pub async fn interrupted_again(&mut self, observer: &mut dyn Observer) {
        (self.is_interrupted, self.has_sent_terminate) = (true, true);
        self.insisted(observer).await;
    }

    /// Waits for the command, and kills it if the user refuses to wait.
    pub async fn exit_status(&mut self, observer: &mut dyn Observer) -> Option<ExitStatus> {
        loop {
            let command = self.command.as_ref()?;
            match command.state() {
                State::Exited(status) => return Some(status),
                _ if self.refusals > 0 => command.signal(Signal::KILL),
                _ => {}
            }
            self.step(observer).await;
        }
    }

    /// Sends the command SIGTERM and, if `waits`, gives it a moment to exit.
    pub async fn terminate_command(&mut self, waits: bool, observer: &mut dyn Observer) {
        self.command.iter().for_each(|command| command.signal(Signal::TERM));
        self.has_sent_terminate = true;
        if waits {
            let _ = timeout(TERMINATION_GRACE, self.exit_status(observer)).await;
        }
    }

    pub fn is_command_running(&self) -> bool {
        self.command.as_ref().is_some_and(|command| !matches!(command.state(), State::Exited(_)))
    }

    /// The pids and names of the launched processes that are running.
    pub fn survivors(&self) -> Vec<(u32, String)> {
        self.command.as_ref().map(Launched::survivors).unwrap_or_default()
    }

    /// Says which process is the manager now.
    pub fn set_manager(&mut self, pid: u32) {
        self.command.iter_mut().for_each(|command| command.manager_pid = pid);
    }

    async fn step(&mut self, observer: &mut dyn Observer) {
        let command_change = async {
            match &mut self.command {
                Some(command) => command.next_change().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            change = command_change => self.handle_change(change),
            signal = self.signals.next() => match signal {
                Signal::STOP => self.follow_command_stop(observer),
                _ if self.is_command_running() => self.pass_to_command(signal),
                _ => self.handle_own(signal, observer),
            },
            () = until(self.hint_at) => {
                self.hint_at = None;
                observer.notice(Notice::AwaitingCommand);
            }
            () = until(self.grace_until) => self.grace_until = None,
        }
    }

    fn handle_change(&mut self, change: Option<State>) {
        match change {
            Some(State::Exited(_)) => {
                // The command may die of a terminal's signal before that signal has left our queue.
                self.is_interrupted |= self.signals.remove(is_interrupt);
                self.hint_at = None;
                self.grace_until = self.is_interrupted.then(|| Instant::now() + DESCENDANTS_GRACE);
            }
            Some(State::Stopped(_)) => self.signals.push_command_stop(),
            Some(State::Running) | None => {}
        }
        if self.grace_until.is_some() && self.survivors().is_empty() {
            self.grace_until = None;
        }
    }

    fn pass_to_command(&mut self, signal: Signal) {
        let is_second_terminate = signal == Signal::TERM && self.has_sent_terminate;
        if is_second_terminate || (self.refusals > 0 && is_interrupt(signal)) {
            self.refusals += 1;
            return;
        }
        self.command.iter_mut().for_each(|command| command.forward(signal));
        self.has_sent_terminate |= signal == Signal::TERM;
        self.is_suspend_pending |= signal == Signal::TSTP;
        // A server takes SIGHUP as "reload", and a JVM takes SIGQUIT as "dump the threads".
        if matches!(signal, Signal::INT | Signal::TERM) && !self.is_interrupted {
            self.is_interrupted = true;
            self.hint_at = Some(Instant::now() + QUIET_WAIT);
        }
    }

    /// For when there is no command, or no longer one.
    fn handle_own(&mut self, signal: Signal, observer: &mut dyn Observer) {
        match signal {
            // A script's background job starts with SIGINT ignored, and is still ended with `kill -INT`.
            _ if signal != Signal::INT
                && signal != Signal::TERM
                && inherited::is_ignored(signal) => {}
            Signal::TSTP => suspend(observer),
            _ if !is_interrupt(signal) => {}
            _ if self.grace_until.is_some() => self.grace_until = None,
            // A closing terminal sends SIGHUP twice, and must not cost the file.
            _ if self.is_interrupted && signal != Signal::HUP => self.refusals += 1,
            _ => self.is_interrupted = true,
        }
    }

    /// A shell waits for us, not for the command, so we stop when job control has stopped the command.
    fn follow_command_stop(&mut self, observer: &mut dyn Observer) {
        let Some(command) = self.command.as_ref().filter(|it| it.is_stopped_now()) else { return };
        let State::Stopped(cause) = command.state() else { return };
        // A debugger or script that stops the command alone will also continue it alone, without us.
        let is_shell_job = cause != libc::SIGSTOP && process::getpgrp() == process::getpid();
        if std::mem::take(&mut self.is_suspend_pending) || is_shell_job {
            suspend(observer);
            // `fg` continues the whole group, but `kill -CONT` only us.
            if command.is_stopped_now() {
                command.signal(Signal::CONT);
            }
        }
    }
}

/// Whether `signal` ends a program that does not handle it, and is sent for that purpose.
fn is_interrupt(signal: Signal) -> bool {
    matches!(signal, Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT)
}

fn suspend(observer: &mut dyn Observer) {
    observer.notice(Notice::Suspending);
    inherited::suspend();
}
