//! A session's recording in the manager.

use crate::destination::Output;
use crate::error::Error;
use crate::numbered::NumberedFiles;
use crate::observer::{Notice, Observer};
use crate::plan::Plan;
use crate::profiling::Profiling;
use crate::responder;
use fxtrace_manager::{Connected, Events, Recording};
use std::sync::Arc;
use std::thread::JoinHandle;

/// A recording that is running, but whose manager gets no answers yet.
pub struct NewLink {
    recording: Recording,
    events: Events,
    responder_events: Events,
    profiling: Profiling,
}

pub struct Link {
    pub recording: Arc<Recording>,
    pub events: Events,
    responder: Option<JoinHandle<Option<Error>>>,
}

impl NewLink {
    /// Starts the recording and its profiler, and hands `output` to the manager.
    pub async fn open(
        manager: &Connected,
        plan: &mut Plan,
        output: &Output,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let (events, responder_events) = (manager.client.events(), manager.client.events());
        let recording = manager.client.record(plan.config.clone()).await?;
        let profiling = match plan.profiler.take() {
            Some(options) => Profiling::start(options, &plan.config.categories, &recording).await?,
            None => Profiling::default(),
        };
        if let Some(reason) = profiling.denial() {
            observer.notice(Notice::NotProfiling(reason));
        }
        recording.write_to(output, output.compress).await?;
        Ok(Self { recording, events, responder_events, profiling })
    }

    /// Starts to answer the manager. The first file of a `rotation` must have its name by now.
    pub fn respond(self, rotation: Option<NumberedFiles>) -> Result<Link, Error> {
        let recording = Arc::new(self.recording);
        let responder =
            responder::spawn(recording.clone(), self.responder_events, self.profiling, rotation)?;
        Ok(Link { recording, events: self.events, responder: Some(responder) })
    }
}

impl Link {
    /// Waits for the responder of a recording that has ended. Returns why rotation failed, if it did.
    pub fn close(&mut self) -> Option<Error> {
        self.responder.take()?.join().ok()?
    }
}
