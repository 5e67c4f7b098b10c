//! A session's course: record until something ends it, finish the trace, see the command off.

use super::command::Launched;
use super::destination::NewOutput;
use super::signals::{StopSignals, until};
use super::support::Rotation;
use super::triggers::Triggers;
use super::{CommandEnd, Notice, Observer, Outcome, Plan, SessionError};
use crate::background::Watched;
use crate::protocol::{Cause, Ending, Event, Listing, Summary};
use crate::{Error, Events, Recording};
use rustix::process::Signal;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
/// How long an interrupted command may take before the user is told that we are waiting.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A shell dies at Ctrl-C before its children have shut down. They get this long.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(2);
/// How long a command gets after our SIGTERM before it is named as still running.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

/// Why the recording is to end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    /// The command, or the processes asked for, have exited; or the user is done with running ones.
    Done,
    /// The duration has passed, or a trigger says to stop.
    TimeIsUp,
    /// The user will not wait for the command.
    Impatience,
    /// The manager ended it, or has gone.
    Ended,
}

pub(super) struct Session<'a> {
    pub plan: Plan,
    pub recording: Arc<Recording>,
    pub events: Events,
    pub signals: StopSignals,
    pub command: Option<Launched>,
    pub is_interrupted: bool,
    pub targets: Vec<Watched>,
    pub triggers: Option<Triggers>,
    pub has_saved_last_snapshot: bool,
    pub ended: Option<Result<Summary, SessionError>>,
    pub observer: &'a mut dyn Observer,
}

/// What the trace is written to, which is looked at again only in the end.
pub(super) struct Outputs {
    /// The file that has no name until the buffer is in it.
    pub buffer_file: Option<NewOutput>,
    /// Those that have their names.
    pub files: Vec<PathBuf>,
    pub support: JoinHandle<Rotation>,
}

