//! The registered data sources, and the running instances of one connection's recordings.

use super::definition::{DataSource, Instance, Setup, WhenFull};
use super::stop_token::{Confirmation, StopToken};
use super::timer::Timer;
use crate::link::listener::{self, Listener, Outbox};
use crate::lock::Locked;
use crate::os::{fork, thread};
use crate::write::Track;
use fxtrace_ipc::control::{SourceStep, ToManager, ToProvider};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// Each source, with the fork generation that registered it. A child leaves its parent's alone.
static REGISTERED: Locked<Vec<(u32, DataSource)>> = Locked::new(Vec::new());

impl DataSource {
    /// Offers the source to recordings, running ones included. Registering it again does nothing.
    ///
    /// A program that has sources and has called [`init`](crate::init) gets a thread that starts their
    /// instances. A forked child has no sources until it registers its own.
    pub fn register(&self) {
        if cfg!(feature = "disabled") {
            return;
        }
        REGISTERED.with(|registered| {
            let is_this = |(generation, source): &(u32, Self)| {
                *generation == fork::generation() && Arc::ptr_eq(&source.set_up, &self.set_up)
            };
            if !registered.iter().any(is_this) {
                registered.push((fork::generation(), self.clone()));
            }
        });
        listener::add(|outbox| Box::new(Instances { outbox, running: Vec::new(), announced: 0 }));
    }
}

fn find(id: u32) -> Option<DataSource> {
    REGISTERED.with(|registered| {
        let mut own = registered.iter().filter(|(generation, _)| *generation == fork::generation());
        own.nth(id as usize).map(|(_, source)| source.clone())
    })
}

struct Running {
    recording: u32,
    source: u32,
    track: Track,
    /// To the instance's own thread, since its callbacks are the program's.
    calls: Sender<(SourceStep, Confirmation)>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.track.close();
    }
}

/// Lives on the SDK's thread, and never runs a program's callback or waits for one.
struct Instances {
    outbox: Outbox,
    running: Vec<Running>,
    /// How many sources the manager has heard of.
    announced: u32,
}

impl Listener for Instances {
    fn tick(&mut self, _: bool) {
        while let Some(source) = find(self.announced) {
            self.outbox.send(&ToManager::Source { source: self.announced, name: source.name });
            self.announced += 1;
        }
    }

    fn hear(&mut self, message: &ToProvider) {
        match *message {
            ToProvider::Source { serial, recording, source, step, ref config } => {
                let confirmation = Confirmation::new(serial, self.outbox);
                if step == SourceStep::Start {
                    self.running.extend(start(
                        self.outbox.backend,
                        recording,
                        source,
                        config.clone(),
                    ));
                }
                let is_meant = |it: &&Running| (it.recording, it.source) == (recording, source);
                if let Some(running) = self.running.iter().find(is_meant) {
                    let _ = running.calls.send((step, confirmation));
                }
            }
            // An instance that has not been stopped is, but its events go nowhere.
            ToProvider::Stop { recording } => self.running.retain(|it| it.recording != recording),
            ToProvider::Apply { .. } | ToProvider::Flush { .. } => {}
        }
    }
}

fn start(backend: usize, recording: u32, id: u32, config: String) -> Option<Running> {
    let source = find(id)?;
    let waits = source.when_full.map(|when_full| when_full == WhenFull::Wait);
    let track = Track::addressed(&source.name, backend, recording, waits);
    let (setup, (calls, received)) = (Setup { config, track: track.clone() }, mpsc::channel());
    thread::spawn(c"fxtrace-source", move || Driver::new(&source, setup).serve(&received))
        .then_some(Running { recording, source: id, track, calls })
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
            let (step, confirmation) = match calls.recv_timeout(self.tick()) {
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
                self.instance.stop(StopToken::new(self.track, confirmation));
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
