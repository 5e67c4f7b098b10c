//! The thread that replays records in time order, and so unwinds each sample against the code that
//! its process had mapped at that moment.

mod maps;
mod processes;
mod samples;
mod states;

pub use states::Switch;

use crate::binary::Registry;
use crate::output::{self, Item};
use crate::queue::{Budget, Queue, take_contents};
use crate::reader::{self, Flush};
use crate::record::{Body, MappedCode, Record};
use crate::space::Mapping;
use crate::stack_roots::StackRoots;
use crate::sys::{self, SECOND_NS};
use crate::unwind::Unwinder;
use crate::{Error, Loss, OpenMaps};
use fxtrace_format::record::ThreadState;
use maps::{Answer, MapsReader};
use processes::Processes;
use states::ThreadStates;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each batch that is passed on wakes the next thread, the manager and its sink.
const FORWARD_EVERY_NS: u64 = 250_000_000;
/// For a second after code is mapped, so that its names are read before the file can be written over.
const FORWARD_NEW_CODE_EVERY_NS: u64 = 25_000_000;
const SWEEP_EVERY_NS: u64 = SECOND_NS;

pub struct Tracker {
    processes: Processes,
    states: ThreadStates,
    binaries: Registry,
    unwinder: Unwinder,
    stack_roots: Arc<StackRoots>,
    maps: MapsReader,
    /// Maps that were read later than the records replayed so far.
    early_answers: Vec<Answer>,
    waiting: samples::Waiting,
    /// Each with the time up to which it wants everything.
    flushes: Vec<(u64, Flush)>,
    budget: Budget,
    trace_self: bool,
    started_ns: u64,
    swept_ns: u64,
    /// What goes into the next batch for the output.
    items: Vec<Item>,
    addresses: Vec<u64>,
    losses: BTreeMap<(u32, Loss), u64>,
    forwarded_ns: u64,
    /// When code was last mapped.
    mapped_ns: u64,
}

impl Tracker {
    pub fn new(
        open_maps: Option<OpenMaps>,
        chain_limit: usize,
        stack_roots: Arc<StackRoots>,
        budget: Budget,
        trace_self: bool,
    ) -> Result<Self, Error> {
        let started_ns = sys::now_ns();
        Ok(Self {
            processes: Processes::default(),
            states: ThreadStates::default(),
            binaries: Registry::new(),
            unwinder: Unwinder::new(chain_limit),
            stack_roots,
            maps: MapsReader::start(open_maps)?,
            early_answers: Vec::new(),
            waiting: samples::Waiting::default(),
            flushes: Vec::new(),
            budget,
            trace_self,
            started_ns,
            swept_ns: started_ns,
            items: Vec::new(),
            addresses: Vec::new(),
            losses: BTreeMap::new(),
            forwarded_ns: 0,
            mapped_ns: 0,
        })
    }

    pub fn run(mut self, input: &Queue<reader::Batch>, next: &Queue<output::Batch>) {
        let thread = sys::this_thread();
        for batch in input.consume() {
            let (began_ns, round_ns, reader) =
                (sys::now_ns(), batch.round_ns.clone(), batch.reader);
            let (records, queued_bytes) = (batch.entries.len(), self.budget.used());
            self.replay(batch);
            if self.trace_self && records > 0 {
                let count = records as u64;
                self.items.extend([
                    Item::OwnSpan {
                        name: "read rings",
                        thread: reader,
                        time_ns: round_ns.clone(),
                        count,
                    },
                    Item::OwnSpan {
                        name: "unwind",
                        thread,
                        time_ns: began_ns..sys::now_ns(),
                        count,
                    },
                    Item::QueueSize { time_ns: began_ns, bytes: queued_bytes as u64 },
                ]);
            }
            self.forward(round_ns.start, next);
        }
    }

    fn replay(&mut self, mut batch: reader::Batch) {
        let now_ns = batch.round_ns.start;
        for (pid, tid) in batch.requests.attached {
            self.processes.thread(pid, tid, &mut self.items);
            self.ask_for_maps(pid, now_ns);
        }
        for (&loss, &count) in &batch.losses {
            self.count_loss(std::process::id(), loss, count);
        }
        if batch.losses.keys().any(|loss| matches!(loss, Loss::QueueFullForStates | Loss::RingFull))
        {
            self.processes.missed_records();
        }
        // The sort is stable, and fast on what is already a few sorted runs.
        batch.entries.sort_by_key(|entry| entry.time_ns);
        self.early_answers.extend(self.maps.answers.try_iter());
        for entry in batch.entries {
            self.apply_answers(entry.time_ns);
            let words = &batch.words[entry.words];
            if let Some(record) = Record::parse(words) {
                self.apply(record, entry.cpu, words);
            }
        }
        let _ = batch.recycle.try_send(batch.words);
        self.apply_answers(now_ns);
        self.give_up_waiting(now_ns);
        if batch.requests.flushes.iter().any(|flush| flush.totals.is_some()) {
            self.states.finish(now_ns);
        }
        self.flushes.extend(batch.requests.flushes.into_iter().map(|flush| (now_ns, flush)));
        if now_ns >= self.swept_ns + SWEEP_EVERY_NS {
            self.swept_ns = now_ns;
            self.processes.sweep(now_ns);
            self.binaries.sweep(now_ns);
        }
    }

