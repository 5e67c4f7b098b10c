//! A session's course: record until something ends the recording, finish the trace, and then deal
//! with the command.

use crate::error::Error;
use crate::files::Files;
use crate::link::{Link, NewLink};
use crate::observer::{Notice, Observer};
use crate::on_file::{FileQueue, Unhandled};
use crate::outcome::{CommandEnd, Outcome, was_joined};
use crate::pidfd::Pidfd;
use crate::plan::Plan;
use crate::profiling;
use crate::reconnect::Reconnector;
use crate::signals::until;
use crate::supervisor::Supervisor;
use crate::triggers::Triggers;
use fxtrace_manager::protocol::{Cause, Ending, Event, Listing, Summary};
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, timeout};

const STATUS_PERIOD: Duration = Duration::from_millis(250);
/// How long `--on-file` gets before the user is told of the wait. A session in the background leaves
/// then, since `trace stop` is waiting for it.
const QUIET_FILE_WAIT: Duration = Duration::from_secs(2);

/// Why the recording is to end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reason {
    /// The command, or the processes asked for, have exited, or the user said so with a signal.
    Done,
    /// The duration has passed, or a trigger says to stop.
    TimeIsUp,
    /// The manager ended the recording, or has gone.
    EndedByManager,
}

pub struct Session<'a> {
    plan: Plan,
    link: Link,
    reconnector: Reconnector,
    files: Files,
    supervisor: Supervisor,
    /// The processes of `--pid`.
    targets: Vec<Pidfd>,
    triggers: Option<Triggers>,
    /// Whether the snapshot after which `--on-trigger stop` stops has been saved.
    has_saved_last_snapshot: bool,
    /// Set once the manager has ended the recording, or has gone.
    result: Option<Result<Summary, Error>>,
    observer: &'a mut dyn Observer,
}

impl<'a> Session<'a> {
    pub fn new(
        plan: Plan,
        link: Link,
        reconnector: Reconnector,
        files: Files,
        supervisor: Supervisor,
        targets: Vec<Pidfd>,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let triggers = files.snapshots().map(|files| Triggers::new(files, plan.after));
        let (has_saved_last_snapshot, result) = (false, None);
        Self {
            plan,
            link,
            reconnector,
            files,
            supervisor,
            targets,
            triggers,
            has_saved_last_snapshot,
            result,
            observer,
        }
    }

    pub async fn run(mut self, mut fired: Receiver<Cause>) -> Outcome {
        let reason = self.record(&mut fired).await;
        let result = self.terminate().await;
        std::iter::from_fn(|| fired.try_recv().ok()).for_each(|cause| self.fire(&cause));
        if result.is_ok()
            && let Some(error) = self.link.close()
        {
            self.observer.notice(Notice::NotSaved(&error));
        }
        let summary = self.name_last_file(&result).and(result).map_err(|error| error.to_string());
        let queue = self.files.queue_last();
        Outcome {
            summary_file_error: (self.plan.summary_file.as_ref().zip(summary.as_ref().ok()))
                .and_then(|(path, summary)| save_summary(path, summary).err()),
            command: self.end_command(reason, summary.as_ref()).await,
            unhandled: self.await_files(queue).await,
            written: self.files.written(summary.as_ref().ok()),
            survivors: self.supervisor.survivors(),
            resumes: self.reconnector.count(),
            summary,
        }
    }

