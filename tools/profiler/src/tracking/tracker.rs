//! Applies each event to the processes, the thread states and the unwinder.

use super::processes::{Processes, Thread};
use super::providers::Providers;
use super::states::{ThreadStates, Wakeup};
use super::system::System;
use super::unwinding::Unwinding;
use crate::loss::Loss;
use crate::queue::Budget;
use crate::source::{Batch, Body, Event, StackRoots, Stacks};
use crate::unwound::{self, Flush, Item, Items};
use fxtrace_format::conventions::Missing;
use fxtrace_format::record::ThreadState;
use fxtrace_symbols::Binaries;
use rustc_hash::FxHashSet;
use std::path::PathBuf;
use std::sync::Arc;

const SECOND_NS: u64 = 1_000_000_000;
/// Each batch that is passed on wakes the output's thread, the manager and its sink.
const FORWARD_EVERY_NS: u64 = 250_000_000;
/// For a second after code is mapped, so that its names are read before the file can be written over.
const FORWARD_NEW_CODE_EVERY_NS: u64 = 25_000_000;
/// A larger batch would leave the cache, and each would need fresh pages.
const FORWARD_BYTES: usize = 256 << 10;
const SWEEP_EVERY_NS: u64 = SECOND_NS;
const MAX_NAMED_OUTSIDERS: usize = 1 << 16;

/// Why a process that still runs has no more samples.
const PRIVILEGED_EXEC: &str = "the kernel stops sampling at the exec of a program that is setuid or \
    setgid, has file capabilities or may not be read; profile it as root with --pid or --all";

/// How the sources learn of threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Following {
    /// Each thread has perf events, which its children inherit.
    InheritedEvents,
    /// Each CPU has perf events, so a thread that never runs is never reported.
    CpuWideEvents,
    Polling,
}

pub struct Settings {
    /// Whether the sources report switches.
    pub thread_states: bool,
    pub following: Following,
    /// The process in which to show losses that belong to no other.
    pub own_pid: u32,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct Tracker {
    settings: Settings,
    processes: Processes,
    providers: Providers,
    states: ThreadStates,
    unwinding: Unwinding,
    /// The threads outside the profile that have been named, as a waker or as the other end of a wait.
    named_outsiders: FxHashSet<u32>,
    budget: Budget,
    /// What goes into the next batch for the output.
    out: Items,
    /// Each with the time up to which it wants everything.
    flushes: Vec<(u64, Flush)>,
    started_ns: u64,
    swept_ns: u64,
    forwarded_ns: u64,
}

impl Tracker {
    pub fn new(
        settings: Settings,
        system: impl System + 'static,
        stack_roots: Arc<StackRoots>,
        budget: Budget,
    ) -> Self {
        let started_ns = system.now_ns();
        Self {
            processes: Processes::new(Box::new(system), Binaries::new(settings.debug_dirs.clone())),
            settings,
            providers: Providers::default(),
            states: ThreadStates::default(),
            unwinding: Unwinding::new(stack_roots, budget.clone()),
            named_outsiders: FxHashSet::default(),
            budget,
            out: Items::default(),
            flushes: Vec::new(),
            started_ns,
            swept_ns: started_ns,
            forwarded_ns: 0,
        }
    }

    /// Applies a batch that has everything from before `now_ns`.
    pub fn replay(&mut self, batch: &mut Batch, flushes: Vec<Flush>, now_ns: u64) {
        for (&loss, &count) in &batch.losses {
            self.out.count_loss(self.settings.own_pid, loss, count);
        }
        if batch.losses.contains_key(&Loss::QueueFullForStates) {
            self.processes.missed_records();
        }
        // The sort is stable, and fast on what is already a few sorted runs.
        batch.events.sort_by_key(|event| event.time_ns);
        self.unwinding.fetch_answers(&mut self.processes);
        for event in &batch.events {
            self.unwinding.apply_answers(event.time_ns, &mut self.processes, &mut self.out);
            self.apply(event, &batch.stacks);
        }
        self.unwinding.apply_answers(now_ns, &mut self.processes, &mut self.out);
        self.unwinding.give_up_overdue(now_ns, &mut self.out);
        if flushes.iter().any(|flush| flush.is_last) {
            self.states.finish(now_ns, &mut self.out.schedule);
        }
        self.flushes.extend(flushes.into_iter().map(|flush| (now_ns, flush)));
        if now_ns >= self.swept_ns + SWEEP_EVERY_NS {
            self.swept_ns = now_ns;
            self.processes
                .sweep(now_ns, |tid| self.states.forget(tid, now_ns, &mut self.out.schedule));
        }
    }

