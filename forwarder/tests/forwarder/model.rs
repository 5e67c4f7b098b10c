//! Runs an honest program through the forwarder, and compares the trace with what it did.
//!
//! No two steps have the same time, so a time identifies an event.

use crate::mock::{self, CATEGORIES, MockBuffer, MockWriter};
use crate::readback::{Seen, Trace};
use crate::rig::{Mode, PID, Recorded, Rig};
use fxtrace_format::record::{Argument, EventKind, Value};
use fxtrace_ipc::buffer::{DropReason, Dropped};
use proptest::prelude::*;
use std::collections::BTreeSet;

pub const THREADS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Write {
        kind: EventKind,
        category: u16,
        argument_bytes: usize,
    },
    /// Ends the span this far from the innermost.
    End(usize),
    Drop {
        category: u16,
    },
    HandOver,
    Exit,
    Read,
    SetStalled(bool),
}

pub fn step() -> impl Strategy<Value = Step> {
    use EventKind::*;
    let category = prop::sample::select(&CATEGORIES[..]);
    let kind =
        prop::sample::select(&[Begin, Begin, Begin, Begin, Instant, FlowStep, AsyncBegin][..]);
    let write = (kind, category.clone(), prop::sample::select(&[0, 0, 0, 9, 600][..]));
    prop_oneof![
        14 => write.prop_map(|(kind, category, argument_bytes)| Step::Write { kind, category, argument_bytes }),
        5 => Just(Step::End(0)),
        2 => (1..4usize).prop_map(Step::End),
        1 => category.prop_map(|category| Step::Drop { category }),
        2 => Just(Step::HandOver),
        1 => Just(Step::Exit),
        5 => Just(Step::Read),
        1 => any::<bool>().prop_map(Step::SetStalled),
    ]
}

/// A stretch of a span. One is cut in two when a span around it ends first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slice {
    category: u16,
    begin_ns: u64,
    end_ns: Option<u64>,
    is_continued: bool,
}

#[derive(Default)]
struct Expected {
    /// The times of the events that the recording wants.
    events: BTreeSet<u64>,
    /// A flow may get helpers at its time.
    flows: BTreeSet<u64>,
    slices: BTreeSet<Slice>,
    dropped_by_program: u64,
}

pub fn check(mode: Mode, filters: bool, steps: &[(usize, Step)]) {
    let (expected, Recorded { files, counts }) = run(mode, filters, steps);
    let (mut events, mut slices, mut noted) = (BTreeSet::new(), BTreeSet::new(), 0);
    for file in &files {
        let trace = Trace::read(file.as_slice());
        noted += trace.dropped.get(&PID).unwrap_or(&0);
        for thread in trace.threads.values() {
            let is_helper = |it: &&Seen| expected.flows.contains(&it.time_ns) && !it.kind.is_flow();
            let thread: Vec<_> = thread.iter().filter(|it| !is_helper(it)).collect();
            slices.extend(thread.iter().filter_map(|it| slice(it, &expected)));
            let times = || thread.iter().filter(|it| !it.is_continued);
            // An async span that began before the window is repeated at its start, in any order.
            let in_order = times().filter(|it| it.kind != EventKind::AsyncBegin);
            assert!(
                in_order.is_sorted_by(|a, b| a.time_ns < b.time_ns),
                "repeated or reordered: {thread:#?}"
            );
            events.extend(times().map(|it| it.time_ns));
        }
    }
    assert!(events.is_subset(&expected.events), "{:?}", events.difference(&expected.events));
    let emitted = expected.events.len() as u64 + expected.dropped_by_program;
    assert_eq!((counts.events + counts.dropped, counts.malformed), (emitted, 0), "{counts:?}");
    if mode == Mode::Circular {
        // A span that began before the window still shows.
        assert!(
            (counts.events - counts.overwritten..=counts.events).contains(&(events.len() as u64))
        );
    } else {
        assert_eq!((events.len() as u64, noted), (counts.events, counts.dropped));
    }
    let stalls = steps.iter().any(|(_, step)| matches!(step, Step::SetStalled(true)));
    if mode == Mode::Streaming && !stalls {
        assert_eq!(slices, expected.slices);
    }
}

