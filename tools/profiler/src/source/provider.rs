//! What providers report of themselves, in the form that the pipeline takes.

use super::stacks::RawSample;
use crate::options::Options;
use fxtrace_format::stacks::{Kind, Kinds};
use fxtrace_ipc::heap::{self, BlockId};
use fxtrace_ipc::raw_stack::{self, Body, MAPS_KIND};
use fxtrace_symbols::{RawStack, Registers};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderEvent {
    /// The manager's number for the provider.
    pub provider: u32,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// The provider's first report, with its name.
    Began(Vec<u8>),
    /// Some lines of its `/proc/self/maps`.
    Maps(Vec<u8>),
    Stack(OwnStack),
    Heap(HeapChange),
    Ended,
}

/// A stack that a thread took of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnStack {
    kind: Kind,
    weight: u64,
    pub block: Option<SampledBlock>,
    pub thread_name: Vec<u8>,
    /// The program counter, the stack pointer and the frame pointer.
    registers: [u64; 3],
    words: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampledBlock {
    pub provider: u32,
    pub id: BlockId,
    pub size: u64,
}

/// What happens to a provider's heap, other than an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapChange {
    Freed(BlockId),
    /// The provider could not write some frees, and will try again.
    FreesDelayed,
    /// It has written all of those.
    CaughtUp,
    /// Some frees may never be reported.
    FreesLost,
    Ended,
}

impl ProviderEvent {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.report {
                Report::Began(text) | Report::Maps(text) => text.len(),
                Report::Stack(stack) => size_of_val(&*stack.words),
                Report::Heap(_) | Report::Ended => 0,
            }
    }

    pub fn block(&self) -> Option<SampledBlock> {
        if let Report::Stack(stack) = &self.report { stack.block } else { None }
    }
}

impl OwnStack {
    pub fn with_raw<T>(&self, action: impl FnOnce(&RawSample) -> T) -> T {
        let [program_counter, stack_pointer, frame_pointer] = self.registers;
        let mut registers = Registers::new(program_counter, stack_pointer);
        registers.set(Registers::FRAME_POINTER, frame_pointer);
        let user =
            RawStack { registers: Some(&registers), words: &self.words, ..RawStack::default() };
        action(&RawSample { kind: self.kind, weight: self.weight, user, ..RawSample::default() })
    }
}

/// What a profile wants of providers.
#[derive(Clone, Copy)]
pub struct Wanted {
    kinds: Kinds,
    heap_interval: Option<u64>,
}

impl Wanted {
    pub fn new(options: &Options) -> Self {
        Self { kinds: options.provider_stacks, heap_interval: options.heap_interval }
    }

    /// `None` for what the profile has no use for.
    pub fn event(self, provider: u32, body: Body) -> Option<ProviderEvent> {
        let of_heap = |change| self.heap_interval.map(|_| Report::Heap(change));
        let report = match body {
            Body::Began(name) => Report::Began(name.into()),
            Body::Stack(raw) if raw.kind == MAPS_KIND => Report::Maps(raw.stack.to_vec()),
            Body::Stack(raw) if raw.kind == heap::FREE_KIND => match raw.detail {
                heap::CAUGHT_UP => of_heap(HeapChange::CaughtUp)?,
                id => Report::Heap(HeapChange::Freed(self.sampled(id)?)),
            },
            Body::Stack(raw) => Report::Stack(self.stack(provider, raw)?),
            Body::Dropped(heap::FREE_KIND) => of_heap(HeapChange::FreesDelayed)?,
            Body::Lost => of_heap(HeapChange::FreesLost)?,
            Body::Ended => Report::Ended,
            Body::Dropped(_) | Body::Flushed(_) => return None,
        };
        Some(ProviderEvent { provider, report })
    }

    /// The block, unless only another recording's shorter interval sampled it.
    fn sampled(self, id: u64) -> Option<BlockId> {
        let interval = self.heap_interval?;
        Some(BlockId(id)).filter(|id| id.is_sampled_at(interval))
    }

    fn stack(self, provider: u32, raw: raw_stack::RawStack) -> Option<OwnStack> {
        let (kind, weight, block) = if raw.kind == heap::ALLOC_KIND {
            let (id, size) = (self.sampled(raw.detail)?, raw.weight.max(1));
            let weight = size as f64 / heap::chance(size, self.heap_interval?);
            (Kind::Alloc, weight.round() as u64, Some(SampledBlock { provider, id, size }))
        } else {
            (Kind::named(raw.kind).filter(|kind| self.kinds.contains(*kind))?, raw.weight, None)
        };
        let registers: [_; 3] = raw.registers.as_chunks().0.try_into().ok()?;
        Some(OwnStack {
            kind,
            weight,
            block,
            thread_name: raw.thread_name.to_vec(),
            registers: registers.map(u64::from_ne_bytes),
            words: raw.stack.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect(),
        })
    }
}
