//! Runs' descriptions, samples and switches as records for [`super::words`]. No file holds these records.
//!
//! Whatever has few values goes in the header, where it costs nothing once the header is known.

use super::words::take;
use fxtrace_format::record::{EventKind, ThreadState, record_words};
use fxtrace_format::schedule::{Change, ScheduleEvent, Side};
use fxtrace_format::stacks::{Block as HeapBlock, Kind, Sample, Stack, Wait, WaitCause};
use fxtrace_format::words::{WordSink, as_bytes};
use fxtrace_format::writer::{Provider, Run, RunSummary};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::sync::Arc;

/// Appends a record whose header has `flags` and a `number`, and whose other words `body` appends.
#[inline(always)]
pub fn put<const N: usize>(
    out: &mut Vec<u64>,
    flags: [bool; N],
    number: u32,
    body: impl FnOnce(&mut Vec<u64>),
) {
    let start = out.len();
    out.push(0);
    body(out);
    let flags = flags.iter().rev().fold(0, |bits, flag| bits << 1 | u64::from(*flag));
    out[start] = u64::from(number) << 32 | flags << 16 | ((out.len() - start) as u64) << 4;
}

/// Takes what [`put`] appended: the flags, the number, the first `W` words of the body, and its rest.
#[inline(always)]
pub fn get<'a, const N: usize, const W: usize>(
    words: &mut &'a [u64],
) -> ([bool; N], u32, [u64; W], &'a [u64]) {
    let header = words[0];
    let body = &take(words, record_words(header))[1..];
    let flags = std::array::from_fn(|at| header >> (16 + at) & 1 != 0);
    (flags, (header >> 32) as u32, std::array::from_fn(|at| body[at]), &body[W..])
}

/// Appends all of a run but its provider and its records.
pub fn put_run(out: &mut Vec<u64>, run: &Run) {
    let Run { provider: _, tid, thread_name, open_before, open_after, records, summary, is_last } =
        run;
    let RunSummary {
        events,
        last_ns,
        has_loose_flows,
        starts_with_flow,
        has_async,
        has_flows,
        has_only_unique_ids,
        has_text,
        last_slice,
    } = *summary;
    let keeps_spans = open_before == open_after;
    let open_after = if keeps_spans { &[] } else { &**open_after };
    let flags = [
        *is_last,
        keeps_spans,
        has_loose_flows,
        starts_with_flow,
        has_async,
        has_flows,
        has_only_unique_ids,
        has_text,
    ];
    put(out, flags, *tid as u32, |out| {
        out.extend([last_ns, tid >> 32, events, last_slice.map_or(u64::MAX, |kind| kind as u64)]);
        out.extend(
            [records.len(), open_before.len(), open_after.len(), thread_name.len()]
                .map(|it| it as u64),
        );
        out.padded(thread_name);
    });
    out.extend_from_slice(open_before);
    out.extend_from_slice(open_after);
}

/// The run takes its records from `events`, or has none if there are none.
pub fn get_run<'a>(
    words: &mut &[u64],
    provider: &Arc<Provider>,
    events: &mut &'a [u64],
) -> Run<'a> {
    let (flags, low_tid, [last_ns, high_tid, count, last_slice, lengths @ ..], name) =
        get::<8, 8>(words);
    let [
        is_last,
        keeps_spans,
        has_loose_flows,
        starts_with_flow,
        has_async,
        has_flows,
        has_only_unique_ids,
        has_text,
    ] = flags;
    let [record_words, words_before, words_after, name_bytes] = lengths.map(|it| it as usize);
    let open_before: Arc<[u64]> = take(words, words_before).into();
    let last_slice = EventKind::ALL.get(last_slice as usize).copied();
    Run {
        provider: provider.clone(),
        tid: high_tid << 32 | u64::from(low_tid),
        thread_name: as_bytes(name)[..name_bytes].into(),
        open_after: if keeps_spans { open_before.clone() } else { take(words, words_after).into() },
        open_before,
        records: Cow::Borrowed(events.split_off(..record_words).unwrap_or_default()),
        summary: RunSummary {
            events: count,
            last_ns,
            has_loose_flows,
            starts_with_flow,
            has_async,
            has_flows,
            has_only_unique_ids,
            has_text,
            last_slice,
        },
        is_last,
    }
}

pub fn put_schedule(out: &mut Vec<u64>, &ScheduleEvent { time_ns, cpu, change }: &ScheduleEvent) {
    let (is_switch, state, sides) = match change {
        Change::Switch { outgoing, outgoing_state, incoming } => {
            (true, outgoing_state.0, [outgoing, incoming])
        }
        Change::Wakeup { tid, waker } => {
            (false, 0, [waker, Some(tid)].map(|tid| tid.map(|tid| Side { tid, priority: 0 })))
        }
    };
    let flags = [is_switch, sides[0].is_some(), sides[1].is_some()];
    let [from, to] = sides.map(|side| side.unwrap_or(Side { tid: 0, priority: 0 }));
    let priorities =
        u64::from(from.priority.cast_unsigned()) << 32 | u64::from(to.priority.cast_unsigned());
    put(out, flags, u32::from(state) << 16 | u32::from(cpu), |out| {
        out.extend([time_ns, from.tid, to.tid, priorities])
    });
}