/// Asserts that a span ends when it really did, or sooner if its end was lost.
fn slice(seen: &Seen, expected: &Expected) -> Option<Slice> {
    (seen.kind == EventKind::Begin).then_some(())?;
    let (category, begin_ns) = (seen.category[1..].parse().unwrap(), seen.time_ns);
    let slice = Slice { category, begin_ns, end_ns: seen.end_ns, is_continued: seen.is_continued };
    let fits = |real: &Slice| {
        let ends_alike = match (seen.end_ns, seen.is_end_lost) {
            (None, _) => true,
            (Some(end_ns), true) => real.end_ns.is_none_or(|real_ns| end_ns <= real_ns),
            (end_ns, false) => end_ns == real.end_ns,
        };
        ends_alike && Slice { end_ns: seen.end_ns, ..*real } == slice
    };
    assert!(expected.slices.iter().any(fits), "the program had no {seen:?}");
    Some(slice)
}

fn run(mode: Mode, filters: bool, steps: &[(usize, Step)]) -> (Expected, Recorded) {
    let (buffer, mut expected) = (MockBuffer::new(), Expected::default());
    let mut rig = Rig::new(&buffer, mode, if filters { "c2" } else { "*" });
    let is_wanted = |category| !filters || category == CATEGORIES[0];
    let mut ids = 1..;
    let mut new_thread = || {
        let id = ids.next().unwrap();
        (MockWriter::new(&buffer, id, id), Vec::<(u32, Slice)>::new())
    };
    let mut threads: [_; THREADS] = std::array::from_fn(|_| new_thread());
    let mut last_ns = [0; THREADS];
    for (now_ns, &(thread, step)) in (1..).zip(steps) {
        let (writer, open) = &mut threads[thread];
        match step {
            Step::Write { kind, category, argument_bytes } => {
                last_ns[thread] = now_ns;
                let blob = vec![7; argument_bytes];
                let arguments = [Argument::new("blob", Value::Blob(&blob))];
                let mut words =
                    mock::event(kind, now_ns, category, &arguments[..argument_bytes.min(1)]);
                if kind == EventKind::Begin {
                    let slice =
                        Slice { category, begin_ns: now_ns, end_ns: None, is_continued: false };
                    open.push((writer.begin(&words, 1), slice));
                } else {
                    words
                        .last_mut()
                        .into_iter()
                        .filter(|_| kind.is_async())
                        .for_each(|id| *id = now_ns);
                    writer.append(&words);
                }
                expected.events.extend(is_wanted(category).then_some(now_ns));
                expected.flows.extend(kind.is_flow().then_some(now_ns));
            }
            Step::End(outward) => {
                let Some(depth) = open.len().checked_sub(outward + 1) else { continue };
                for (_, slice) in &mut open[depth..] {
                    expected.slices.insert(Slice { end_ns: Some(now_ns), ..*slice });
                    (slice.begin_ns, slice.is_continued) = (now_ns, true);
                }
                last_ns[thread] = now_ns;
                writer.append(&mock::end(open.remove(depth).0, now_ns));
            }
            Step::Drop { category } => {
                buffer.shared.count_drops(
                    Dropped::Category(category),
                    DropReason::BufferFull,
                    1,
                    now_ns,
                );
                expected.dropped_by_program += u64::from(is_wanted(category));
            }
            Step::HandOver => writer.hand_over(false),
            Step::Exit => {
                writer.hand_over(true);
                let end_ns = Some(last_ns[thread]);
                expected.slices.extend(open.iter().map(|(_, slice)| Slice { end_ns, ..*slice }));
                threads[thread] = new_thread();
            }
            Step::Read => rig.read(),
            Step::SetStalled(is_stalled) => rig.set_stalled(is_stalled),
        }
    }
    expected.slices.extend(threads.iter().flat_map(|(_, open)| open).map(|(_, slice)| *slice));
    expected.slices.retain(|slice| is_wanted(slice.category));
    (expected, rig.finish())
}
