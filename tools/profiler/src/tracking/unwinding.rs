//! Unwinds a stack at once if its process's maps allow, and otherwise keeps it until they are read.
//!
//! Maps that were read at some moment are applied when the replay reaches that moment, and only if
//! the pid has not passed to another program by then.

use super::maps::{Answer, Request};
use super::processes::Processes;
use crate::loss::Loss;
use crate::queue::{Budget, Charge};
use crate::source::{Body, Event, RawSample, StackRoots, Stacks};
use crate::unwound::{Header, Item, Items, Sample};
use fxtrace_symbols::{AddressSpace, End, RawStack, Unwinder};
use std::collections::VecDeque;
use std::sync::Arc;

/// How long stacks wait for their process's maps.
const MAPS_TIMEOUT_NS: u64 = 2_000_000_000;

struct Pending {
    event: Event,
    image: u64,
    /// Holds this one stack.
    copy: Stacks,
    /// What to unwind against if no maps come. Without it, the stack is then skipped.
    fallback: Option<Arc<AddressSpace>>,
    _charge: Charge,
}

pub struct Unwinding {
    unwinder: Unwinder,
    stack_roots: Arc<StackRoots>,
    budget: Budget,
    /// Oldest first.
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    /// Maps that were read later than the events replayed so far.
    early_answers: Vec<Answer>,
}

impl Unwinding {
    pub fn new(stack_roots: Arc<StackRoots>, budget: Budget) -> Self {
        let (pending, pending_bytes, early_answers) = Default::default();
        Self {
            unwinder: Unwinder::new(),
            stack_roots,
            budget,
            pending,
            pending_bytes,
            early_answers,
        }
    }

    /// The time of the oldest stack that awaits its maps.
    pub fn oldest_pending_ns(&self) -> Option<u64> {
        self.pending.front().map(|pending| pending.event.time_ns)
    }

    pub fn take(
        &mut self,
        event: &Event,
        raw: &RawSample,
        processes: &mut Processes,
        out: &mut Items,
    ) {
        let process = processes.process(event.pid, out);
        if let Some(earlier) =
            process.earlier_space.as_ref().filter(|_| event.time_ns < process.started_ns)
        {
            let sample = self.unwind(event, raw, earlier.clone(), out);
            return out.list.push(Item::Sample(sample));
        }
        process.is_fresh_fork = false;
        let space = process.space.clone();
        if process.is_loading
            && !raw.kernel_chain.is_empty()
            && raw.user.chain.first().is_none_or(|leaf| !space.contains(*leaf))
        {
            let in_exec = RawSample { user: RawStack::default(), ..*raw };
            let sample = self.unwind(event, &in_exec, space, out);
            return out.list.push(Item::Sample(sample));
        }
        process.is_loading = false;
        let has_user_frames = raw.user.registers.is_some() || !raw.user.chain.is_empty();
        if has_user_frames && !process.maps_known {
            if !self.await_maps(event, raw, None, processes) {
                out.count_loss(event.pid, Loss::NoMaps, 1);
            }
            return;
        }
        let may_be_stale = has_user_frames && process.may_be_stale;
        let sample = self.unwind(event, raw, space, out);
        if (sample.end == End::UnknownAddress || may_be_stale)
            && self.await_maps(event, raw, Some(sample.space.clone()), processes)
        {
            return out.addresses.truncate(sample.addresses.start);
        }
        out.list.push(Item::Sample(sample));
    }

    /// Takes a provider's stack, with the address space that the provider has reported, if any. That lacks
    /// code that was generated since, which the process's own maps may have.
    pub fn take_own(
        &mut self,
        event: &Event,
        raw: &RawSample,
        reported: Option<&Arc<AddressSpace>>,
        processes: &mut Processes,
        out: &mut Items,
    ) {
        let Some(space) = reported else { return self.take(event, raw, processes, out) };
        let sample = self.unwind(event, raw, space.clone(), out);
        if sample.end == End::UnknownAddress {
            if processes.process(event.pid, out).maps_known {
                out.addresses.truncate(sample.addresses.start);
                return self.take(event, raw, processes, out);
            } else if self.await_maps(event, raw, Some(space.clone()), processes) {
                return out.addresses.truncate(sample.addresses.start);
            }
        }
        out.list.push(Item::Sample(sample));
    }

    pub fn fetch_answers(&mut self, processes: &mut Processes) {
        self.early_answers.extend(std::iter::from_fn(|| processes.system.next_answer()));
    }

