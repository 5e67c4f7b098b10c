//! Turns the records of a perf ring into events. It does no I/O, and accepts any input without panicking.

use super::attributes::REGISTERS;
use crate::loss::Loss;
use crate::source::{Batch, Body, Event, Mapping, RawSample, StackRoots};
use fxtrace_format::stacks::Kind;
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use fxtrace_symbols::{FileId, MappedCode, RawStack, Registers};
use perf_event_open_sys::bindings as abi;
use std::sync::Arc;

/// What a ring's sample records hold after the fields that all have.
pub enum Layout {
    Stacks(StackLayout),
    Wakeups(WakeupFields),
}

#[derive(Default)]
pub struct StackLayout {
    pub kind: Kind,
    /// The weight of every sample. `None` if each sample has a period field.
    pub weight: Option<u64>,
    /// The most frames in a sample's two chains.
    pub chain_limit: usize,
    pub roots: Arc<StackRoots>,
}

/// Where the fields of `sched_waking` are in its raw data, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WakeupFields {
    pub flags: usize,
    pub tid: usize,
    pub cpu: usize,
}

/// Parses the records of one source's rings, and remembers a little of what it saw.
pub struct Parser {
    layout: Layout,
    /// How far the trace's clock is ahead of the records'.
    pub clock_offset_ns: u64,
    /// How many records the kernel has reported as lost.
    pub lost: u64,
    /// The time of the latest `exec`.
    pub executed_ns: u64,
    /// The time of the latest mapping, fork or exit.
    pub changed_ns: u64,
}

