//! Scheduling records: which thread ran on which CPU.

use super::{Arguments, Cursor, DefinedRefs, Malformed, ThreadRef, Unencodable};
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct LegacyHeader {
    __: u16,
    cpu: u8,
    #[bits(4)]
    outgoing_state: u8,
    outgoing: u8,
    incoming: u8,
    outgoing_priority: u8,
    incoming_priority: u8,
    #[bits(4)]
    __: u8,
}

#[bitfield(u64)]
struct SchedulingHeader {
    __: u16,
    #[bits(4)]
    arguments: usize,
    cpu: u16,
    #[bits(4)]
    outgoing_state: u8,
    #[bits(20)]
    __: u32,
    #[bits(4)]
    subtype: u8,
}

/// What a thread does after it leaves a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadState(pub u8);

#[allow(missing_docs, reason = "FXT's own names")]
impl ThreadState {
    pub const NEW: Self = Self(0);
    /// Still runnable: it was preempted.
    pub const RUNNING: Self = Self(1);
    pub const SUSPENDED: Self = Self(2);
    pub const BLOCKED: Self = Self(3);
    pub const DYING: Self = Self(4);
    pub const DEAD: Self = Self(5);

    /// Whether the thread could have gone on running.
    pub fn is_runnable(self) -> bool {
        self.0 <= Self::RUNNING.0
    }
}

/// A scheduling record. Timestamps are in the provider's ticks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields have FXT's names")]
pub enum Scheduling<'a> {
    /// The older form of [`Self::Switch`].
    LegacySwitch {
        timestamp: u64,
        cpu: u8,
        outgoing_state: ThreadState,
        outgoing: ThreadRef,
        incoming: ThreadRef,
        outgoing_priority: u8,
        incoming_priority: u8,
    },
    /// A CPU went from one thread to another. A side is idle, or unknown, if its int32 argument
    /// `outgoing_weight` or `incoming_weight` is [`Self::IDLE_WEIGHT`].
    Switch {
        timestamp: u64,
        cpu: u16,
        outgoing_state: ThreadState,
        outgoing_tid: u64,
        incoming_tid: u64,
        arguments: Arguments<'a>,
    },
    /// A thread became runnable.
    Wakeup { timestamp: u64, cpu: u16, tid: u64, arguments: Arguments<'a> },
}

impl<'a> Scheduling<'a> {
    /// The weight that marks one side of a switch as idle.
    pub const IDLE_WEIGHT: i32 = i32::MIN;

    pub(super) fn decode(
        word: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        let (header, legacy) = (SchedulingHeader::from_bits(word), LegacyHeader::from_bits(word));
        Ok(Some(match header.subtype() {
            0 => Self::LegacySwitch {
                timestamp: body.word()?,
                cpu: legacy.cpu(),
                outgoing_state: ThreadState(legacy.outgoing_state()),
                outgoing: body.thread(legacy.outgoing())?,
                incoming: body.thread(legacy.incoming())?,
                outgoing_priority: legacy.outgoing_priority(),
                incoming_priority: legacy.incoming_priority(),
            },
            1 => Self::Switch {
                timestamp: body.word()?,
                cpu: header.cpu(),
                outgoing_state: ThreadState(header.outgoing_state()),
                outgoing_tid: body.word()?,
                incoming_tid: body.word()?,
                arguments: Arguments::decode(header.arguments(), &mut body)?,
            },
            2 => Self::Wakeup {
                timestamp: body.word()?,
                cpu: header.cpu(),
                tid: body.word()?,
                arguments: Arguments::decode(header.arguments(), &mut body)?,
            },
            _ => return Ok(None),
        }))
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        let header = |subtype, cpu| SchedulingHeader::new().with_subtype(subtype).with_cpu(cpu);
        Ok(match self {
            Self::LegacySwitch {
                timestamp,
                cpu,
                outgoing_state,
                outgoing,
                incoming,
                outgoing_priority,
                incoming_priority,
            } => {
                out.push(timestamp);
                LegacyHeader::new()
                    .with_cpu(cpu)
                    .with_outgoing_state_checked(outgoing_state.0)?
                    .with_outgoing(outgoing.encode(out)?)
                    .with_incoming(incoming.encode(out)?)
                    .with_outgoing_priority(outgoing_priority)
                    .with_incoming_priority(incoming_priority)
                    .into()
            }
            Self::Switch {
                timestamp,
                cpu,
                outgoing_state,
                outgoing_tid,
                incoming_tid,
                arguments,
            } => {
                out.extend([timestamp, outgoing_tid, incoming_tid]);
                let header = header(1, cpu).with_outgoing_state_checked(outgoing_state.0)?;
                header.with_arguments(arguments.encode(out)?).into()
            }
            Self::Wakeup { timestamp, cpu, tid, arguments } => {
                out.extend([timestamp, tid]);
                header(2, cpu).with_arguments(arguments.encode(out)?).into()
            }
        })
    }
}

/// The words of these records, for those who handle very many.
#[cfg(feature = "files")]
impl Scheduling<'_> {
    /// The names of a switch's two weights, and of a wake-up's waker.
    pub(crate) const ARGUMENT_NAMES: [&'static str; 3] =
        ["outgoing_weight", "incoming_weight", "waker"];

    /// The first word of a [`Self::Switch`], or without a `state` of a [`Self::Wakeup`].
    #[inline(always)]
    pub(crate) fn header(
        cpu: u16,
        state: Option<ThreadState>,
        arguments: usize,
        words: usize,
    ) -> u64 {
        let common = super::header::Header::new()
            .with_kind(super::header::kind::SCHEDULING)
            .with_words(words)
            .into_bits();
        let header = SchedulingHeader::from_bits(common).with_cpu(cpu).with_arguments(arguments);
        let header = header.with_outgoing_state(state.map_or(0, |state| state.0 & 15));
        header.with_subtype(if state.is_some() { 1 } else { 2 }).into_bits()
    }

    /// The CPU and the state in such a word.
    #[inline(always)]
    pub(crate) fn cpu_and_state(header: u64) -> (u16, ThreadState) {
        let header = SchedulingHeader::from_bits(header);
        (header.cpu(), ThreadState(header.outgoing_state()))
    }

    /// The word of a weight, whose name is in the string table.
    #[inline(always)]
    pub(crate) fn weight_word(name: u16, weight: i32) -> u64 {
        super::argument::ArgumentHeader::of_i32(name, weight).into_bits()
    }

    /// The word before a waker's id.
    #[inline(always)]
    pub(crate) fn waker_word(name: u16) -> u64 {
        super::argument::ArgumentHeader::of_koid(name).into_bits()
    }
}