    /// Applies the maps that were read by `until_ns`, and unwinds the stacks that awaited them.
    #[inline(always)]
    pub fn apply_answers(&mut self, until_ns: u64, processes: &mut Processes, out: &mut Items) {
        if !self.early_answers.is_empty() {
            self.apply_early_answers(until_ns, processes, out);
        }
    }

    fn apply_early_answers(&mut self, until_ns: u64, processes: &mut Processes, out: &mut Items) {
        while let Some(index) = self.early_answers.iter().position(|it| it.time_ns <= until_ns) {
            let answer = self.early_answers.swap_remove(index);
            let space = apply_answer(&answer, processes, out);
            let all = std::mem::take(&mut self.pending).into_iter();
            let (answered, others) = all.partition(|it| it.image == answer.request.image);
            self.pending = others;
            for pending in answered {
                self.finish(pending, space.clone(), out);
            }
        }
    }

    pub fn give_up_overdue(&mut self, now_ns: u64, out: &mut Items) {
        let is_overdue = |it: &mut Pending| now_ns >= it.event.time_ns + MAPS_TIMEOUT_NS;
        while let Some(pending) = self.pending.pop_front_if(is_overdue) {
            self.finish(pending, None, out);
        }
    }

    /// False if no answer is coming in time, or if there is no room to wait.
    fn await_maps(
        &mut self,
        event: &Event,
        raw: &RawSample,
        fallback: Option<Arc<AddressSpace>>,
        processes: &mut Processes,
    ) -> bool {
        processes.ask_for_maps(event.pid, event.time_ns);
        let Some(process) = processes.get(event.pid) else { return false };
        let is_timely = process.asked_ns.is_some_and(|it| event.time_ns < it + MAPS_TIMEOUT_NS);
        // Most of the queue stays free for the processes whose maps are known.
        if !(process.awaits_answer && is_timely) || self.pending_bytes > self.budget.cap / 2 {
            return false;
        }
        let mut copy = Stacks::default();
        copy.push(raw);
        self.pending_bytes += copy.bytes();
        let (event, image, _charge) =
            (event.clone(), process.image, self.budget.charge(copy.bytes()));
        self.pending.push_back(Pending { event, image, copy, fallback, _charge });
        true
    }

    fn finish(&mut self, pending: Pending, space: Option<Arc<AddressSpace>>, out: &mut Items) {
        self.pending_bytes -= pending.copy.bytes();
        let Some(space) = space.or(pending.fallback) else {
            return out.count_loss(pending.event.pid, Loss::NoMaps, 1);
        };
        let sample = self.unwind(&pending.event, &pending.copy.get(0), space, out);
        out.list.push(Item::Sample(sample));
    }

    fn unwind(
        &mut self,
        event: &Event,
        raw: &RawSample,
        space: Arc<AddressSpace>,
        out: &mut Items,
    ) -> Sample {
        let Event { time_ns, pid, tid, cpu, .. } = *event;
        let start = out.addresses.len();
        let calls = raw.kernel_chain.iter().skip(1).map(|returned_to| returned_to.wrapping_sub(1));
        out.addresses.extend(raw.kernel_chain.first().copied().into_iter().chain(calls));
        let end = self.unwinder.unwind(&raw.user, &space, &mut out.addresses);
        if let Some(root) = self.unwinder.take_root() {
            self.stack_roots.remember(pid, tid, root);
        }
        let header = Header {
            time_ns: time_ns.saturating_sub(raw.wait.map_or(0, |it| it.wait.length_ns)),
            pid,
            tid,
            cpu,
            kind: raw.kind,
            weight: raw.weight,
            wait: raw.wait.cloned().map(Box::new),
            block: if let Body::Provider(it) = &event.body {
                it.block().map(Box::new)
            } else {
                None
            },
        };
        let (addresses, kernel_frames) = (start..out.addresses.len(), raw.kernel_chain.len());
        Sample { header, space, addresses, kernel_frames, end }
    }
}

/// The process's address space, if the answer added to it.
fn apply_answer(
    answer: &Answer,
    processes: &mut Processes,
    out: &mut Items,
) -> Option<Arc<AddressSpace>> {
    let Request { pid, image } = answer.request;
    processes.get(pid).filter(|process| process.image == image)?.awaits_answer = false;
    processes.apply_maps(pid, answer.text.as_ref()?, answer.time_ns, out);
    Some(processes.get(pid)?.space.clone())
}
