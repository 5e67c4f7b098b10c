//! The running instances of one connection's recordings.

use super::{DataSource, Instance, Setup, WhenFull, process, registered, spawn_instance};
use crate::backend::BACKENDS;
use crate::channel::{Receiver, Sender, channel};
use crate::track::Track;
use fxtrace_format::control::{SourceStep, ToManager};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The id of the built-in source. Registered ones follow.
const BUILT_IN: u32 = 0;

/// Confirms a request when dropped, so that a panic or a dead instance still answers.
struct Confirmation {
    serial: u64,
    succeeded: bool,
    backend: usize,
    mail: Arc<Mutex<Vec<ToManager>>>,
}

impl Confirmation {
    fn succeed(mut self) {
        self.succeeded = true;
    }
}

impl Drop for Confirmation {
    fn drop(&mut self) {
        let answer = ToManager::Confirm { serial: self.serial, failed: !self.succeeded };
        self.mail.lock().unwrap_or_else(PoisonError::into_inner).push(answer);
        BACKENDS[self.backend].announce_mail();
    }
}

/// Holds a recording's stop until an instance has written its last events. It may be sent to another
/// thread, and finishes when its last clone is dropped.
#[derive(Clone)]
pub struct StopToken(Arc<Stopping>);

struct Stopping {
    track: Track,
    confirmation: Mutex<Option<Confirmation>>,
}

impl StopToken {
    /// Lets the stop go on. Finishing again does nothing.
    pub fn finish(&self) {
        self.0.finish();
    }
}

impl Stopping {
    fn finish(&self) {
        self.track.close();
        let confirmation = self.confirmation.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(confirmation) = confirmation.filter(|_| !std::thread::panicking()) {
            confirmation.succeed();
        }
    }
}

impl Drop for Stopping {
    fn drop(&mut self) {
        self.finish();
    }
}

struct Running {
    recording: u32,
    source: u32,
    track: Track,
    calls: Sender<(SourceStep, Confirmation)>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.track.close();
    }
}

/// Lives on the link thread, and never runs a callback or waits for one.
pub(crate) struct Instances {
    backend: usize,
    running: Vec<Running>,
    announced: u32,
    mail: Arc<Mutex<Vec<ToManager>>>,
}

impl Instances {
    pub fn new(backend: usize) -> Self {
        Self { backend, running: Vec::new(), announced: 0, mail: Arc::default() }
    }

    /// The sources that the manager has not heard of, and the confirmations so far.
    pub fn take_mail(&mut self) -> Vec<ToManager> {
        let mut mail = Vec::new();
        while let Some(source) = find(self.announced) {
            mail.push(ToManager::Source { source: self.announced, name: source.name });
            self.announced += 1;
        }
        mail.append(&mut self.mail.lock().unwrap_or_else(PoisonError::into_inner));
        mail
    }

    pub fn call(
        &mut self,
        serial: u64,
        recording: u32,
        source: u32,
        step: SourceStep,
        config: String,
    ) {
        let (backend, mail) = (self.backend, self.mail.clone());
        let confirmation = Confirmation { serial, succeeded: false, backend, mail };
        if step == SourceStep::Start {
            self.running.extend(start(backend, recording, source, config));
        }
        if let Some(running) =
            self.running.iter().find(|it| (it.recording, it.source) == (recording, source))
        {
            let _ = running.calls.send((step, confirmation));
        }
    }

    /// Ends a recording's instances. One that has not been stopped is, but its events go nowhere.
    pub fn abandon(&mut self, recording: u32) {
        self.running.retain(|running| running.recording != recording);
    }
}

fn find(id: u32) -> Option<DataSource> {
    match id {
        BUILT_IN => Some(process::source()),
        _ => registered().sources.get(id as usize - 1).cloned(),
    }
}

fn start(backend: usize, recording: u32, id: u32, config: String) -> Option<Running> {
    let source = find(id)?;
    let waits = source.when_full.map(|when_full| when_full == WhenFull::Wait);
    let track = Track::addressed(&source.name, backend, recording, waits);
    let (calls, received) = channel();
    let setup = Setup { config, track: track.clone() };
    let job = Box::new(move || {
        let track = setup.track.clone();
        run(&mut *(source.set_up)(setup), track, &received);
    });
    match id {
        // It opens files, which is best done in the link thread's own descriptor table.
        BUILT_IN => spawn_instance(job),
        _ => registered().spawner.as_ref()?.send(job).ok()?,
    }
    Some(Running { recording, source: id, track, calls })
}

fn run(instance: &mut dyn Instance, track: Track, calls: &Receiver<(SourceStep, Confirmation)>) {
    let mut next_tick: Option<Instant> = None;
    let confirmation = loop {
        let limit = next_tick.map(|due| due.saturating_duration_since(Instant::now()));
        let (step, confirmation) = match calls.receive_within(limit.unwrap_or(Duration::MAX)) {
            Ok(call) => call,
            Err(RecvTimeoutError::Timeout) => {
                next_tick = instance.tick().and_then(|delay| Instant::now().checked_add(delay));
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => break None,
        };
        match step {
            SourceStep::Start => {
                instance.start();
                next_tick = Some(Instant::now());
            }
            SourceStep::Flush => instance.flush(),
            SourceStep::ClearIncrementalState => instance.clear_incremental_state(),
            SourceStep::Stop => break Some(confirmation),
        }
        confirmation.succeed();
    };
    instance.stop(StopToken(Arc::new(Stopping { track, confirmation: Mutex::new(confirmation) })));
}