impl Session<'_> {
    pub async fn run(mut self, outputs: Outputs) -> Outcome {
        let Outputs { buffer_file, mut files, support } = outputs;
        let reason = self.record().await;
        let mut summary = self.finish().await;
        let rotation = summary.is_ok().then(|| support.join().ok()).flatten().unwrap_or_default();
        if let Some(error) = rotation.error {
            self.observer.notice(Notice::NotSaved(&error));
        }
        let buffer = self.keep_buffer(buffer_file, &summary);
        let numbered = rotation.files.or(self.triggers.take().map(|triggers| triggers.files));
        files.extend(numbered.into_iter().flat_map(|files| files.kept));
        match buffer {
            Ok(kept) => files.extend(kept),
            Err(error) => summary = Err(error),
        }
        let command = self.see_command_off(reason, summary.as_ref()).await;
        let survivors = self.command.as_ref().map(Launched::survivors).unwrap_or_default();
        Outcome { summary, command, survivors, files }
    }

    async fn record(&mut self) -> Reason {
        let time_is_up =
            self.plan.duration.and_then(|duration| Instant::now().checked_add(duration));
        let needs_checks = self.observer.wants_progress() || !self.targets.is_empty();
        let mut next_check = needs_checks.then(|| Instant::now() + PROGRESS_PERIOD);
        let mut complain_at = None;
        while self.ended.is_none() {
            let trigger_due = self.triggers.as_ref().and_then(|triggers| triggers.due);
            tokio::select! {
                event = self.events.receive() => self.hear(event),
                signal = self.signals.next() => match &self.command {
                    None => {
                        self.is_interrupted = true;
                        return Reason::Done;
                    }
                    Some(_) if self.is_interrupted => return Reason::Impatience,
                    Some(command) => {
                        command.forward(signal);
                        self.is_interrupted = true;
                        complain_at = Some(Instant::now() + QUIET_WAIT);
                    }
                },
                () = exit_of(&mut self.command) => return self.await_descendants().await,
                () = until(time_is_up) => return Reason::TimeIsUp,
                () = until(complain_at) => {
                    complain_at = None;
                    self.observer.notice(Notice::AwaitingCommand);
                }
                () = until(trigger_due) => {
                    let was_interrupted = self.is_interrupted;
                    if let Some(reason) = self.save_snapshot().await {
                        return reason;
                    }
                    if self.is_interrupted && !was_interrupted {
                        complain_at = Some(Instant::now() + QUIET_WAIT);
                    }
                }
                () = until(next_check) => {
                    if self.check().await {
                        return Reason::Done;
                    }
                    next_check = Some(Instant::now() + PROGRESS_PERIOD);
                }
            }
        }
        Reason::Ended
    }

    fn hear(&mut self, event: Option<Event>) {
        match event {
            None => _ = self.ended.get_or_insert(Err(Error::Disconnected.into())),
            Some(Event::Terminated { summary, .. }) => self.ended = Some(Ok(*summary)),
            Some(Event::Triggered { cause, .. }) => {
                self.triggers.iter_mut().for_each(|it| it.fire(cause.clone()))
            }
            Some(Event::LostWaiting { .. }) => self.observer.notice(Notice::LostWaiting),
            Some(_) => {}
        }
    }

    async fn await_descendants(&mut self) -> Reason {
        // The command may be quicker to die of a terminal's signal than we are to notice it.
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
        Reason::Done
    }

    /// Shows progress. Returns whether the processes asked for, and their traced descendants, are gone.
    async fn check(&mut self) -> bool {
        // A stopped manager must not make us deaf to signals.
        let Ok(Ok(summary)) = timeout(PROGRESS_PERIOD, self.recording.status()).await else {
            return false;
        };
        self.observer.notice(Notice::Progress(&summary));
        let are_gone = !self.targets.is_empty()
            && self.targets.iter().all(|target| target.ends_within(Duration::ZERO));
        let is_empty = |listing: Listing| {
            listing.providers.iter().all(|it| !it.recordings.contains(&summary.recording))
        };
        are_gone
            && self.command.is_none()
            && timeout(PROGRESS_PERIOD, self.recording.client().list())
                .await
                .is_ok_and(|listed| listed.is_ok_and(is_empty))
    }

    /// Returns why the recording is to end now, if it is.
    async fn save_snapshot(&mut self) -> Option<Reason> {
        let triggers = self.triggers.as_mut()?;
        let saved = tokio::select! {
            saved = triggers.save(&self.recording) => saved,
            interrupted = impatience(&mut self.signals, &mut self.is_interrupted, &self.command) => {
                self.announce(Err(interrupted));
                return Some(Reason::Impatience);
            }
        };
        self.announce(saved);
        if self.has_saved_last_snapshot {
            return Some(Reason::TimeIsUp);
        }
        (self.is_interrupted && self.command.is_none()).then_some(Reason::Done)
    }

    fn announce(&mut self, saved: Result<(PathBuf, Vec<Cause>), SessionError>) {
        match saved {
            Ok((path, causes)) => {
                self.has_saved_last_snapshot = self.plan.stops_on_trigger;
                self.observer.notice(Notice::Saved { path: &path, causes: &causes });
            }
            Err(error) => self.observer.notice(Notice::NotSaved(&error)),
        }
    }

    async fn finish(&mut self) -> Result<Summary, SessionError> {
        let terminated = match self.has_saved_last_snapshot {
            true => {
                self.recording.terminate_to(File::options().write(true).open("/dev/null")?, false)
            }
            false => self.recording.terminate(),
        };
        let result = tokio::select! {
            result = terminated => result.map_err(SessionError::from),
            interrupted = impatience(&mut self.signals, &mut self.is_interrupted, &self.command) => Err(interrupted),
        };
        // If it had ended already, the event has the summary.
        while let Some(event) = self.events.try_receive() {
            self.hear(Some(event));
        }
        self.ended.take().unwrap_or(result)
    }

    /// Names a buffer's file, if the manager has written it or is still doing so. It is marked with the
    /// triggers that fired too late for a snapshot, such as the command's own crash, and serves as theirs.
    fn keep_buffer(
        &mut self,
        output: Option<NewOutput>,
        summary: &Result<Summary, SessionError>,
    ) -> Result<Option<PathBuf>, SessionError> {
        let is_written = match summary {
            Ok(summary) => !summary.output_replaced && summary.written_bytes > 0,
            Err(error) => matches!(error, SessionError::Interrupted),
        };
        let Some(mut output) = output.filter(|_| is_written) else { return Ok(None) };
        if let Some(triggers) =
            self.triggers.as_mut().filter(|it| it.due.is_some() && summary.is_ok())
        {
            let saved = triggers.save_copy(&output);
            self.announce(saved);
        }
        if self.has_saved_last_snapshot { Ok(None) } else { output.keep() }
    }

    async fn see_command_off(
        &mut self,
        reason: Reason,
        summary: Result<&Summary, &SessionError>,
    ) -> Option<CommandEnd> {
        let command = self.command.as_mut()?;
        match reason {
            Reason::Done => {}
            Reason::Impatience => command.signal(Signal::KILL),
            Reason::Ended if !self.plan.is_background => {
                if command.status().is_none() {
                    self.observer.notice(Notice::EndedEarly(summary));
                }
            }
            Reason::TimeIsUp | Reason::Ended => {
                // A recording that fails in the background must not take a service with it.
                let was_wanted = reason == Reason::TimeIsUp
                    || summary.is_ok_and(|it| it.ending == Some(Ending::Requested));
                if was_wanted && !self.plan.keep_running {
                    command.signal(Signal::TERM);
                    tokio::select! {
                        _ = timeout(TERMINATION_GRACE, command.exit()), if !self.plan.is_background => {}
                        _ = self.signals.next(), if !self.plan.is_background => command.signal(Signal::KILL),
                        else => {}
                    }
                }
                return Some(CommandEnd::Dismissed);
            }
        }
        loop {
            tokio::select! {
                status = command.exit() => return Some(CommandEnd::Exited(status)),
                signal = self.signals.next() => match std::mem::replace(&mut self.is_interrupted, true) {
                    false => command.forward(signal),
                    true => command.signal(Signal::KILL),
                },
            }
        }
    }
}

/// Waits for a second request to stop. The first is only passed on, so that a file being written gets finished.
async fn impatience(
    signals: &mut StopSignals,
    is_interrupted: &mut bool,
    command: &Option<Launched>,
) -> SessionError {
    loop {
        let signal = signals.next().await;
        if std::mem::replace(is_interrupted, true) {
            return SessionError::Interrupted;
        }
        command.iter().for_each(|command| command.forward(signal));
    }
}

async fn exit_of(command: &mut Option<Launched>) {
    match command {
        Some(command) => _ = command.exit().await,
        None => std::future::pending().await,
    }
}
