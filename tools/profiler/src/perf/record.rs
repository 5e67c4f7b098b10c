//! Parses the records of a perf ring. It does no I/O, and accepts any input without panicking.

use fxtrace_format::words::{WORD_BYTES, as_bytes};
use perf_event_open_sys::bindings as abi;
use std::ops::Range;

/// The fields that open every sample and close every other record.
pub(super) const COMMON_FIELDS: u32 =
    abi::PERF_SAMPLE_TID | abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ID;
/// How many user registers a sample carries.
pub const REGISTERS: usize = crate::unwind::REGISTER_MASK.count_ones() as usize;

/// Something that happened to a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// When.
    pub time_ns: u64,
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// What.
    pub body: Body<'a>,
}

/// What a [`Record`] reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Body<'a> {
    Sample(Sample<'a>),
    Mapped(MappedCode<'a>),
    Named { name: &'a [u8], by_exec: bool },
    Forked { parent_pid: u32, parent_tid: u32 },
    Exited,
    SwitchedIn,
    SwitchedOut { preempted: bool },
    Lost(u64),
    Throttled,
}

/// A thread's stacks. Chains start at the leaf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The event that took the sample, or the one from which that was inherited.
    pub source: u64,
    /// The kernel's own frames.
    pub kernel_chain: &'a [u64],
    /// What the kernel found by following user frame pointers.
    pub user_chain: &'a [u64],
    /// The user registers, if they were asked for and the thread runs 64-bit user code.
    pub registers: Option<&'a [u64; REGISTERS]>,
    /// A copy of the user stack, from the stack pointer up.
    pub stack: &'a [u64],
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappedCode<'a> {
    /// Its addresses.
    pub range: Range<u64>,
    /// Where in the file it starts.
    pub file_offset: u64,
    /// What tells that file from a replacement.
    pub file: FileId<'a>,
    /// The file's path as the process sees it, or a name such as `[vdso]`.
    pub path: &'a [u8],
}

/// What identifies a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId<'a> {
    /// Its GNU build id.
    BuildId(&'a [u8]),
    /// Its inode number. The device is left out: overlayfs and btrfs report another one to `stat`.
    Inode(u64),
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

impl<'a> Record<'a> {
    /// Parses the record that fills `words`. `None` is one that is unknown or too short.
    pub fn parse(words: &'a [u64]) -> Option<Self> {
        let (header, fields) = words.split_first()?;
        let (kind, misc) = (*header as u32, u32::from((*header >> 32) as u16));
        if kind == abi::PERF_RECORD_SAMPLE {
            let (&[thread, time_ns, source], rest) = fields.split_first_chunk()?;
            let (pid, tid) = halves(thread);
            return Some(Self {
                time_ns,
                pid,
                tid,
                body: Body::Sample(Sample::parse(source, rest)?),
            });
        }
        let (fields, &[current_thread, time_ns, _source]) = fields.split_last_chunk()?;
        let (thread, body) = match (kind, fields) {
            (abi::PERF_RECORD_MMAP2, [thread, rest @ ..]) => {
                (halves(*thread), Body::Mapped(MappedCode::parse(misc, rest)?))
            }
            (abi::PERF_RECORD_COMM, [thread, name @ ..]) => {
                let by_exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                (halves(*thread), Body::Named { name: text(name), by_exec })
            }
            (abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT, [pids, tids, ..]) => {
                let ((pid, parent_pid), (tid, parent_tid)) = (halves(*pids), halves(*tids));
                match kind {
                    abi::PERF_RECORD_FORK => ((pid, tid), Body::Forked { parent_pid, parent_tid }),
                    _ => ((pid, tid), Body::Exited),
                }
            }
            (abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE, _) => {
                let preempted = misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
                match misc & abi::PERF_RECORD_MISC_SWITCH_OUT {
                    0 => (halves(current_thread), Body::SwitchedIn),
                    _ => (halves(current_thread), Body::SwitchedOut { preempted }),
                }
            }
            (abi::PERF_RECORD_LOST, [_source, count]) => {
                (halves(current_thread), Body::Lost(*count))
            }
            (abi::PERF_RECORD_THROTTLE, _) => (halves(current_thread), Body::Throttled),
            _ => return None,
        };
        Some(Self { time_ns, pid: thread.0, tid: thread.1, body })
    }

    /// Appends `words`, from which this record was parsed, in a form that parses the same but lacks
    /// the part of a stack copy that is not in [`Sample::stack`].
    pub fn append_compacted(&self, words: &[u64], out: &mut Vec<u64>) {
        match &self.body {
            Body::Sample(Sample { stack: stack @ [.., top], .. }) => {
                let kept = words.element_offset(top).map_or(0, |index| index + 1);
                out.extend_from_slice(&words[..kept]);
                out.push(size_of_val(*stack) as u64);
            }
            _ => out.extend_from_slice(words),
        }
    }
}

impl<'a> Sample<'a> {
    fn parse(source: u64, mut rest: &'a [u64]) -> Option<Self> {
        let length = usize::try_from(*rest.split_off_first()?).ok()?;
        let mut chain = rest.split_off(..length)?;
        let mut sample = Self { source, ..Self::default() };
        while let Some(context) = chain.split_off_first() {
            let length = chain.iter().take_while(|entry| **entry < abi::PERF_CONTEXT_MAX).count();
            let entries = chain.split_off(..length)?;
            match *context {
                abi::PERF_CONTEXT_KERNEL => sample.kernel_chain = entries,
                abi::PERF_CONTEXT_USER => sample.user_chain = entries,
                _ => {}
            }
        }
        if rest.split_off_first() == Some(&abi::PERF_SAMPLE_REGS_ABI_64.into()) {
            let (registers, rest) = rest.split_first_chunk()?;
            sample.registers = Some(registers);
            if let [_reserved_bytes, copy @ .., filled_bytes] = rest {
                sample.stack = copy.get(..*filled_bytes as usize / WORD_BYTES)?;
            }
        }
        Some(sample)
    }
}

impl<'a> MappedCode<'a> {
    fn parse(misc: u32, fields: &'a [u64]) -> Option<Self> {
        let (&[start, length, file_offset], rest) = fields.split_first_chunk()?;
        let (identity, rest) = rest.split_first_chunk::<3>()?;
        let file = match (misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID, as_bytes(identity)) {
            (0, _) => FileId::Inode(identity[1]),
            (_, bytes) => FileId::BuildId(bytes[4..].get(..bytes[0].into())?),
        };
        let (_protection_and_flags, path) = rest.split_first()?;
        Some(Self { range: start..start.checked_add(length)?, file_offset, file, path: text(path) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn a_sample_loses_only_the_unfilled_stack_when_compacted() {
        let mut words = vec![abi::PERF_RECORD_SAMPLE.into(), 7 | 8 << 32, 1000, 42];
        words.extend([5, abi::PERF_CONTEXT_KERNEL, 0xa, abi::PERF_CONTEXT_USER, 0xb, 0xc]);
        words.push(abi::PERF_SAMPLE_REGS_ABI_64.into());
        words.extend([9; REGISTERS]);
        words.extend([40, 1, 2, 0, 0, 0, 16]);
        let record = Record::parse(&words).unwrap();
        let sample = Sample {
            source: 42,
            kernel_chain: &[0xa],
            user_chain: &[0xb, 0xc],
            registers: Some(&[9; REGISTERS]),
            stack: &[1, 2],
        };
        assert_eq!(record, Record { time_ns: 1000, pid: 7, tid: 8, body: Body::Sample(sample) });
        let mut compacted = Vec::new();
        record.append_compacted(&words, &mut compacted);
        assert_eq!(compacted.len(), words.len() - 3);
        assert_eq!(Record::parse(&compacted), Some(record));
    }

    #[test]
    fn unknown_records_are_skipped() {
        assert_eq!(Record::parse(&[999, 1, 2, 3, 4, 5]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]
        #[test]
        fn whatever_parses_does_so_again_when_compacted(
            kind in 0..20u64,
            misc in any::<u16>(),
            fields in prop::collection::vec(prop_oneof![4 => 0..3u64, 2 => 0..40u64, 1 => any::<u64>()], 0..24),
        ) {
            let words = [vec![kind | u64::from(misc) << 32], fields].concat();
            if let Some(record) = Record::parse(&words) {
                let mut compacted = Vec::new();
                record.append_compacted(&words, &mut compacted);
                prop_assert_eq!(Record::parse(&compacted), Some(record));
            }
        }
    }
}