pub fn get_schedule(words: &mut &[u64]) -> ScheduleEvent {
    let ([is_switch, has_from, has_to], number, [time_ns, from, to, priorities], _) = get(words);
    let change = match is_switch {
        true => Change::Switch {
            outgoing: has_from.then_some(Side { tid: from, priority: (priorities >> 32) as i32 }),
            outgoing_state: ThreadState((number >> 16) as u8),
            incoming: has_to.then_some(Side { tid: to, priority: priorities as i32 }),
        },
        false => Change::Wakeup { tid: to, waker: has_from.then_some(from) },
    };
    ScheduleEvent { time_ns, cpu: number as u16, change }
}

/// The stacks and causes that packed samples refer to by number. The trace writer knows a stack by its
/// address, so a sample must get the same allocation back.
#[derive(Default)]
pub struct SampleTables {
    stacks: Vec<Stack>,
    causes: Vec<Arc<WaitCause>>,
}

/// By address: the number of each entry in the [`SampleTables`] that are being filled.
pub type TableIndex = FxHashMap<usize, u32>;

impl SampleTables {
    pub fn bytes(&self) -> usize {
        self.stacks.capacity() * size_of::<Stack>() + self.causes.capacity() * size_of::<usize>()
    }

    pub fn put(&mut self, out: &mut Vec<u64>, sample: &Sample, index: &mut TableIndex) {
        let Sample { time_ns, pid, tid, cpu, kind, weight, ref stack, ref wait, ref block } =
            *sample;
        let flags = [
            wait.is_some(),
            wait.as_ref().is_some_and(|wait| wait.continued),
            wait.as_ref().is_some_and(|wait| wait.unfinished),
            wait.as_ref().is_some_and(|wait| wait.lock.is_some()),
            block.as_ref().is_some_and(|block| block.is_unknown),
        ];
        put(out, flags, kind as u32, |out| {
            let stack = number_of(stack, &mut self.stacks, index);
            out.extend([time_ns, pid.into(), tid.into(), cpu.into(), weight, stack]);
            if let Some(Wait {
                length_ns,
                continued: _,
                unfinished: _,
                cause,
                peer_pid,
                lock,
                holder_tid,
            }) = wait
            {
                let cause = number_of(cause, &mut self.causes, index);
                let [peer, holder] =
                    [peer_pid, holder_tid].map(|id| id.map_or(u64::MAX, u64::from));
                out.extend([
                    weight.wrapping_sub(*length_ns),
                    cause,
                    peer,
                    holder,
                    lock.unwrap_or(0),
                ]);
            }
            if let Some(&HeapBlock { id, size, age_ns, is_unknown: _ }) = block.as_deref() {
                out.extend([id, size, age_ns]);
            }
        });
    }

    /// `kinds` has every kind, in order.
    pub fn get(&self, words: &mut &[u64], kinds: &[Kind]) -> Sample {
        let ([has_wait, continued, unfinished, has_lock, is_unknown], kind, common, rest) =
            get(words);
        let [time_ns, pid, tid, cpu, weight, stack] = common;
        let (wait, block) = rest.split_at(if has_wait { 5 } else { 0 });
        let wait = wait.first_chunk().map(|&[added_weight, cause, peer, holder, lock]| Wait {
            length_ns: weight.wrapping_sub(added_weight),
            continued,
            unfinished,
            cause: self.causes[cause as usize].clone(),
            peer_pid: peer.try_into().ok(),
            lock: has_lock.then_some(lock),
            holder_tid: holder.try_into().ok(),
        });
        let block = block
            .first_chunk()
            .map(|&[id, size, age_ns]| HeapBlock { id, size, age_ns, is_unknown }.into());
        let (pid, tid, cpu) = (pid as u32, tid as u32, cpu as u32);
        let (kind, stack) = (kinds[kind as usize], self.stacks[stack as usize].clone());
        Sample { time_ns, pid, tid, cpu, kind, weight, stack, wait, block }
    }
}

fn number_of<T: ?Sized>(value: &Arc<T>, table: &mut Vec<Arc<T>>, index: &mut TableIndex) -> u64 {
    let number = index.entry(Arc::as_ptr(value).addr()).or_insert_with(|| {
        table.push(value.clone());
        table.len() as u32 - 1
    });
    (*number).into()
}