    async fn record(&mut self, fired: &mut Receiver<Cause>) -> Reason {
        let time_is_up =
            self.plan.duration.and_then(|duration| Instant::now().checked_add(duration));
        let mut next_status = Instant::now() + STATUS_PERIOD;
        while self.result.is_none() {
            let needs_status = self.needs_summary() || !self.targets.is_empty();
            tokio::select! {
                event = self.link.events.receive() => match event {
                    Some(event) => self.handle(event),
                    None => self.result = self.resume().await.err().map(Err),
                },
                Some(cause) = fired.recv() => self.fire(&cause),
                () = self.supervisor.done(self.observer) => return Reason::Done,
                () = until(time_is_up) => return Reason::TimeIsUp,
                () = until(self.triggers.as_ref().and_then(|triggers| triggers.due)) => {
                    if let Some(reason) = self.save_snapshot().await {
                        return reason;
                    }
                }
                () = until(needs_status.then_some(next_status)) => {
                    if let Some(reason) = self.check_status().await {
                        return reason;
                    }
                    next_status = Instant::now() + STATUS_PERIOD;
                }
            }
        }
        Reason::EndedByManager
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Terminated { summary, .. } => self.result = Some(Ok(*summary)),
            Event::Triggered { cause, .. } => self.fire(&cause),
            Event::LostWaiting { .. } => self.observer.notice(Notice::LostWaiting),
            _ => {}
        }
    }

    fn fire(&mut self, cause: &Cause) {
        self.triggers.iter_mut().for_each(|triggers| triggers.fire(cause.clone()));
    }

    /// Goes on with a new manager after the last has died.
    async fn resume(&mut self) -> Result<(), Error> {
        let cannot_resume = |error| Error::CannotResume(Box::new(error));
        self.link.close();
        let next = self.files.reopen(&self.plan).map_err(cannot_resume)?;
        let (output, gap) = next.ok_or(fxtrace_manager::Error::Disconnected)?;
        let manager = self.reconnector.connect().map_err(cannot_resume)?;
        self.supervisor.set_manager(manager.greeting.pid);
        if let Some(options) = &mut self.plan.profiler {
            profiling::retarget(
                options,
                self.supervisor.survivors().into_iter().map(|(pid, _)| pid),
            );
        }
        let link = NewLink::open(&manager, &self.plan, &output, Some(gap), self.observer).await;
        let (link, destination) =
            (link.map_err(cannot_resume)?, output.label(&self.plan.destination));
        self.files.adopt(output, link.profiling.is_running())?;
        self.link = link.respond(self.files.rotation())?;
        self.observer.notice(Notice::Resumed { destination: &destination });
        Ok(())
    }

    fn needs_summary(&self) -> bool {
        self.observer.wants_progress() || self.files.awaits_join()
    }

    /// Shows progress, and ends the recording if the processes of `--pid` and their traced
    /// descendants are gone.
    async fn check_status(&mut self) -> Option<Reason> {
        let have_ended = !self.targets.is_empty()
            && self.targets.iter().all(|target| target.ends_within(Duration::ZERO));
        // A request wakes several threads, here and in the manager.
        (have_ended || self.needs_summary()).then_some(())?;
        // Without the timeouts, a stopped manager would keep us from handling signals.
        let recording = &self.link.recording;
        let summary = timeout(STATUS_PERIOD, recording.status()).await.ok()?.ok()?;
        self.observer.notice(Notice::Progress(&summary));
        if was_joined(&summary)
            && let Err(error) = self.files.name_stream()
        {
            self.observer.notice(Notice::NotSaved(&error));
        }
        let has_no_member = |listing: Listing| {
            listing.providers.iter().all(|it| !it.recordings.contains(&summary.recording))
        };
        let are_gone = have_ended
            && has_no_member(timeout(STATUS_PERIOD, recording.client().list()).await.ok()?.ok()?);
        are_gone.then_some(Reason::Done)
    }

    /// Returns why the recording is to end now, if it is.
    async fn save_snapshot(&mut self) -> Option<Reason> {
        let triggers = self.triggers.as_mut()?;
        let saved = tokio::select! {
            saved = triggers.save(&self.link.recording) => saved,
            () = self.supervisor.insisted(self.observer) => Err(Error::Interrupted),
        };
        self.announce(saved);
        self.has_saved_last_snapshot.then_some(Reason::TimeIsUp)
    }

    fn announce(&mut self, saved: Result<(PathBuf, Vec<Cause>), Error>) {
        match saved {
            Ok((path, causes)) => {
                self.has_saved_last_snapshot = self.plan.stops_on_trigger;
                self.observer.notice(Notice::Saved { path: &path, causes: &causes });
            }
            Err(error) => self.observer.notice(Notice::NotSaved(&error)),
        }
    }

    /// Has the manager write the rest of the trace.
    async fn terminate(&mut self) -> Result<Summary, Error> {
        let recording = &self.link.recording;
        let terminated = match self.has_saved_last_snapshot {
            true => recording.terminate_to(File::options().write(true).open("/dev/null")?, false),
            false => recording.terminate(),
        };
        let reply = tokio::select! {
            reply = terminated => reply.map_err(Error::from),
            () = self.supervisor.insisted(self.observer) => Err(Error::Interrupted),
        };
        // If the recording had ended already, an event has the summary.
        while let Some(event) = self.link.events.try_receive() {
            self.handle(event);
        }
        self.result.take().unwrap_or(reply)
    }

    /// Names the file that has no name yet, if there is something in it. The manager marks a buffer's file
    /// with the triggers that fired too late for a snapshot, such as the command's own crash, so a copy
    /// serves as their snapshot.
    fn name_last_file(&mut self, result: &Result<Summary, Error>) -> Result<(), Error> {
        let Some(output) = self.files.take_last(result) else { return Ok(()) };
        if let Some(triggers) =
            self.triggers.as_mut().filter(|it| it.due.is_some() && result.is_ok())
        {
            let saved = triggers.save_copy(&output);
            self.announce(saved);
        }
        if self.has_saved_last_snapshot { Ok(()) } else { self.files.name(output) }
    }

    /// Waits for the `--on-file` command, which goes on by itself if we leave first.
    async fn await_files(&mut self, queue: Option<FileQueue>) -> Unhandled {
        let Some(queue) = queue else { return Unhandled::default() };
        if timeout(QUIET_FILE_WAIT, queue.emptied()).await.is_err() && !self.plan.is_background {
            self.observer.notice(Notice::AwaitingFiles(queue.unhandled().waiting.len()));
            tokio::select! {
                () = queue.emptied() => {}
                () = self.supervisor.interrupted_again(self.observer) => {}
            }
        }
        self.files.remove_oldest();
        queue.unhandled()
    }

    async fn end_command(
        &mut self,
        reason: Reason,
        summary: Result<&Summary, &String>,
    ) -> Option<CommandEnd> {
        let is_background = self.plan.is_background;
        match reason {
            _ if self.plan.command.is_empty() => return None,
            Reason::Done => {}
            Reason::EndedByManager if !is_background => {
                if self.supervisor.is_command_running() {
                    self.observer.notice(Notice::EndedEarly(summary));
                }
            }
            Reason::TimeIsUp | Reason::EndedByManager => {
                // A recording that fails in the background must not take a service with it.
                let was_wanted = reason == Reason::TimeIsUp
                    || summary
                        .is_ok_and(|it| it.ending == Some(Ending::Requested) || it.buffer_kept);
                if was_wanted && !self.plan.keep_running {
                    self.supervisor.terminate_command(!is_background, self.observer).await;
                }
                return Some(CommandEnd::Dismissed);
            }
        }
        Some(CommandEnd::Exited {
            wait_status: self.supervisor.exit_status(self.observer).await?.into_raw(),
        })
    }
}

fn save_summary(path: &Path, summary: &Summary) -> Result<(), String> {
    let saved = serde_json::to_vec_pretty(summary).map(|json| fs::write(path, json));
    saved
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
