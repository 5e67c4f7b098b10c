//! Walks a stack from its leaf to its root.

use super::end::End;
use super::raw_stack::{RawStack, Root};
use super::steps::{Caller, Reads, Steps};
use crate::machine::{Registers, StackCopy, arch};
use crate::space::{AddressSpace, Mapping};
use crate::tables::{Framehop, UnwindTables};
use framehop::{FrameAddress, MayAllocateDuringUnwind, Unwinder as _};

type Cache = framehop::CacheNative<MayAllocateDuringUnwind>;

const MAX_FRAMES: usize = 1000;
/// How many frames with unusual rules one stack may have.
const MAX_EXACT_RETRIES: usize = 4;
/// One of framehop's caches holds about 500 rules, which is too few for a large program.
const CACHES: u64 = 32;

/// Turns raw stacks into addresses, and caches the rules that it has used.
pub struct Unwinder {
    caches: Vec<Cache>,
    /// Knows no binary, so it follows frame pointers.
    without_tables: Framehop,
    steps: Steps,
    root: Option<Root>,
}

impl Default for Unwinder {
    fn default() -> Self {
        Self::new()
    }
}

impl Unwinder {
    /// Has nothing cached yet.
    pub fn new() -> Self {
        let caches = (0..CACHES).map(|_| Cache::new()).collect();
        Self { caches, without_tables: Framehop::new(), steps: Steps::new(), root: None }
    }

    /// Appends the sample's user frames to `out`.
    pub fn unwind(&mut self, sample: &RawStack, space: &AddressSpace, out: &mut Vec<u64>) -> End {
        match (sample.registers, sample.chain) {
            (Some(registers), _) => self.unwind_copy(sample, registers, space, out),
            (None, []) => End::Root,
            (None, [leaf, ..]) => {
                out.push(*leaf);
                match space.find(*leaf) {
                    Some(_) => self.follow_chain(sample, 1, space, out),
                    None => End::UnknownAddress,
                }
            }
        }
    }

    /// The root of the last stack, if the unwind tables marked it as one.
    pub fn take_root(&mut self) -> Option<Root> {
        self.root.take()
    }

    fn unwind_copy(
        &mut self,
        sample: &RawStack,
        sampled: &Registers,
        space: &AddressSpace,
        out: &mut Vec<u64>,
    ) -> End {
        let is_unusual = |address: &u64| {
            space
                .find(*address)
                .and_then(|it| tables_at(it, *address))
                .is_some_and(|(tables, at)| tables.is_unusual(at))
        };
        let (start, mut exact_frames) = (out.len(), 0);
        let mut end = self.walk_copy(sample, sampled, exact_frames, space, out);
        for _ in 0..MAX_EXACT_RETRIES {
            if !out[start..].get(exact_frames..).and_then(<[_]>::last).is_some_and(is_unusual) {
                break;
            }
            exact_frames = out.len() - start;
            out.truncate(start);
            end = self.walk_copy(sample, sampled, exact_frames, space, out);
        }
        end
    }

