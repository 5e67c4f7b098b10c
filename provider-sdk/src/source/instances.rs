//! The running instances of one connection's recordings.

use super::{DataSource, Instance, Setup, WhenFull, process, registered};
use crate::backend::BACKENDS;
use crate::channel::{Receiver, Sender, channel};
use crate::timer::Timer;
use crate::track::Track;
use fxtrace_ipc::control::{SourceStep, ToManager};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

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
    place: Place,
}

/// Where an instance's callbacks run.
enum Place {
    /// On a thread of its own, since they are the program's.
    Thread(Sender<(SourceStep, Confirmation)>),
    /// On the link thread, until it stops.
    Here(Option<Driver>),
}

impl Drop for Running {
    fn drop(&mut self) {
        self.track.close();
    }
}

/// Lives on the link thread, and never runs a program's callback or waits for one.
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
        let is_meant = |it: &&mut Running| (it.recording, it.source) == (recording, source);
        match self.running.iter_mut().find(is_meant).map(|running| &mut running.place) {
            Some(Place::Thread(calls)) => _ = calls.send((step, confirmation)),
            Some(Place::Here(driver)) => {
                *driver = driver.take().and_then(|driver| driver.call(step, Some(confirmation)));
            }
            None => {}
        }
    }

    /// Ticks the built-in instances that are due, and says how long it is until the next one is.
    pub fn tick(&mut self) -> Duration {
        let until_next = self.running.iter_mut().map(|running| match &mut running.place {
            Place::Here(Some(driver)) => driver.tick(),
            _ => Duration::MAX,
        });
        until_next.fold(Duration::MAX, Duration::min)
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
    let setup = Setup { config, track: track.clone() };
    let place = if id == BUILT_IN {
        Place::Here(Some(Driver::new(&source, setup)))
    } else {
        let (calls, received) = channel();
        let job = Box::new(move || Driver::new(&source, setup).serve(&received));
        registered().spawner.as_ref()?.send(job).ok()?;
        Place::Thread(calls)
    };
    Some(Running { recording, source: id, track, place })
}

/// Makes one instance's callbacks.
struct Driver {
    instance: Box<dyn Instance>,
    track: Track,
    ticks: Timer,
}

impl Driver {
    fn new(source: &DataSource, setup: Setup) -> Self {
        Self { track: setup.track.clone(), instance: (source.set_up)(setup), ticks: Timer::NEVER }
    }

    fn serve(mut self, calls: &Receiver<(SourceStep, Confirmation)>) {
        loop {
            let (step, confirmation) = match calls.receive_within(self.tick()) {
                Ok((step, confirmation)) => (step, Some(confirmation)),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => (SourceStep::Stop, None),
            };
            let Some(running) = self.call(step, confirmation) else { return };
            self = running;
        }
    }

    /// Gives itself back, unless the step was the last.
    fn call(mut self, step: SourceStep, confirmation: Option<Confirmation>) -> Option<Self> {
        match step {
            SourceStep::Start => {
                self.instance.start();
                self.ticks = Timer::default();
            }
            SourceStep::Flush => self.instance.flush(),
            SourceStep::ClearIncrementalState => self.instance.clear_incremental_state(),
            SourceStep::Stop => {
                let (track, confirmation) = (self.track, Mutex::new(confirmation));
                self.instance.stop(StopToken(Arc::new(Stopping { track, confirmation })));
                return None;
            }
        }
        confirmation.into_iter().for_each(Confirmation::succeed);
        Some(self)
    }

    /// Ticks if that is due, and says how long it is until it next is.
    fn tick(&mut self) -> Duration {
        self.ticks.run(|| self.instance.tick())
    }
}
