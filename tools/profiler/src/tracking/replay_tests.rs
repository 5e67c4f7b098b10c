//! Replays recorded perf records through the parser, the tracker and the output, with no kernel.
//!
//! `recorded/record.c` says what the recorded processes did.

use super::maps::{Answer, Request};
use super::system::System;
use super::tracker::{Following, Settings, Tracker};
use crate::cpu_time::CpuTime;
use crate::loss::Loss;
use crate::options::{Options, Sampling, Target};
use crate::output::Output;
use crate::perf::{Layout, Parser, StackLayout};
use crate::queue::Budget;
use crate::source::{Batch, Body, RawSample, WaitDetails};
use crate::summary::Summary;
use crate::unwound::Flush;
use fxtrace_format::Reader;
use fxtrace_format::conventions::{COUNT_ARGUMENT, LOST_SAMPLES, LifetimeChange, Missing};
use fxtrace_format::record::{KernelObject, Record, ThreadState};
use fxtrace_format::schedule::{Change, ScheduleEvent};
use fxtrace_format::stacks::{Kind, Kinds, Sample, SampleDecoder, Wait};
use fxtrace_symbols::RawStack;
use std::sync::{Arc, mpsc};

const PARENT: u32 = 7380;
const HELPER: u32 = 7382;
const CHILD: u32 = 7384;
const PERIOD_NS: u64 = 2_000_000;
const START_NS: u64 = 0x1f8_7aa0_0000;
const END_NS: u64 = START_NS + 30_000_000;
/// How many records, at the start, are about the first `exec`.
const LAUNCH_RECORDS: usize = 3;

/// A machine that has only what a test puts there.
#[derive(Default)]
struct FakeSystem {
    /// The answer to a request for maps. With `None`, no answer comes.
    maps: Option<&'static str>,
    requests: Vec<Request>,
}

impl System for FakeSystem {
    fn now_ns(&self) -> u64 {
        START_NS
    }

    fn thread_name(&self, _: u32, _: u32) -> Option<Vec<u8>> {
        Some(b"from /proc".to_vec())
    }

    fn start_time_ns(&self, _: u32) -> Option<u64> {
        Some(0)
    }

    fn request_maps(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn next_answer(&mut self) -> Option<Answer> {
        let text = Some(self.maps?.into());
        Some(Answer { request: self.requests.pop()?, time_ns: START_NS, text })
    }
}

/// The recorded records from number `first` on, `size` to a batch.
fn recorded(first: usize, size: usize) -> Vec<Batch> {
    let words =
        |line: &str| line.split(' ').map(|it| u64::from_str_radix(it, 16).unwrap()).collect();
    let records: Vec<Vec<u64>> =
        include_str!("../../recorded/family.hex").lines().map(words).collect();
    let (kind, weight) = (Kind::CpuClock, Some(PERIOD_NS));
    let mut parser = Parser::new(Layout::Stacks(StackLayout {
        kind,
        weight,
        chain_limit: 127,
        ..Default::default()
    }));
    let parse = |records: &[Vec<u64>]| {
        let mut batch = Batch::default();
        parser.parse_all(&records.concat(), 0, &mut batch);
        batch
    };
    records[first..].chunks(size).map(parse).collect()
}

/// What the written trace holds.
#[derive(Debug, Default, PartialEq)]
struct Trace {
    /// The starts, ends and names of processes and threads, and what is missing, in file order.
    story: Vec<String>,
    samples: Vec<Sample>,
    schedule: Vec<ScheduleEvent>,
}

impl Trace {
    fn replay(batches: Vec<Batch>, system: FakeSystem) -> Self {
        Self::replay_following(Following::InheritedEvents, batches, system)
    }

    fn replay_following(following: Following, batches: Vec<Batch>, system: FakeSystem) -> Self {
        let settings =
            Settings { thread_states: true, following, own_pid: 1, debug_dirs: Vec::new() };
        let mut tracker = Tracker::new(settings, system, Arc::default(), Budget::new(1 << 20));
        for mut batch in batches {
            let now_ns = batch.events.last().unwrap().time_ns + 1;
            tracker.replay(&mut batch, Vec::new(), now_ns);
        }
        let flush = Flush { is_last: true, cpu_ns: 0, _done: mpsc::channel().0 };
        tracker.replay(&mut Batch::default(), vec![flush], END_NS);
        let much_later_ns = END_NS + 3_000_000_000;
        tracker.replay(&mut Batch::default(), Vec::new(), much_later_ns);

        let options = Options::new(Target::Pids(Vec::new()), Some(Sampling::default()));
        let cpu_time = Arc::new(CpuTime::new(options.target.clone()));
        let (mut output, mut bytes) =
            (Output::new(&options, Summary::new(options.sampling), cpu_time), Vec::new());
        output.write_batch(&mut tracker.take_due(much_later_ns).unwrap());
        output.flush_to(&mut bytes).unwrap();
        Self::read(&bytes)
    }