    /// The first `exact_frames` frames are unwound the slow way, as far as that works.
    fn walk_copy(
        &mut self,
        sample: &RawStack,
        sampled: &Registers,
        exact_frames: usize,
        space: &AddressSpace,
        out: &mut Vec<u64>,
    ) -> End {
        let mut all_registers = (exact_frames > 0).then(|| Box::new(sampled.clone()));
        let (mut address, mut registers) = (sampled.program_counter(), arch::sampled(sampled));
        let stack = StackCopy { start: registers.sp(), words: sample.words };
        let first_record = arch::frame_pointer(&registers);
        let mut is_caller = false;
        let mut mapping: Option<&Mapping> = None;
        let start = out.len();
        loop {
            let is_plain = is_caller && out.len() - start >= exact_frames;
            if is_plain {
                let mut frame = caller_at(address, &registers);
                while out.len() - start < MAX_FRAMES
                    && let Some(caller) = self.steps.repeat(space.version, frame, &stack)
                {
                    out.push(std::mem::replace(&mut frame, caller).address);
                }
                address = frame.address;
                registers = arch::returned(
                    address.wrapping_add(1),
                    frame.stack_pointer,
                    frame.frame_pointer,
                );
            }
            let depth = out.len() - start;
            if depth == MAX_FRAMES {
                return End::FrameLimit;
            }
            mapping =
                mapping.filter(|it| it.range.contains(&address)).or_else(|| space.find(address));
            let Some(mapping) = mapping else {
                out.extend((depth == 0).then_some(address));
                return End::UnknownAddress;
            };
            let place = tables_at(mapping, address);
            let function = || place.and_then(|(tables, at)| tables.function_at(at));

            // An old signal frame can linger among a function's unused locals, so the code must fit too.
            if let Some(interrupted) = arch::interrupted(&registers, &stack)
                && function().is_none_or(|function| function.returns_from_signal)
            {
                // A handler returns to the first byte of this code, which no call precedes.
                out.push(address + u64::from(is_caller));
                ((address, registers), is_caller) = (interrupted, false);
                all_registers = None;
                continue;
            }
            out.push(address);
            if place.is_some_and(|(tables, at)| tables.is_entry_code(at)) && function().is_none() {
                return End::Root;
            }

            if let Some(mut all) = all_registers.take().filter(|_| depth < exact_frames)
                && let Some((tables, at)) = place
                && let Some(return_address) =
                    tables.rules(at).and_then(|it| it.step(at, &mut all, &stack))
                && let Some(frame_pointer) = all.get(Registers::FRAME_POINTER)
            {
                let caller = arch::returned(return_address, all.stack_pointer(), frame_pointer);
                (address, is_caller) = (return_address.wrapping_sub(1), true);
                (registers, all_registers) = (caller, Some(all));
                continue;
            }

            let (framehop, at) =
                place.map_or((&self.without_tables, 1), |(tables, at)| tables.unwinder(at));
            let frame = match FrameAddress::from_return_address(at.wrapping_add(1)) {
                Some(frame) if is_caller => frame,
                _ => FrameAddress::InstructionPointer(at),
            };
            let cache = &mut self.caches[(at / 16 % CACHES) as usize];
            let (from, mut reads) = (caller_at(address, &registers), Reads::default());
            let record = from.frame_pointer;
            let mut read = |address| reads.read(&stack, address).ok_or(());
            let failure = match framehop.unwind_frame(frame, &mut registers, cache, &mut read) {
                Ok(Some(return_address)) => {
                    (address, is_caller) = (return_address.wrapping_sub(1), true);
                    if is_plain {
                        let to = caller_at(address, &registers);
                        self.steps.remember(space.version, (from, to), reads, &stack);
                    }
                    continue;
                }
                outcome => outcome.err(),
            };

            // Only if this very frame was left through its frame pointer does the chain skip nothing.
            if let Some(framehop::Error::CouldNotReadStack(wanted)) = failure
                && (wanted == record || wanted == record.wrapping_add(8))
                && let Some(next) = place_in_chain(sample.chain, &stack, first_record, record)
                && space.find(sample.chain[next].wrapping_sub(1)).is_some()
            {
                return self.follow_chain(sample, next, space, out);
            }
            return match (failure, function()) {
                (_, None) => End::NoUnwindInfo,
                (None, _) => {
                    if is_caller && reads.count == 0 {
                        let below = registers.sp().wrapping_sub(8);
                        self.root = Some(Root { address: below, word: address.wrapping_add(1) });
                    }
                    End::Root
                }
                (Some(framehop::Error::CouldNotReadStack(_)), _) => End::CopyRanOut,
                (Some(_), _) => End::BadUnwindInfo,
            };
        }
    }

    /// Appends the kernel's chain from entry `first` on, as far as it points into code.
    fn follow_chain(
        &self,
        sample: &RawStack,
        first: usize,
        space: &AddressSpace,
        out: &mut Vec<u64>,
    ) -> End {
        for return_address in &sample.chain[first..] {
            let address = arch::code_address(*return_address).wrapping_sub(1);
            if space.find(address).is_none() {
                return End::FramePointersEnded;
            }
            out.push(address);
        }
        match sample.chain_is_full {
            true => End::ChainLimit,
            false => End::FramePointersEnded,
        }
    }
}

#[inline]
fn caller_at(address: u64, registers: &arch::Registers) -> Caller {
    Caller { address, stack_pointer: registers.sp(), frame_pointer: arch::frame_pointer(registers) }
}

/// The tables of the mapping's binary, and what they call `address`.
fn tables_at(mapping: &Mapping, address: u64) -> Option<(&UnwindTables, u64)> {
    let (binary, at) = mapping.locate(address)?;
    Some((binary.tables()?, at))
}

/// Which entry of the kernel's chain was read from the frame record at `wanted`. It retraces the
/// kernel's steps from the record at `first`, and gives up unless they lead there.
fn place_in_chain(chain: &[u64], stack: &StackCopy, first: u64, wanted: u64) -> Option<usize> {
    let mut record = first;
    for (index, return_address) in chain.iter().enumerate().skip(1) {
        if record == wanted {
            return Some(index);
        }
        let stored = stack.word(record.checked_add(8)?)?;
        if arch::code_address(stored) != arch::code_address(*return_address) {
            return None;
        }
        record = stack.word(record).filter(|next| *next > record)?;
    }
    None
}
