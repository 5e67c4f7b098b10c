//! A session's course: start, record until something ends it, finish the trace, see the command off.

use super::command::{Launched, Launcher};
use super::destination::{NewOutput, NumberedFiles};
use super::signals::{StopSignals, until};
use super::triggers::Triggers;
use super::{CommandEnd, Destination, Notice, Observer, Outcome, Plan, SessionError, support};
use crate::background::Watched;
use crate::protocol::{BufferingMode, Cause, Event, Summary};
use crate::{Connected, Error, Events, Recording};
use rustix::process::Signal;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);
/// How long an interrupted command may take before the user is told that we are waiting.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// A shell dies at Ctrl-C before its children have shut down. They get this long.
const DESCENDANTS_GRACE: Duration = Duration::from_secs(2);
/// How long a command gets after our SIGTERM before it is named as still running.
const TERMINATION_GRACE: Duration = Duration::from_secs(5);

/// Everything that can fail, or block, before signals are taken over.
pub(super) struct Prepared {
    plan: Plan,
    manager: Connected,
    output: NewOutput,
    numbered: Option<NumberedFiles>,
    targets: Vec<Watched>,
}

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

struct Session<'a> {
    plan: Plan,
    recording: Arc<Recording>,
    events: Events,
    signals: StopSignals,
    command: Option<Launched>,
    is_interrupted: bool,
    targets: Vec<Watched>,
    triggers: Option<Triggers>,
    has_saved_last_snapshot: bool,
    ended: Option<Result<Summary, SessionError>>,
    observer: &'a mut dyn Observer,
}

impl Prepared {
    pub fn new(
        mut plan: Plan,
        connect: impl FnOnce() -> Result<Connected, Error>,
    ) -> Result<Self, SessionError> {
        let watch = |pid: &u32| Watched::new(*pid).ok_or(SessionError::NoProcess(*pid));
        let targets = plan.config.pids.iter().map(watch).collect::<Result<_, _>>()?;
        let (rotates, has_triggers) =
            (plan.config.rotate_bytes.is_some(), !plan.config.triggers.is_empty());
        let mut numbered = match &plan.destination {
            _ if !rotates && !has_triggers => None,
            Destination::File(path) | Destination::NewFile(path)
                if !path.exists() || path.is_file() =>
            {
                Some(NumberedFiles::new(path, plan.keep))
            }
            _ => return Err(SessionError::NeedsFile),
        };
        let output = match numbered.as_mut().filter(|_| rotates) {
            Some(files) => files.open_next()?,
            None => plan.destination.open()?,
        };
        plan.config.destination =
            output.path().map_or(Ok(plan.destination.to_string()), |path| {
                std::path::absolute(path).map(|it| it.display().to_string())
            })?;
        plan.config.token = (!plan.command.is_empty()).then(|| format!("{:x}", fxtrace::new_id()));
        Ok(Self { manager: connect()?, plan, output, numbered, targets })
    }

    pub async fn run(self, observer: &mut dyn Observer) -> Result<Outcome, SessionError> {
        let Self { mut plan, manager, mut output, mut numbered, targets } = self;
        let (signals, events) = (StopSignals::new()?, manager.client.events());
        let launcher = (!plan.command.is_empty()).then(Launcher::new).transpose()?;
        let recording = Arc::new(manager.client.record(plan.config.clone()).await?);
        let feeder = match plan.feeder.take() {
            Some(start) => Some(
                start(recording.open_feed().await?, &manager.client)
                    .map_err(SessionError::Feeder)?,
            ),
            None => None,
        };
        let support_events = manager.client.events();
        recording.write_to(&output, output.compress).await?;
        let command =
            launcher.map(|launcher| launcher.launch(&plan, manager.greeting.pid)).transpose()?;

        // Only now may an earlier file be replaced. A buffer's file waits until it has its contents.
        let mut rotated = numbered.take_if(|_| plan.config.rotate_bytes.is_some());
        let mut files = Vec::new();
        match &mut rotated {
            Some(rotated) => drop(rotated.keep(&mut output)?),
            None if plan.config.mode == BufferingMode::Streaming => files.extend(output.keep()?),
            None => {}
        }
        let first_file = files.first().or(rotated.as_ref().and_then(|it| it.kept.front()));
        let first_file = first_file.map(PathBuf::as_path).or(output.path());
        let destination =
            first_file.map_or(plan.destination.to_string(), |path| path.display().to_string());
        let support = support::start(recording.clone(), support_events, feeder, rotated)?;
        // A reader sees the end as soon as the manager closes its copy.
        let output = Some(output).filter(|output| output.path().is_some());
        observer.notice(Notice::Started { destination: &destination });

        let triggers = numbered.map(|files| Triggers::new(files, plan.after));
        let mut session = Session {
            plan,
            recording,
            events,
            signals,
            command,
            is_interrupted: false,
            targets,
            triggers,
            has_saved_last_snapshot: false,
            ended: None,
            observer,
        };
        let reason = session.record().await;
        let mut summary = session.finish().await;
        let rotation = summary.is_ok().then(|| support.join().ok()).flatten().unwrap_or_default();
        if let Some(error) = rotation.error {
            session.observer.notice(Notice::NotSaved(&error));
        }
        let buffer = session.keep_buffer(output, &summary);
        let numbered = rotation.files.or(session.triggers.take().map(|triggers| triggers.files));
        files.extend(numbered.into_iter().flat_map(|files| files.kept));
        match buffer {
            Ok(kept) => files.extend(kept),
            Err(error) => summary = Err(error),
        }
        let command = session.see_command_off(reason, summary.as_ref()).await;
        let survivors = session.command.as_ref().map(Launched::survivors).unwrap_or_default();
        Ok(Outcome { summary, command, survivors, files })
    }
}

impl Session<'_> {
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
                    self.save_snapshot().await;
                    if self.has_saved_last_snapshot {
                        return Reason::TimeIsUp;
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
        let is_empty = |listing: crate::protocol::Listing| {
            listing.providers.iter().all(|it| !it.recordings.contains(&summary.recording))
        };
        are_gone
            && self.command.is_none()
            && self.recording.client().list().await.is_ok_and(is_empty)
    }

    async fn save_snapshot(&mut self) {
        let Some(triggers) = &mut self.triggers else { return };
        let saved = triggers.save(&self.recording).await;
        self.announce(saved);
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
        // A first request to stop is being granted already.
        let impatience = async {
            loop {
                let signal = self.signals.next().await;
                if std::mem::replace(&mut self.is_interrupted, true) {
                    return Err(SessionError::Interrupted);
                }
                self.command.iter().for_each(|command| command.forward(signal));
            }
        };
        let result = tokio::select! {
            result = terminated => result.map_err(SessionError::from),
            interrupted = impatience => interrupted,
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
                    || summary
                        .is_ok_and(|it| it.ending == Some(crate::protocol::Ending::Requested));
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

async fn exit_of(command: &mut Option<Launched>) {
    match command {
        Some(command) => _ = command.exit().await,
        None => std::future::pending().await,
    }
}