    fn read(bytes: &[u8]) -> Self {
        let (mut reader, mut decoder) = (Reader::new(bytes), SampleDecoder::new(Kinds::ALL));
        let mut trace = Self::default();
        while let Some(entry) = reader.next().unwrap() {
            let tables = entry.tables;
            if let Some(LifetimeChange { id, starts, .. }) =
                LifetimeChange::from_record(&entry.record, tables)
            {
                trace.story.push(format!("{id} {}", if starts { "starts" } else { "ends" }));
            }
            match entry.record {
                Record::Blob(blob) => decoder.decode(&blob, |it| trace.samples.push(it)).unwrap(),
                Record::Scheduling(record) => {
                    trace.schedule.push(ScheduleEvent::new(&record, tables))
                }
                Record::KernelObject(KernelObject {
                    kind: KernelObject::THREAD,
                    koid: tid @ ..0x4000_0000,
                    name,
                    ..
                }) => {
                    trace.story.push(format!("{tid} is {}", tables.text(name)));
                }
                Record::Event(event) if tables.text(event.name) == LOST_SAMPLES => {
                    let count = tables.argument(event.arguments, COUNT_ARGUMENT).unwrap().as_u64();
                    trace.story.push(format!("{} lost", count.unwrap()));
                }
                Record::Event(event) => {
                    trace.story.extend(Missing::from_event(&event, tables).map(|it| it.what))
                }
                _ => {}
            }
        }
        trace.samples.sort_by_key(|sample| sample.time_ns);
        trace
    }