    pub fn add_items(&mut self, items: impl IntoIterator<Item = Item>) {
        self.out.list.extend(items);
    }

    /// The next batch for the output, if one is due.
    pub fn take_due(&mut self, now_ns: u64) -> Option<unwound::Batch> {
        let oldest_pending_ns = self.unwinding.oldest_pending_ns().unwrap_or(u64::MAX);
        let ready = self.flushes.extract_if(.., |(wanted_ns, _)| *wanted_ns < oldest_pending_ns);
        let flushes: Vec<_> = ready.map(|(_, flush)| flush).collect();
        let has_new_code = now_ns < self.processes.mapped_ns + SECOND_NS;
        let period_ns = if has_new_code { FORWARD_NEW_CODE_EVERY_NS } else { FORWARD_EVERY_NS };
        let is_due = now_ns >= self.forwarded_ns + period_ns || self.out.bytes() >= FORWARD_BYTES;
        if flushes.is_empty() && (self.out.is_empty() || !is_due) {
            return None;
        }
        self.forwarded_ns = now_ns;
        Some(unwound::Batch {
            time_ns: now_ns,
            _charge: self.budget.charge(size_of::<unwound::Batch>() + self.out.bytes()),
            items: self.out.take(),
            running_ns: self.states.running_ns(now_ns),
            flushes,
        })
    }

    fn apply(&mut self, event: &Event, stacks: &Stacks) {
        let Event { time_ns, pid, tid, cpu, ref body } = *event;
        // The idle task and outsiders to our pid namespace are 0, and a reaped thread is -1.
        let has_ids = pid.cast_signed() > 0 && tid.cast_signed() > 0;
        let (processes, out) = (&mut self.processes, &mut self.out);
        match *body {
            Body::RecordsMissed => processes.missed_records(),
            Body::Throttled => out.list.push(Item::Throttled),
            Body::Missing(ref missing) => {
                out.list.push(Item::Missing { time_ns, missing: missing.clone() })
            }
            Body::Woke { tid: woken, cpu, from_interrupt } => {
                let wakeup = Wakeup { cpu, waker: (has_ids && !from_interrupt).then_some(tid) };
                if self.states.wake(woken, wakeup, time_ns, &mut out.schedule)
                    && wakeup.waker.is_some()
                {
                    self.name_outsider(pid, tid);
                }
            }
            Body::Stack(_) if !has_ids => out.count_loss(self.settings.own_pid, Loss::NoThread, 1),
            _ if !has_ids => {}
            Body::Stack(index) => {
                let raw = stacks.get(index);
                if raw.perf_event == 0 {
                    processes.thread(pid, tid, out);
                } else if self.settings.following == Following::CpuWideEvents {
                    // A CPU has one event at a time, but gets another after it has been offline.
                    self.seen_running(event);
                } else if !self.seen_running(event).counts_samples_of(raw.perf_event, cpu, raw.kind)
                {
                    return;
                }
                self.unwinding.take(event, &raw, &mut self.processes, &mut self.out);
                if let Some(peer) = raw.wait.and_then(|details| details.wait.peer_pid) {
                    self.name_outsider(peer, peer);
                }
            }
            Body::Provider(ref report) => {
                self.providers.apply(event, report, (processes, &mut self.unwinding), out)
            }
            Body::Memory(ref memory) => {
                processes.thread(pid, tid, out);
                out.list.push(Item::Memory { pid, time_ns, memory: **memory });
            }
            Body::Found => {
                processes.thread(pid, tid, out).is_followed = true;
                processes.ask_for_maps(pid, time_ns);
            }
            Body::FoundBlocked => {
                if !std::mem::replace(&mut processes.thread(pid, tid, out).has_history, true) {
                    self.states.find_blocked(tid, cpu, time_ns, &mut out.schedule);
                }
            }
            Body::Forked { parent_pid, parent_tid } => {
                self.states.forget(tid, time_ns, &mut out.schedule);
                processes.fork((pid, tid), (parent_pid, parent_tid), time_ns, out);
                // The parent's next children may not live long enough to be asked themselves.
                if processes.get(parent_pid).is_some_and(|parent| !parent.maps_known) {
                    processes.ask_for_maps(parent_pid, time_ns);
                }
            }
            Body::Executed(ref name) => {
                for ended in processes.exec(pid, name, time_ns, out) {
                    // From `time_ns` on, the tid belongs to the new program.
                    self.states.leave(
                        ended,
                        ThreadState::DEAD,
                        time_ns.saturating_sub(1),
                        &mut out.schedule,
                    );
                }
                self.seen_running(event);
            }
            Body::Renamed(ref name) => processes.rename(pid, tid, name, out),
            Body::Exited => self.exit(event),
            Body::Mapped(ref mapping) => processes.map(pid, &mapping.code(), time_ns, out),
            Body::Maps(ref text) => processes.apply_maps(pid, text, time_ns, out),
            // Nearly all events are switches of known threads, which need no look at the processes.
            Body::SwitchedIn if self.states.knows(tid) => {
                self.states.enter(tid, cpu, time_ns, &mut out.schedule)
            }
            Body::SwitchedIn => _ = self.seen_running(event),
            Body::SwitchedOut { preempted } => {
                if !self.states.knows(tid) {
                    self.seen_running(event);
                }
                let state = if preempted { ThreadState::RUNNING } else { ThreadState::BLOCKED };
                self.states.leave(tid, state, time_ns, &mut self.out.schedule);
            }
        }
    }

