//! The one place that decides what the user's signals do to the command and to the recording.

use crate::command::Launched;
use crate::observer::{Notice, Observer};
use crate::signals::{StopSignals, until};
use rustix::process::Signal;
use std::process::ExitStatus;
use std::time::Duration;
use tokio::time::{Instant, timeout};

/// How long an interrupted command may take before the user is told that we are waiting.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A shell dies at Ctrl-C before its children have shut down. They get this long.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(2);
/// How long a command gets after our SIGTERM before it is named as still running.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

pub struct Supervisor {
    signals: StopSignals,
    command: Option<Launched>,
    is_interrupted: bool,
    /// Whether a second interrupt has said not to wait for the command.
    is_forced: bool,
    hint_at: Option<Instant>,
}

impl Supervisor {
    pub fn new(signals: StopSignals, command: Option<Launched>) -> Self {
        Self { signals, command, is_interrupted: false, is_forced: false, hint_at: None }
    }

    /// Waits until the recording should end: the command has exited, or the user has had enough.
    pub async fn done(&mut self, observer: &mut dyn Observer) {
        while !self.is_forced && (self.command.is_some() || !self.is_interrupted) {
            tokio::select! {
                signal = self.signals.next() => self.handle(signal),
                () = exit_of(&mut self.command) => return self.await_descendants().await,
                () = until(self.hint_at) => {
                    self.hint_at = None;
                    observer.notice(Notice::AwaitingCommand);
                }
            }
        }
    }

    /// Waits until the user insists on stopping, even though a file is still being written.
    pub async fn insisted(&mut self) {
        loop {
            let (signal, was_interrupted) = (self.signals.next().await, self.is_interrupted);
            self.handle(signal);
            if was_interrupted {
                return;
            }
        }
    }

    fn handle(&mut self, signal: Signal) {
        self.is_forced = std::mem::replace(&mut self.is_interrupted, true);
        if let (Some(command), false) = (&self.command, self.is_forced) {
            command.forward(signal);
            self.hint_at = Some(Instant::now() + QUIET_WAIT);
        }
    }

    async fn await_descendants(&mut self) {
        // The command may be quicker to die of a terminal's signal than we are to notice that signal.
        if self.signals.has_arrived() {
            self.signals.next().await;
            self.is_interrupted = true;
        }
        if let (Some(command), true) = (&mut self.command, self.is_interrupted) {
            tokio::select! {
                _ = timeout(DESCENDANTS_GRACE, command.all_exits()) => {}
                _ = self.signals.next() => {}
            }
        }
    }

    pub fn is_command_running(&mut self) -> bool {
        self.command.as_mut().is_some_and(|command| command.status().is_none())
    }

    /// Waits for the command, and kills it if the user insists.
    pub async fn exit_status(&mut self) -> Option<ExitStatus> {
        loop {
            let command = self.command.as_mut()?;
            if self.is_forced {
                command.signal(Signal::KILL);
            }
            tokio::select! {
                status = command.exit() => return Some(status),
                signal = self.signals.next() => self.handle(signal),
            }
        }
    }

    /// Sends the command SIGTERM and, if `waits`, gives it a moment to exit.
    pub async fn terminate_command(&mut self, waits: bool) {
        self.command.iter().for_each(|command| command.signal(Signal::TERM));
        self.is_interrupted = true;
        if waits {
            let _ = timeout(TERMINATION_GRACE, self.exit_status()).await;
        }
    }

    /// The pids and names of the launched processes that are running.
    pub fn survivors(&self) -> Vec<(u32, String)> {
        self.command.as_ref().map(Launched::survivors).unwrap_or_default()
    }
}

async fn exit_of(command: &mut Option<Launched>) {
    match command {
        Some(command) => _ = command.exit().await,
        None => std::future::pending().await,
    }
}