    /// Each sample's thread, and the binary of its leaf.
    fn leaves(&self) -> Vec<(u32, &str)> {
        self.samples.iter().map(|it| (it.tid, &*it.stack.last().unwrap().module.path)).collect()
    }
}

#[test]
fn each_sample_belongs_to_the_program_of_its_moment() {
    let trace = Trace::replay(recorded(0, usize::MAX), FakeSystem::default());
    let (first, second) = ("/tmp/first", "/tmp/second");
    let expected: [&[_]; 4] = [
        &[(PARENT, first); 2],
        &[(HELPER, first); 3],
        &[(CHILD, second); 2],
        &[(PARENT, second); 2],
    ];
    assert_eq!(trace.leaves(), expected.concat());
    assert!(trace.samples.iter().all(|it| (it.kind, it.weight) == (Kind::CpuClock, PERIOD_NS)));
    // The child's prompt `exec` starts no other lifetime, and the parent's does.
    assert_eq!(
        trace.story.join(", "),
        "7380 starts, 7380 is first, 7382 starts, 7382 is first, 7382 is helper, 7382 ends, \
         7384 starts, 7384 is first, 7384 is second, 7384 ends, 7380 starts, 7380 is second, 7380 ends"
    );
}

#[test]
fn every_run_ends_with_what_its_thread_did_next() {
    let trace = Trace::replay(recorded(0, usize::MAX), FakeSystem::default());
    assert!(trace.schedule.is_sorted_by_key(|event| event.time_ns));
    let (mut running, mut ends) = (std::collections::BTreeMap::new(), Vec::new());
    for event in &trace.schedule {
        let Change::Switch { outgoing, outgoing_state, incoming } = event.change else {
            panic!("{event:?}")
        };
        assert_eq!(running.remove(&event.cpu), outgoing.map(|side| side.tid), "{event:?}");
        ends.extend(outgoing.map(|side| (side.tid as u32, outgoing_state)));
        running.extend(incoming.map(|side| (event.cpu, side.tid)));
    }
    assert!(running.is_empty());
    let (blocked, dead) = (ThreadState::BLOCKED, ThreadState::DEAD);
    assert_eq!(
        ends.into_iter().filter(|(_, state)| !state.is_runnable()).collect::<Vec<_>>(),
        [
            (PARENT, blocked),
            (HELPER, dead),
            (PARENT, blocked),
            (CHILD, dead),
            (PARENT, dead),
            (PARENT, dead)
        ]
    );
}

#[test]
fn the_trace_does_not_depend_on_where_batches_end() {
    let whole = Trace::replay(recorded(0, usize::MAX), FakeSystem::default());
    for size in [1, 2, 7] {
        assert_eq!(Trace::replay(recorded(0, size), FakeSystem::default()), whole);
    }
}

#[test]
fn after_an_attach_samples_wait_for_maps_and_are_counted_if_none_come() {
    let maps = Some("401000-48c000 r-xp 00001000 00:00 1 /nowhere/attached\n");
    let answered =
        Trace::replay(recorded(LAUNCH_RECORDS, 2), FakeSystem { maps, ..Default::default() });
    let attached = [(PARENT, "/nowhere/attached"), (HELPER, "/nowhere/attached")];
    assert_eq!((answered.leaves()[1..3] == attached, answered.samples.len()), (true, 9));
    assert_eq!(answered.story[0], "7380 is from /proc");

    let unanswered = Trace::replay(recorded(LAUNCH_RECORDS, 2), FakeSystem::default());
    assert_eq!(
        (unanswered.samples.len(), unanswered.story.last().unwrap().as_str()),
        (4, "5 lost")
    );
}

#[test]
fn an_exit_in_the_middle_of_an_exec_is_the_kernel_ending_the_sampling() {
    let mut batches = recorded(0, usize::MAX);
    let is_kept =
        |body: &Body| matches!(body, Body::Forked { .. } | Body::Executed(_) | Body::Exited);
    batches[0].events.retain(|event| event.pid != CHILD || is_kept(&event.body));
    let story = Trace::replay(batches, FakeSystem::default()).story;
    assert!(story.contains(&"the samples of second (pid 7384)".to_owned()), "{story:?}");
}

#[test]
fn other_sources_stacks_take_the_same_path_even_if_they_come_late() {
    let mut late = Batch::default();
    late.begin_round(usize::MAX, 0);
    let wait = WaitDetails {
        wait: Wait { length_ns: 700, ..Wait::default() },
        kernel_functions: ["futex_wait".to_owned()].into(),
    };
    let user = RawStack { chain: &[0x4016b1], ..RawStack::default() };
    let sample = RawSample {
        kind: Kind::Wait,
        weight: 1400,
        user,
        wait: Some(&wait),
        ..RawSample::default()
    };
    let before_exec_ns = START_NS + 10_000_000;
    late.push_stack(before_exec_ns, (PARENT, PARENT), 0, &sample);
    late.push_stack(
        before_exec_ns + 1,
        (PARENT, PARENT),
        0,
        &RawSample { user: RawStack::default(), ..sample },
    );
    late.count_loss(Loss::Other("a source's own cause"), 3);
    let mut batches = recorded(0, usize::MAX);
    batches.push(late);

    let trace = Trace::replay(batches, FakeSystem::default());
    let waits: Vec<_> = trace.samples.iter().filter(|it| it.kind == Kind::Wait).collect();
    assert_eq!(
        (waits[0].time_ns, waits[0].weight, &waits[0].wait),
        (before_exec_ns - 700, 1400, &Some(wait.wait.clone()))
    );
    let [.., user, kernel] = &*waits[0].stack else { panic!("{waits:?}") };
    assert_eq!((&*user.module.path, &*kernel.function), ("/tmp/first", "futex_wait"));
    assert_eq!((waits[1].stack.len(), trace.story.last().unwrap().as_str()), (0, "3 lost"));
}

#[test]
fn a_second_event_on_a_cpu_repeats_inherited_samples_but_replaces_a_cpu_wide_event() {
    let count = |following| {
        let (mut batches, mut late) = (recorded(0, usize::MAX), Batch::default());
        late.begin_round(usize::MAX, 0);
        for perf_event in [7, 8] {
            let sample = RawSample { kind: Kind::PageFaults, perf_event, ..RawSample::default() };
            late.push_stack(START_NS + 10_000_000, (PARENT, PARENT), 0, &sample);
        }
        batches.push(late);
        let trace = Trace::replay_following(following, batches, FakeSystem::default());
        trace.samples.iter().filter(|it| it.kind == Kind::PageFaults).count()
    };
    assert_eq!([Following::InheritedEvents, Following::CpuWideEvents].map(count), [1, 2]);
}
