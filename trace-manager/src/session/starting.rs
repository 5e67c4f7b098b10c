//! A session's start, in an order that leaves earlier files alone if any step fails.

use super::command::Launcher;
use super::destination::{NewOutput, NumberedFiles};
use super::running::{Outputs, Session};
use super::signals::StopSignals;
use super::triggers::Triggers;
use super::{Destination, Notice, Observer, Plan, SessionError, support};
use crate::background::Watched;
use crate::protocol::BufferingMode;
use crate::{Connected, Error};
use std::path::PathBuf;
use std::sync::Arc;

/// Everything that can fail, or block, before signals are taken over.
pub(super) struct Prepared {
    plan: Plan,
    manager: Connected,
    output: NewOutput,
    numbered: Option<NumberedFiles>,
    targets: Vec<Watched>,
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

    /// Starts the recording, its feeder and its command.
    pub async fn start(
        self,
        observer: &mut dyn Observer,
    ) -> Result<(Session<'_>, Outputs), SessionError> {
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
        let session = Session {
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
        Ok((session, Outputs { buffer_file: output, files, support }))
    }
}