/// The length of the record that starts with `header`.
pub fn record_words(header: u64) -> usize {
    (header >> 48) as usize / WORD_BYTES
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn text(words: &[u64]) -> &[u8] {
    as_bytes(words).split(|byte| *byte == 0).next().unwrap_or_default()
}

impl Parser {
    pub fn new(layout: Layout) -> Self {
        Self { layout, clock_offset_ns: 0, lost: 0, executed_ns: 0, changed_ns: 0 }
    }

    /// The time of the record that fills `words`, on the trace's clock.
    #[inline]
    pub fn time_ns(&self, words: &[u64]) -> Option<u64> {
        let time_ns = match words {
            [header, _thread, time_ns, ..] if *header as u32 == abi::PERF_RECORD_SAMPLE => time_ns,
            [_header, .., time_ns, _event] => time_ns,
            _ => return None,
        };
        Some(time_ns.saturating_add(self.clock_offset_ns))
    }

    /// Adds the record that fills `words` to `batch`. `None` for a record that is unknown or too short.
    #[inline]
    pub fn parse(&mut self, words: &[u64], cpu: u16, batch: &mut Batch) -> Option<()> {
        let time_ns = self.time_ns(words)?;
        let (header, fields) = words.split_first()?;
        let (kind, misc) = (*header as u32, u32::from((*header >> 32) as u16));
        let ((pid, tid), body) = if kind == abi::PERF_RECORD_SAMPLE {
            let (&[thread, _time, perf_event], rest) = fields.split_first_chunk()?;
            match &self.layout {
                Layout::Wakeups(fields) => (halves(thread), fields.parse(rest)?),
                Layout::Stacks(layout) => {
                    return layout.parse(perf_event, halves(thread), rest, |sample| {
                        batch.push_stack(time_ns, halves(thread), cpu, sample);
                    });
                }
            }
        } else {
            let (fields, &[current_thread, _time, _event]) = fields.split_last_chunk()?;
            if let (abi::PERF_RECORD_LOST, [_event, count]) = (kind, fields) {
                self.lost = self.lost.saturating_add(*count);
                if let Layout::Wakeups(_) = self.layout {
                    batch.count_loss(WakeupFields::RING_FULL, *count);
                    return Some(());
                }
                batch.count_loss(Loss::RingFull, *count);
            }
            parse_other(kind, misc, fields, halves(current_thread))?
        };
        match body {
            Body::Executed(_) => self.executed_ns = time_ns,
            Body::Mapped(_) | Body::Forked { .. } | Body::Exited => self.changed_ns = time_ns,
            _ => {}
        }
        batch.push(Event { time_ns, pid, tid, cpu, body });
        Some(())
    }

    /// Parses a copy of a whole ring into a batch that has no limit.
    pub fn parse_all(&mut self, mut ring: &[u64], cpu: u16, batch: &mut Batch) {
        batch.begin_round(usize::MAX, 0);
        while let Some(header) = ring.first()
            && let Some(words) = ring.split_off(..record_words(*header).clamp(1, ring.len()))
        {
            self.parse(words, cpu, batch);
        }
    }
}

/// The thread that a record other than a sample is about, and what it says.
#[inline]
fn parse_other(
    kind: u32,
    misc: u32,
    fields: &[u64],
    current: (u32, u32),
) -> Option<((u32, u32), Body)> {
    Some(match (kind, fields) {
        (abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE, _) => {
            let preempted = misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            match misc & abi::PERF_RECORD_MISC_SWITCH_OUT {
                0 => (current, Body::SwitchedIn),
                _ => (current, Body::SwitchedOut { preempted }),
            }
        }
        (abi::PERF_RECORD_MMAP2, [thread, rest @ ..]) => {
            (halves(*thread), Body::Mapped(Box::new(Mapping::new(&parse_mapping(misc, rest)?))))
        }
        (abi::PERF_RECORD_COMM, [thread, name @ ..]) => {
            match misc & abi::PERF_RECORD_MISC_COMM_EXEC {
                0 => (halves(*thread), Body::Renamed(text(name).into())),
                _ => (halves(*thread), Body::Executed(text(name).into())),
            }
        }
        (abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT, [pids, tids, ..]) => {
            let ((pid, parent_pid), (tid, parent_tid)) = (halves(*pids), halves(*tids));
            match kind {
                abi::PERF_RECORD_FORK => ((pid, tid), Body::Forked { parent_pid, parent_tid }),
                _ => ((pid, tid), Body::Exited),
            }
        }
        (abi::PERF_RECORD_LOST, _) => (current, Body::RecordsMissed),
        (abi::PERF_RECORD_THROTTLE, _) => (current, Body::Throttled),
        _ => return None,
    })
}

fn parse_mapping(misc: u32, fields: &[u64]) -> Option<MappedCode<'_>> {
    let (&[start, length, file_offset], rest) = fields.split_first_chunk()?;
    let (identity, rest) = rest.split_first_chunk::<3>()?;
    let file = match (misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID, as_bytes(identity)) {
        (0, _) => FileId::Inode(identity[1]),
        (_, bytes) => FileId::BuildId(bytes[4..].get(..bytes[0].into())?),
    };
    let (_protection_and_flags, path) = rest.split_first()?;
    Some(MappedCode {
        range: start..start.checked_add(length)?,
        file_offset,
        file,
        path: text(path),
    })
}

impl StackLayout {
    fn parse(
        &self,
        perf_event: u64,
        (pid, tid): (u32, u32),
        mut rest: &[u64],
        found: impl FnOnce(&RawSample),
    ) -> Option<()> {
        let weight = self.weight.or_else(|| rest.split_off_first().copied())?;
        let mut sample = RawSample { kind: self.kind, weight, perf_event, ..RawSample::default() };
        let length = usize::try_from(*rest.split_off_first()?).ok()?;
        let mut chain = rest.split_off(..length)?;
        while let Some(context) = chain.split_off_first() {
            let length = chain.iter().take_while(|entry| **entry < abi::PERF_CONTEXT_MAX).count();
            let entries = chain.split_off(..length)?;
            match *context {
                abi::PERF_CONTEXT_KERNEL => sample.kernel_chain = entries,
                abi::PERF_CONTEXT_USER => sample.user.chain = entries,
                _ => {}
            }
        }
        sample.user.chain_is_full =
            sample.kernel_chain.len() + sample.user.chain.len() >= self.chain_limit;
        let mut registers = Registers::new(0, 0);
        // Kernel threads have no user registers, and those of 32-bit code are of no use to the unwinder.
        if rest.split_off_first() == Some(&abi::PERF_SAMPLE_REGS_ABI_64.into()) {
            let (values, rest) = rest.split_at_checked(REGISTERS.1.len())?;
            REGISTERS
                .1
                .into_iter()
                .zip(values)
                .for_each(|(number, value)| registers.set(number, *value));
            let words = match rest {
                [_reserved_bytes, copy @ .., filled_bytes] => {
                    copy.get(..*filled_bytes as usize / WORD_BYTES)?
                }
                _ => &[],
            };
            sample.user = RawStack { registers: Some(&registers), words, ..sample.user };
            self.roots.trim(pid, tid, &mut sample.user);
        }
        found(&sample);
        Some(())
    }
}

