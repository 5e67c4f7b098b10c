//! The source of samples, switches, mappings, forks and exits.

use super::attach::Events;
use super::record::Parser;
use super::rings::Rings;
use crate::loss::Loss;
use crate::source::{Batch, Body, Event, Purpose, Round, Source};
use fxtrace_ipc::clock::trace_time_ns;
use std::os::fd::BorrowedFd;
use std::sync::mpsc;

/// The time between rounds while programs start or load code, whose files are best opened before they go.
const BUSY_WAIT_NS: u64 = 20_000_000;
const BUSY_FOR_NS: u64 = 1_000_000_000;
/// The same for a while after an `exec`, since scripts often delete a program as soon as it has run.
const HURRIED_WAIT_NS: u64 = 2_000_000;
const HURRY_FOR_NS: u64 = 100_000_000;

pub struct Sampler {
    rings: Rings,
    parser: Parser,
    /// Brings the events once the attach is over.
    attached: mpsc::Receiver<Events>,
    events: Events,
    /// How many records the kernel lost in all, known once the events are closed.
    lost: u64,
    started_ns: u64,
}

impl Sampler {
    pub fn new(rings: Rings, parser: Parser, attached: mpsc::Receiver<Events>) -> Self {
        Self {
            rings,
            parser,
            attached,
            events: Events::default(),
            lost: 0,
            started_ns: trace_time_ns(),
        }
    }

    fn take_events(&mut self) {
        if let Ok(events) = self.attached.try_recv() {
            self.events = events;
        }
    }
}

impl Source for Sampler {
    fn collect(&mut self, round: &Round, batch: &mut Batch) {
        self.rings.drain(round.began_ns, &mut self.parser, batch);
        self.take_events();
        if self.events.cpu_wide.follow_cpus(round.began_ns) {
            // Programs may have started on that CPU before it had an event.
            batch.push(Event {
                time_ns: round.began_ns,
                pid: 0,
                tid: 0,
                cpu: 0,
                body: Body::RecordsMissed,
            });
        }
        // The kernel reports a loss only along with the ring's next record, and a skipped period never.
        let unreported = self.lost.saturating_sub(self.parser.lost);
        if round.purpose == Purpose::Last && unreported > 0 {
            let loss = if self.rings.may_hide_loss() { Loss::RingFull } else { Loss::NeverTaken };
            batch.count_loss(loss, unreported);
        }
    }

    fn next_round_ns(&self, now_ns: u64) -> u64 {
        if now_ns < self.parser.executed_ns.max(self.started_ns) + HURRY_FOR_NS {
            now_ns + HURRIED_WAIT_NS
        } else if now_ns < self.parser.changed_ns + BUSY_FOR_NS {
            now_ns + BUSY_WAIT_NS
        } else {
            u64::MAX
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.descriptors()
    }

    fn stop(&mut self) {
        self.take_events();
        self.lost = self.events.close();
    }
}
