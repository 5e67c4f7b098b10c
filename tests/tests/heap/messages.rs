//! Turns any words into a provider's heap messages, in any order, and checks the profile that they make.
//! The `heap_messages` fuzz target uses it too.

use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_format::stacks::{Kind, Kinds, LiveBlocks, SampleDecoder};
use fxtrace_format::words::as_bytes;
use fxtrace_ipc::heap::{ALLOC_KIND, BlockId, CAUGHT_UP, FREE_KIND};
use fxtrace_ipc::raw_stack::{Body, MAPS_KIND, Message, RawStack};
use fxtrace_profiler::{Options, Profiler, Target};
use std::collections::HashSet;
use std::io::Read;

/// Each step is two words: what happens, to which block and when, and then the block's size. The words
/// after a step are also its registers and stack.
///
/// Panics if a free comes without its block, or if a block is live although its free was sent or lost.
pub fn play(words: &[u64]) {
    let (mut input, output) = std::io::pipe().unwrap();
    let reading = std::thread::spawn(move || {
        let mut trace = Vec::new();
        input.read_to_end(&mut trace).map(|_| trace).unwrap()
    });
    let pid = std::process::id();
    let options = Options {
        thread_states: false,
        heap_interval: Some(1),
        ..Options::new(Target::Pids(vec![pid]), None)
    };
    let (profiler, started_ns) =
        (Profiler::start(options, output).unwrap(), fxtrace_ipc::clock::trace_time_ns());
    let send = |time_ns, body: Body| {
        profiler.inlet().add(&Message { time_ns, pid: pid.into(), provider: 1, body })
    };
    let empty = RawStack {
        tid: pid.into(),
        thread_name: b"",
        kind: MAPS_KIND,
        weight: 0,
        detail: 0,
        registers: &[],
        stack: &[],
    };
    send(started_ns - 1_000_000, Body::Stack(empty));

    // A block's time is its number, so that the trace shows which block a sample is.
    let (mut freed, mut allocated, mut lost_ns) = (HashSet::new(), HashSet::new(), 0);
    for (at, step) in words.windows(5).enumerate().step_by(2) {
        let [action, number, delay, ..] = step[0].to_le_bytes();
        let time_ns = started_ns - 1000 + u64::from(number);
        let block = RawStack { detail: BlockId::new(number.into(), 1, 1, 1.0).0, ..empty };
        let (registers, stack) = (as_bytes(&step[2..]), as_bytes(&words[at..]));
        match action % 32 {
            0..14 if allocated.insert(number) => {
                send(
                    time_ns,
                    Body::Stack(RawStack {
                        kind: ALLOC_KIND,
                        weight: step[1],
                        registers,
                        stack,
                        ..block
                    }),
                );
            }
            14..28 => {
                freed.insert(time_ns);
                send(
                    time_ns + u64::from(delay),
                    Body::Stack(RawStack { kind: FREE_KIND, ..block }),
                );
            }
            28 => send(time_ns, Body::Dropped(FREE_KIND)),
            29 => {
                send(time_ns, Body::Stack(RawStack { kind: FREE_KIND, detail: CAUGHT_UP, ..empty }))
            }
            30 if delay < 64 => {
                lost_ns = time_ns.max(lost_ns);
                send(time_ns, Body::Lost);
            }
            31 if delay < 64 => profiler.flush(),
            _ => {}
        }
    }
    assert!(!profiler.stop().to_string().contains("stopped early"));

    let (trace, mut live, mut allocations) = (reading.join().unwrap(), LiveBlocks::default(), 0);
    let (mut reader, mut decoder) = (Reader::new(&trace[..]), SampleDecoder::new(Kinds::HEAP));
    while let Some(entry) = reader.next().unwrap() {
        let Record::Blob(blob) = entry.record else { continue };
        let checked = decoder.decode(&blob, |sample| {
            allocations += usize::from(sample.kind == Kind::Alloc);
            assert_eq!(live.apply(&sample).is_some(), sample.kind == Kind::Free);
        });
        checked.unwrap();
    }
    assert_eq!(allocations, allocated.len());
    assert!(live.iter().all(|block| !freed.contains(&block.time_ns) && block.time_ns >= lost_ns));
}