impl WakeupFields {
    pub const RING_FULL: Loss =
        Loss::Other("the kernel's ring for the machine's wake-ups was full");

    fn parse(&self, rest: &[u64]) -> Option<Body> {
        /// The flags of a hard, a soft and a non-maskable interrupt, in which the current thread is a bystander.
        const IN_INTERRUPT: u8 = 0x08 | 0x10 | 0x40;
        let (_size, data) = as_bytes(rest).split_first_chunk::<4>()?;
        let number = |offset| Some(u32::from_ne_bytes(*data.get(offset..)?.first_chunk()?));
        let from_interrupt = data.get(self.flags)? & IN_INTERRUPT != 0;
        Some(Body::Woke { tid: number(self.tid)?, cpu: number(self.cpu)? as u16, from_interrupt })
    }
}

/// For the fuzzer: parses any words as a ring of each layout.
pub fn parse_untrusted_ring(ring: &[u64]) {
    let stacks = |weight| Layout::Stacks(StackLayout { weight, ..StackLayout::default() });
    for layout in [
        stacks(None),
        stacks(Some(1)),
        Layout::Wakeups(WakeupFields { flags: 2, tid: 24, cpu: 32 }),
    ] {
        Parser::new(layout).parse_all(ring, 0, &mut Batch::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn parsed(words: &[u64]) -> Batch {
        let layout = StackLayout { kind: Kind::Cycles, chain_limit: 3, ..StackLayout::default() };
        let mut parser = Parser { clock_offset_ns: 5, ..Parser::new(Layout::Stacks(layout)) };
        let mut batch = Batch::default();
        batch.begin_round(usize::MAX, 0);
        parser.parse(words, 3, &mut batch);
        batch
    }

    #[test]
    fn a_sample_gives_its_weight_its_chains_and_the_filled_part_of_its_stack() {
        let mut words = vec![abi::PERF_RECORD_SAMPLE.into(), 7 | 8 << 32, 1000, 42, 640];
        words.extend([5, abi::PERF_CONTEXT_KERNEL, 0xa, abi::PERF_CONTEXT_USER, 0xb, 0xc]);
        words.push(abi::PERF_SAMPLE_REGS_ABI_64.into());
        words.extend(REGISTERS.1.map(u64::from));
        words.extend([40, 1, 2, 0, 0, 0, 16]);
        let batch = parsed(&words);
        assert_eq!(
            batch.events,
            [Event { time_ns: 1005, pid: 7, tid: 8, cpu: 3, body: Body::Stack(0) }]
        );
        let RawSample { kind, weight, perf_event, kernel_chain, user, .. } = batch.stacks.get(0);
        assert_eq!((kind, weight, perf_event, kernel_chain), (Kind::Cycles, 640, 42, &[0xa][..]));
        assert_eq!(
            (user.chain, user.chain_is_full, user.words),
            (&[0xb, 0xc][..], true, &[1, 2][..])
        );
        assert_eq!(user.registers.unwrap().stack_pointer(), Registers::STACK_POINTER.into());
    }

    #[test]
    fn unknown_records_are_skipped() {
        assert_eq!(parsed(&[999, 1, 2, 3, 4, 5]).events, []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]
        #[test]
        fn any_record_gives_at_most_one_event(
            kind in 0..20u64,
            misc in any::<u16>(),
            fields in prop::collection::vec(prop_oneof![4 => 0..3u64, 2 => 0..40u64, 1 => any::<u64>()], 0..32),
        ) {
            let words = [vec![kind | u64::from(misc) << 32], fields].concat();
            prop_assert!(parsed(&words).events.len() <= 1);
        }
    }
}