    fn exit(&mut self, event: &Event) {
        let Event { time_ns, pid, tid, .. } = *event;
        // In the middle of a privileged `exec`, the kernel takes the thread's own perf events away, and
        // reports that as an exit.
        match (self.processes.name_if_unmapped(pid), self.settings.following) {
            (None, _) | (_, Following::Polling) => {}
            (Some(_), Following::CpuWideEvents) => return,
            (Some(name), Following::InheritedEvents) => {
                let missing =
                    Missing::new(format!("the samples of {name} (pid {pid})"), PRIVILEGED_EXEC);
                let missing = Box::new(Missing { from_ns: Some(time_ns), ..missing });
                self.out.list.push(Item::Missing { time_ns, missing });
            }
        }
        self.seen_running(event);
        self.states.leave(tid, ThreadState::DEAD, time_ns, &mut self.out.schedule);
        let lists_all_threads = self.settings.following != Following::CpuWideEvents;
        self.processes.exit((pid, tid), time_ns, lists_all_threads, &mut self.out);
    }

    /// Takes an event as proof that its thread has the CPU.
    fn seen_running(&mut self, event: &Event) -> &mut Thread {
        let thread = self.processes.thread(event.pid, event.tid, &mut self.out);
        thread.is_followed = true;
        let since_ns = match (std::mem::replace(&mut thread.has_history, true), &event.body) {
            // The thread has its CPU already, or this is a second report of the same switch.
            (true, Body::SwitchedOut { .. }) => return thread,
            (true, _) | (false, Body::SwitchedIn) => event.time_ns,
            (false, _) => self.started_ns,
        };
        if self.settings.thread_states && !thread.has_exited {
            self.states.enter(event.tid, event.cpu, since_ns, &mut self.out.schedule);
        }
        thread
    }

    fn name_outsider(&mut self, pid: u32, tid: u32) {
        if self.processes.get(pid).is_some() || !self.named_outsiders.insert(tid) {
            return;
        }
        if self.named_outsiders.len() > MAX_NAMED_OUTSIDERS {
            self.named_outsiders.clear();
        }
        let name = |tid| self.processes.system.thread_name(pid, tid);
        self.out.list.extend(name(pid).map(|name| Item::ProcessName { pid, name }));
        self.out.list.push(Item::ThreadName { pid, tid, name: name(tid).unwrap_or_default() });
    }
}
