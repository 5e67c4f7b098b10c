//! A piece of a feed, decoded.

use crate::lifetimes::Lifetimes;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::ids::{is_notes_track, notes_track};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{
    AnyRefs, Argument, Arguments, Event, KernelObject, Record, Thread, ThreadRef, Value,
    split_records,
};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::Sample;
use fxtrace_format::words::WORD_BYTES;

/// Records that need no tables, samples, and switches.
#[derive(Default)]
pub(crate) struct FeedBatch {
    pub records: Vec<u64>,
    pub samples: Vec<Sample>,
    pub schedule: Vec<ScheduleEvent>,
    /// About how much memory the batch keeps alive.
    pub bytes: usize,
    /// How much of that is the stacks and frames that the batch defined.
    pub defined_bytes: usize,
    pub last_ns: u64,
}

impl FeedBatch {
    pub fn of_records(records: Vec<u64>) -> Self {
        Self { bytes: records.len() * WORD_BYTES, records, ..Self::default() }
    }

    pub fn records(&self) -> impl Iterator<Item = (Record<'_>, &[u64])> {
        split_records(&self.records)
            .filter_map(|words| Some((Record::decode(words, &AnyRefs).ok()?, words)))
    }

    pub fn write(&self, writer: &mut TraceWriter) {
        // The writer refuses what would break Perfetto, and only the feed's own recording lacks it.
        self.records().for_each(|(record, _)| _ = writer.write_inline(&record));
        self.schedule.iter().for_each(|event| _ = writer.write_schedule(event));
        self.samples.iter().for_each(|sample| writer.write_sample(sample));
    }

    /// Replaces the kernel's ids with the trace's. `name_times` has a time for each name record.
    pub fn translate(&mut self, lifetimes: &mut Lifetimes, name_times: &[u64]) {
        // Samples come first, since a fork that has a sample is a process of its own.
        for sample in &mut self.samples {
            let others = sample
                .wait
                .iter_mut()
                .flat_map(|it| it.peer_pid.iter_mut().chain(&mut it.holder_tid));
            others.for_each(|id| *id = lifetimes.at((*id).into(), sample.time_ns) as u32);
            let mut sampled = |id: u32| lifetimes.sampled_at(id.into(), sample.time_ns) as u32;
            (sample.pid, sample.tid) = (sampled(sample.pid), sampled(sample.tid));
        }
        let (mut records, mut name_times) =
            (Vec::with_capacity(self.records.len()), name_times.iter());
        for (record, _) in self.records() {
            let _ = match record {
                Record::Event(event @ Event { thread: ThreadRef::Inline(thread), .. }) => {
                    let mut id = |id| lifetimes.at(id, event.timestamp);
                    let (thread, arguments) =
                        (with_ids(thread, &mut id).into(), with_koids(event.arguments, id));
                    Event { thread, arguments: Arguments::new(&arguments), ..event }
                        .encode(&mut records)
                }
                Record::KernelObject(object) => {
                    let time_ns = name_times.next().copied().unwrap_or_default();
                    let mut id = |id| lifetimes.at(id, time_ns);
                    let thread =
                        Thread { pid: process_of(&object, &Tables::default()), tid: object.koid };
                    let (koid, arguments) =
                        (with_ids(thread, &mut id).tid, with_koids(object.arguments, id));
                    let arguments = Arguments::new(&arguments);
                    let name = lifetimes
                        .provider_name(koid)
                        .filter(|_| object.kind == KernelObject::PROCESS);
                    let name = name.map_or(object.name, Into::into);
                    Record::KernelObject(KernelObject { koid, name, arguments, ..object })
                        .encode(&mut records)
                }
                _ => Ok(()),
            };
        }
        self.records = records;
        let mut at = lifetimes.cached_at();
        for event in &mut self.schedule {
            *event = event.map_tids(|tid| Some(at(tid, event.time_ns))).unwrap_or(*event);
        }
        // A circular buffer may keep the batch for a long time.
        self.schedule.shrink_to_fit();
    }
}

fn with_ids(thread: Thread, mut id: impl FnMut(u64) -> u64) -> Thread {
    let pid = id(thread.pid);
    if is_notes_track(thread) { notes_track(pid) } else { Thread { pid, tid: id(thread.tid) } }
}

fn with_koids(arguments: Arguments<'_>, mut id: impl FnMut(u64) -> u64) -> Vec<Argument<'_>> {
    let translated = arguments.iter().map(|argument| match argument.value {
        Value::Koid(koid) => Argument { value: Value::Koid(id(koid)), ..argument },
        _ => argument,
    });
    translated.collect()
}

/// The process that a thread's name record places it in, or 0.
pub(crate) fn process_of(object: &KernelObject, tables: &Tables) -> u64 {
    let pid = tables.argument(object.arguments, KernelObject::PROCESS_ARGUMENT);
    pid.and_then(Value::as_u64).unwrap_or(0)
}
