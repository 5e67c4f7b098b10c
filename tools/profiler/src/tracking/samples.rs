//! Unwinds a sample at once if its process's maps allow, and otherwise keeps it until they are read.
//!
//! Maps that were read at some moment are applied when the replay reaches that moment, and only if
//! the pid has not passed to another program by then.

use super::Tracker;
use super::maps::{Answer, Request};
use crate::output::{Item, Unwound};
use crate::queue::Charge;
use crate::record::{Body, Record, Sample};
use crate::space::AddressSpace;
use crate::sys::SECOND_NS;
use crate::unwind::End;
use crate::{Loss, procfs};
use std::collections::VecDeque;
use std::sync::Arc;

/// How long samples wait for their process's maps.
const MAPS_TIMEOUT_NS: u64 = 2 * SECOND_NS;
/// A process's maps are read at most this often.
const ASK_EVERY_NS: u64 = SECOND_NS;

struct WaitingSample {
    time_ns: u64,
    cpu: u16,
    request: Request,
    words: Box<[u64]>,
    /// What to unwind against if no maps come. Without it, the sample is then skipped.
    fallback: Option<Arc<AddressSpace>>,
    _charge: Charge,
}

/// Oldest first.
#[derive(Default)]
pub struct Waiting {
    samples: VecDeque<WaitingSample>,
    bytes: usize,
}

impl Waiting {
    pub fn oldest_ns(&self) -> Option<u64> {
        self.samples.front().map(|sample| sample.time_ns)
    }
}

impl Tracker {
    pub(super) fn take_sample(
        &mut self,
        record: &Record,
        sample: &Sample,
        cpu: u16,
        words: &[u64],
    ) {
        let process = self.processes.process(record.pid, &mut self.items);
        let space = process.space.clone();
        let has_user_frames = sample.registers.is_some() || !sample.user_chain.is_empty();
        if process.is_loading
            && !sample.kernel_chain.is_empty()
            && sample.user_chain.first().is_none_or(|leaf| space.find(*leaf).is_none())
        {
            let in_exec = Sample { kernel_chain: sample.kernel_chain, ..Sample::default() };
            let unwound = self.unwind(record, &in_exec, cpu, space);
            return self.items.push(Item::Sample(unwound));
        }
        process.is_loading = false;
        if has_user_frames && !process.maps_known {
            if !self.wait_for_maps(record, cpu, words, None) {
                self.count_loss(record.pid, Loss::NoMaps, 1);
            }
            return;
        }
        let may_be_stale = has_user_frames && process.may_be_stale;
        let unwound = self.unwind(record, sample, cpu, space);
        if (unwound.end == End::UnknownAddress || may_be_stale)
            && self.wait_for_maps(record, cpu, words, Some(unwound.space.clone()))
        {
            return self.addresses.truncate(unwound.addresses.start);
        }
        self.items.push(Item::Sample(unwound));
    }

    /// Asks, unless that was done a moment ago or is still under way.
    pub(super) fn ask_for_maps(&mut self, pid: u32, now_ns: u64) {
        let Some(process) = self.processes.get(pid) else { return };
        if !process.awaits_answer
            && process.asked_ns.is_none_or(|asked_ns| now_ns >= asked_ns + ASK_EVERY_NS)
        {
            (process.asked_ns, process.awaits_answer) = (Some(now_ns), true);
            self.maps.request(Request { pid, image: process.image });
        }
    }

    pub(super) fn apply_answers(&mut self, until_ns: u64) {
        while let Some(index) =
            self.early_answers.iter().position(|answer| answer.time_ns <= until_ns)
        {
            let answer = self.early_answers.swap_remove(index);
            let space = self.apply_answer(&answer);
            let samples = std::mem::take(&mut self.waiting.samples).into_iter();
            let (answered, others) =
                samples.partition(|it| it.request.image == answer.request.image);
            self.waiting.samples = others;
            for sample in answered {
                self.end_wait(sample, space.clone());
            }
        }
    }

    pub(super) fn give_up_waiting(&mut self, now_ns: u64) {
        let is_overdue = |sample: &mut WaitingSample| now_ns >= sample.time_ns + MAPS_TIMEOUT_NS;
        while let Some(sample) = self.waiting.samples.pop_front_if(is_overdue) {
            self.end_wait(sample, None);
        }
    }

    /// The process's address space, if the answer added to it.
    fn apply_answer(&mut self, answer: &Answer) -> Option<Arc<AddressSpace>> {
        let Request { pid, image } = answer.request;
        let process = self.processes.get(pid).filter(|process| process.image == image)?;
        process.awaits_answer = false;
        let text = answer.text.as_ref()?;
        (process.maps_known, process.may_be_stale) = (true, false);
        for code in procfs::executable_mappings(text) {
            // A file that is already open must not give way to one that can no longer be found.
            let known = self.processes.get(pid)?.space.find(code.range.start);
            if !known.is_some_and(|known| known.is_readable_as(&code)) {
                self.map(pid, &code, answer.time_ns);
            }
        }
        Some(self.processes.get(pid)?.space.clone())
    }

    /// False if no answer is coming in time, or if there is no room to wait.
    fn wait_for_maps(
        &mut self,
        record: &Record,
        cpu: u16,
        words: &[u64],
        fallback: Option<Arc<AddressSpace>>,
    ) -> bool {
        let Record { time_ns, pid, .. } = *record;
        self.ask_for_maps(pid, time_ns);
        let process = self.processes.process(pid, &mut self.items);
        let is_timely =
            process.asked_ns.is_some_and(|asked_ns| time_ns < asked_ns + MAPS_TIMEOUT_NS);
        // Most of the queue stays free for the processes whose maps are known.
        if !(process.awaits_answer && is_timely) || self.waiting.bytes > self.budget.cap / 2 {
            return false;
        }
        self.waiting.bytes += size_of_val(words);
        self.waiting.samples.push_back(WaitingSample {
            time_ns,
            cpu,
            request: Request { pid, image: process.image },
            words: words.into(),
            fallback,
            _charge: self.budget.charge(size_of_val(words)),
        });
        true
    }

    fn end_wait(&mut self, waiting: WaitingSample, space: Option<Arc<AddressSpace>>) {
        self.waiting.bytes -= size_of_val(&*waiting.words);
        if let Some(space) = space.or(waiting.fallback)
            && let Some(record) = Record::parse(&waiting.words)
            && let Body::Sample(sample) = &record.body
        {
            let unwound = self.unwind(&record, sample, waiting.cpu, space);
            self.items.push(Item::Sample(unwound));
        } else {
            self.count_loss(waiting.request.pid, Loss::NoMaps, 1);
        }
    }

    fn unwind(
        &mut self,
        record: &Record,
        sample: &Sample,
        cpu: u16,
        space: Arc<AddressSpace>,
    ) -> Unwound {
        let start = self.addresses.len();
        let calls =
            sample.kernel_chain.iter().skip(1).map(|return_address| return_address.wrapping_sub(1));
        self.addresses.extend(sample.kernel_chain.first().copied().into_iter().chain(calls));
        let end = self.unwinder.unwind(sample, &space, &mut self.addresses);
        let Record { time_ns, pid, tid, .. } = *record;
        if let Some(root) = self.unwinder.take_root() {
            self.stack_roots.remember(pid, tid, root);
        }
        let (addresses, kernel_frames) = (start..self.addresses.len(), sample.kernel_chain.len());
        Unwound { time_ns, pid, tid, cpu, space, addresses, kernel_frames, end }
    }
}
