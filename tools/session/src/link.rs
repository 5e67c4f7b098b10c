//! A session's recording in one manager. If that manager dies, the session makes a link to another.

use crate::destination::Output;
use crate::error::Error;
use crate::numbered::NumberedFiles;
use crate::observer::{Notice, Observer};
use crate::plan::Plan;
use crate::profiling::{Channels, Profiling};
use crate::responder;
use fxtrace_manager::{BufferingMode, Config, Connected, Events, Recording};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The manager keeps every stack that the profiler has defined since the renewal before the last. A
/// stream's writer keeps them all anyway.
const STACK_RENEWAL_PERIOD: Duration = Duration::from_secs(60);

/// What a trace lacks when the profiler cannot start.
const PROFILE: &str = "CPU stacks or thread states";

/// A recording that is running, but whose manager gets no answers yet.
pub struct NewLink {
    recording: Recording,
    events: Events,
    responder_events: Events,
    pub profiling: Profiling,
}

pub struct Link {
    pub recording: Arc<Recording>,
    pub events: Events,
    responder: Option<JoinHandle<Option<Error>>>,
}

/// What was lost with a manager, for the recording that goes on with the next.
pub struct Gap {
    pub since: Instant,
    pub cause: &'static str,
}

impl NewLink {
    /// Starts the recording and its profiler, and hands `output` to the manager.
    pub async fn open(
        manager: &Connected,
        plan: &Plan,
        output: &Output,
        gap: Option<Gap>,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let client = &manager.client;
        let (events, responder_events) = (client.events(), client.events());
        let destination = match output.path() {
            Some(path) => std::path::absolute(path)?.display().to_string(),
            None => plan.destination.to_string(),
        };
        let config = Config { destination, keep_unwritten: true, ..plan.config.clone() };
        let recording = client.configure(config).await?;
        if let Some(gap) = &gap {
            // A `trace stop` may be waiting for the start, so the output must be there before that.
            recording.write_to(output, output.compress).await?;
            recording.note_missing("events", gap.cause, Some(gap.since.elapsed()));
        }
        let profiler = match &plan.profiler {
            Some(options) => {
                let mut options = options.clone();
                let is_circular = plan.config.mode == BufferingMode::Circular;
                options.renew_stacks_every = is_circular.then_some(STACK_RENEWAL_PERIOD);
                let channels = Channels::open(&recording, &options).await?;
                Some((options, channels))
            }
            None => None,
        };
        recording.start(false).await?;

        let start = |(options, channels)| Profiling::start(options, plan, client, channels);
        let profiling = match profiler.map(start).transpose() {
            Ok(profiling) => profiling.unwrap_or_default(),
            // The spans are still worth recording.
            Err(error) if error.is_denial() || gap.is_some() => {
                recording.note_missing(PROFILE, &error.to_string(), None);
                observer.notice(Notice::NotProfiling(&format!("no {PROFILE}: {error}")));
                Profiling::default()
            }
            Err(error) => return Err(error.into()),
        };
        if gap.is_none() {
            // An output that fails at once ends the recording, and must not make the start fail too.
            recording.write_to(output, output.compress).await?;
        }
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