    fn apply(&mut self, record: Record, cpu: u16, words: &[u64]) {
        let Record { time_ns, pid, tid, ref body } = record;
        // The idle task and outsiders to our pid namespace are 0, and a reaped thread is -1.
        let has_ids = pid.cast_signed() > 0 && tid.cast_signed() > 0;
        match *body {
            Body::Lost(count) => {
                self.count_loss(std::process::id(), Loss::RingFull, count);
                self.processes.missed_records();
            }
            Body::Throttled => self.items.push(Item::Throttled),
            Body::Sample(_) if !has_ids => self.count_loss(std::process::id(), Loss::NoThread, 1),
            _ if !has_ids => {}
            Body::Sample(ref sample) => {
                if self.seen_running(&record, cpu).is_own_source(cpu, sample.source) {
                    self.take_sample(&record, sample, cpu, words);
                }
            }
            Body::Mapped(ref code) => self.map(pid, code, time_ns),
            Body::Named { name, by_exec } => {
                if by_exec {
                    self.processes.exec(pid, time_ns);
                    self.states.enter(tid, cpu, time_ns);
                }
                self.processes.rename(pid, tid, name, &mut self.items);
            }
            Body::Forked { parent_pid, parent_tid } => {
                self.processes.fork((pid, tid), (parent_pid, parent_tid), time_ns, &mut self.items);
                // Its next children may not live long enough to be asked themselves.
                if self.processes.get(parent_pid).is_some_and(|parent| !parent.maps_known) {
                    self.ask_for_maps(parent_pid, time_ns);
                }
            }
            Body::Exited => {
                self.seen_running(&record, cpu).exited_ns = Some(time_ns);
                self.states.leave(tid, ThreadState::DEAD, time_ns);
            }
            Body::SwitchedIn => {
                self.processes.thread(pid, tid, &mut self.items).has_history = true;
                self.seen_running(&record, cpu);
            }
            Body::SwitchedOut { preempted } => {
                self.seen_running(&record, cpu);
                let state = if preempted { ThreadState::RUNNING } else { ThreadState::BLOCKED };
                self.states.leave(tid, state, time_ns);
            }
        }
    }

    /// Takes a record as proof that its thread has the CPU.
    fn seen_running(&mut self, record: &Record, cpu: u16) -> &mut processes::Thread {
        let thread = self.processes.thread(record.pid, record.tid, &mut self.items);
        let had_history = std::mem::replace(&mut thread.has_history, true);
        let is_repeat = had_history && matches!(record.body, Body::SwitchedOut { .. });
        if thread.exited_ns.is_none() && !is_repeat {
            let since_ns = if had_history { record.time_ns } else { self.started_ns };
            self.states.enter(record.tid, cpu, since_ns);
        }
        thread
    }

    fn map(&mut self, pid: u32, code: &MappedCode, time_ns: u64) {
        self.mapped_ns = time_ns;
        let binary = self.binaries.binary(pid, code, time_ns);
        let mapping = Mapping { range: code.range.clone(), file_offset: code.file_offset, binary };
        Arc::make_mut(&mut self.processes.process(pid, &mut self.items).space).map(mapping);
    }

    fn count_loss(&mut self, pid: u32, loss: Loss, count: u64) {
        *self.losses.entry((pid, loss)).or_default() += count;
    }

    fn forward(&mut self, now_ns: u64, next: &Queue<output::Batch>) {
        let oldest_waiting_ns = self.waiting.oldest_ns().unwrap_or(u64::MAX);
        let ready = self.flushes.extract_if(.., |(wanted_ns, _)| *wanted_ns <= oldest_waiting_ns);
        let flushes: Vec<_> = ready.map(|(_, flush)| flush).collect();
        let is_empty =
            self.items.is_empty() && self.states.switches.is_empty() && self.losses.is_empty();
        let has_new_code = now_ns < self.mapped_ns + SECOND_NS;
        let period_ns = if has_new_code { FORWARD_NEW_CODE_EVERY_NS } else { FORWARD_EVERY_NS };
        if flushes.is_empty() && (is_empty || now_ns < self.forwarded_ns + period_ns) {
            return;
        }
        self.forwarded_ns = now_ns;
        let (items, addresses) =
            (take_contents(&mut self.items), take_contents(&mut self.addresses));
        let switches = take_contents(&mut self.states.switches);
        let bytes = size_of_val(&*items) + size_of_val(&*addresses) + size_of_val(&*switches);
        next.push(output::Batch {
            time_ns: now_ns,
            items,
            addresses,
            switches,
            losses: std::mem::take(&mut self.losses),
            cpu_ns: self.states.cpu_ns(now_ns),
            flushes,
            _charge: self.budget.charge(size_of::<output::Batch>() + bytes),
        });
    }
}
