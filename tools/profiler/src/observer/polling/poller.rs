//! One pass, and the time until the next.

use super::family::Family;
use super::process::Findings;
use super::sampler::Sampler;
use super::timeline::Timeline;
use crate::observer::look::{Looker, thread_cpu_ns};
use crate::observer::waits::{Waits, jittered};
use crate::source::{Batch, Body, Event, Purpose};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;

/// The time between passes while no thread runs. Every wait of 20 ms still has a pass in it.
const QUIET_GAP_NS: u64 = 12_000_000;
/// Passes take at most one part in this many of a CPU, and come less often if they would take more.
const REST_FACTOR: u64 = 8;
/// A single slow pass, such as the first, does not hold up the next.
const HEAD_START_NS: u64 = 500_000_000;

pub struct Poller {
    pub family: Family,
    /// `None` if thread states are not wanted.
    pub timeline: Option<Timeline>,
    /// `None` if waiting stacks are not wanted.
    pub waits: Option<(Waits, Looker)>,
    /// `None` if running threads' stacks are not wanted.
    pub sampler: Option<Sampler>,
    /// The time between passes while threads run.
    pub busy_gap_ns: u64,
    /// What is known before the next pass.
    pub findings: Findings,
    /// The time by which the passes so far have had their rest.
    pub rested_ns: u64,
    pub random: fastrand::Rng,
}

impl Poller {
    /// Makes a pass, and returns when the next is due.
    pub fn pass(&mut self, purpose: Purpose, batch: &mut Batch) -> u64 {
        let (began_cpu_ns, mut findings) = (thread_cpu_ns(), std::mem::take(&mut self.findings));
        self.take_late_stops(0, batch);
        self.family.poll(&mut findings);
        let now_ns = trace_time_ns().max(findings.since_ns + 1);
        self.findings.since_ns = now_ns;
        let is_busy = findings.activities.iter().any(|activity| activity.is_runnable);

        self.report_threads(now_ns, &mut findings, batch);
        if let Some(sampler) = self.sampler.as_mut().filter(|_| purpose == Purpose::Routine) {
            sampler.sample(&mut self.family, now_ns, batch);
        }
        self.look_at_blocked(now_ns, &findings, batch);
        if let Some((waits, _)) = &mut self.waits {
            waits.write(now_ns, purpose, batch);
        }

        self.rested_ns =
            self.rested_ns.max(now_ns) + (thread_cpu_ns() - began_cpu_ns) * REST_FACTOR;
        let gap_ns = if is_busy { self.busy_gap_ns } else { QUIET_GAP_NS };
        (now_ns + jittered(gap_ns, &mut self.random))
            .max(self.rested_ns.saturating_sub(HEAD_START_NS))
    }

    pub fn take_late_stops(&mut self, deadline_ns: u64, batch: &mut Batch) {
        if let Some(sampler) = &mut self.sampler {
            sampler.take_late_stops(&mut self.family, deadline_ns, batch);
        }
    }

    /// Reports what has happened to threads since the previous pass.
    fn report_threads(&mut self, now_ns: u64, findings: &mut Findings, batch: &mut Batch) {
        let mut events = std::mem::take(&mut findings.events);
        if let Some(timeline) = &mut self.timeline {
            events.iter().for_each(|event| timeline.note(event));
            timeline.lay_out(findings.since_ns..now_ns, &findings.activities, &mut events);
        } else {
            events.retain(|event| event.body != Body::FoundBlocked);
        }
        for &(pid, tid) in &findings.exited {
            let exit = Event { time_ns: now_ns, pid, tid, cpu: 0, body: Body::Exited };
            self.timeline.iter_mut().for_each(|timeline| timeline.note(&exit));
            self.sampler.iter_mut().for_each(|sampler| sampler.forget((pid, tid)));
            events.push(exit);
        }
        events.sort_by_key(|event| event.time_ns);
        for event in events {
            self.waits.iter_mut().for_each(|(waits, _)| waits.apply(&event));
            batch.push(event);
        }
    }

    fn look_at_blocked(&mut self, now_ns: u64, findings: &Findings, batch: &mut Batch) {
        // The pass itself has said which threads need a look.
        self.waits.iter_mut().for_each(|(waits, _)| waits.take_unseen().for_each(drop));
        for &(ids @ (pid, tid), totals) in &findings.blocked {
            self.take_late_stops(0, batch);
            let Some((waits, looker)) = &mut self.waits else { return };
            let look = looker.look(pid, tid);
            looker.denials.drain(..).for_each(|denial| batch.push(denial));
            let has_not_run =
                procfs::scheduler_totals(pid, tid).is_some_and(|it| it.turns == totals.turns);
            let Some(mut look) = look else { continue };
            self.family.thread(ids).into_iter().for_each(|it| it.caution.note_look(&look, now_ns));
            if has_not_run {
                look.time_ns = now_ns..now_ns;
                waits.add_look(tid, look);
            }
        }
    }
}
