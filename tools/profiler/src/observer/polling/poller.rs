//! One pass, and the time until the next.

use super::family::Family;
use super::process::Findings;
use super::sampler::Sampler;
use super::timeline::Timeline;
use crate::observer::look::{Looker, thread_cpu_ns};
use crate::observer::waits::{Pace, Waits, jittered};
use crate::source::{Batch, Body, Event, Purpose};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;

/// Passes take at most one part in this many of a CPU, and come less often if they would take more.
const REST_FACTOR: u64 = 8;
/// A single slow pass, such as the first, does not hold up the next.
const HEAD_START_NS: u64 = 500_000_000;
/// While threads run, passes come faster than 100 a second only as far as this rest allows.
const BUSY_REST_FACTOR: u64 = 70;
const MAX_BUSY_GAP_NS: u64 = 10_000_000;
/// The kernel adds up a process's CPU clock thread by thread, so even a pass that finds nothing can be slow.
const DORMANT_REST_FACTOR: u64 = 250;
const MAX_DORMANT_GAP_NS: u64 = 100_000_000;

pub struct Poller {
    pub family: Family,
    /// `None` if thread states are not wanted.
    pub timeline: Option<Timeline>,
    /// `None` if waiting stacks are not wanted.
    pub waits: Option<Waits>,
    /// `None` if no stacks are wanted. Looks also tell which threads must not be stopped.
    pub looker: Option<Looker>,
    /// `None` if running threads' stacks are not wanted.
    pub sampler: Option<Sampler>,
    /// The wanted time between a running thread's samples.
    pub period_ns: u64,
    /// The passes that waits need, whether or not a thread runs.
    pub pace: Pace,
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
        if let Some(waits) = &mut self.waits {
            waits.write(now_ns, purpose, batch);
        }

        if !findings.activities.is_empty() {
            self.pace.active_ns = now_ns;
        }
        self.schedule(now_ns, thread_cpu_ns() - began_cpu_ns, is_busy)
    }

    fn schedule(&mut self, now_ns: u64, cost_ns: u64, is_busy: bool) -> u64 {
        self.pace.advance(now_ns, &mut self.random);
        if is_busy {
            let gap_ns = (cost_ns * BUSY_REST_FACTOR).max(self.period_ns).min(MAX_BUSY_GAP_NS);
            self.pace.next_ns = now_ns + jittered(gap_ns, &mut self.random);
        } else if self.pace.is_dormant(now_ns) {
            let rest_ns = (cost_ns * DORMANT_REST_FACTOR).min(MAX_DORMANT_GAP_NS);
            self.pace.next_ns = self.pace.next_ns.max(now_ns + rest_ns);
        }
        self.rested_ns = self.rested_ns.max(now_ns) + cost_ns * REST_FACTOR;
        self.pace.next_ns.max(self.rested_ns.saturating_sub(HEAD_START_NS))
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
            self.waits.iter_mut().for_each(|waits| waits.apply(&event));
            batch.push(event);
        }
    }

    fn look_at_blocked(&mut self, now_ns: u64, findings: &Findings, batch: &mut Batch) {
        // The pass itself has said which threads need a look.
        self.waits.iter_mut().for_each(|waits| waits.take_unseen().for_each(drop));
        for &(ids @ (pid, tid), totals) in &findings.blocked {
            self.take_late_stops(0, batch);
            let Some(looker) = &mut self.looker else { return };
            let look = looker.look(pid, tid);
            looker.denials.drain(..).filter(|_| self.waits.is_some()).for_each(|it| batch.push(it));
            let has_not_run =
                procfs::scheduler_totals(pid, tid).is_some_and(|it| it.turns == totals.turns);
            let Some(mut look) = look else { continue };
            self.family.thread(ids).into_iter().for_each(|it| it.caution.note_look(&look, now_ns));
            if has_not_run && let Some(waits) = &mut self.waits {
                look.time_ns = now_ns..now_ns;
                waits.add_look(tid, look);
            }
        }
    }
}
