//! Walks one copy of a stack from its leaf to its root.

use super::chain;
use super::code::Code;
use super::end::End;
use super::frame::{Frame, Stuck};
use super::guess::{Guess, Guesser, Guesses, Proof};
use super::raw_stack::{RawStack, Root};
use crate::machine::{Registers, StackCopy, arch};
use crate::space::AddressSpace;
use crate::tables::{FrameShape, Offsets, Rule};
use std::ops::ControlFlow::{self, Break, Continue};

const MAX_FRAMES: usize = 1000;
/// A guess is confirmed if it leads to this many frames, its own included.
const CONFIRMING_FRAMES: usize = 3;
/// Each failed guess may lead to two more, so their number is bounded.
const MAX_FAILED_GUESSES: usize = 16;

type Step = ControlFlow<End, Frame>;

pub struct Walk<'a> {
    raw: &'a RawStack<'a>,
    registers: &'a Registers,
    stack: StackCopy<'a>,
    space: &'a AddressSpace,
    code: &'a mut Code,
    /// This stack's addresses are those from `start` on.
    out: &'a mut Vec<u64>,
    start: usize,
    /// Every register of the frame at some index of `out`, kept for the next complex rule.
    all_registers: Option<(usize, Box<Registers>)>,
    /// How many guesses are waiting for the rest of the walk to confirm them.
    open_guesses: usize,
    failed_guesses: usize,
    /// The greatest length that `out` has had since the innermost open guess.
    reached: usize,
    root: Option<Root>,
}

impl<'a> Walk<'a> {
    /// Appends the stack's addresses to `out`.
    pub fn run(
        raw: &'a RawStack,
        registers: &'a Registers,
        space: &'a AddressSpace,
        code: &'a mut Code,
        out: &'a mut Vec<u64>,
    ) -> (End, Option<Root>) {
        let mut walk = Self {
            raw,
            registers,
            stack: StackCopy { start: registers.stack_pointer(), words: raw.words },
            space,
            code,
            start: out.len(),
            out,
            all_registers: None,
            open_guesses: 0,
            failed_guesses: 0,
            reached: 0,
            root: None,
        };
        (walk.walk_from(Frame::interrupted(registers)), walk.root)
    }

    fn walk_from(&mut self, mut frame: Frame) -> End {
        while self.out.len() - self.start < MAX_FRAMES {
            let Some(rule) = self.code.rule(self.space, frame.address) else {
                self.out.extend((self.out.len() == self.start).then_some(frame.address));
                return End::UnknownAddress;
            };
            self.out.push(frame.address);
            if let Rule::Offsets(offsets) = rule
                && let Ok(caller) = frame.caller_by(offsets, &self.stack)
            {
                frame = caller;
                continue;
            }
            match self.unusual_step(frame, rule) {
                Continue(caller) => frame = caller,
                Break(end) => return end,
            }
        }
        End::FrameLimit
    }

    #[inline(never)]
    fn unusual_step(&mut self, frame: Frame, rule: Rule) -> Step {
        match rule {
            Rule::Offsets(offsets) => match frame.caller_by(offsets, &self.stack) {
                Ok(caller) => Continue(caller),
                Err(stuck) => self.when_stuck(frame, offsets, stuck),
            },
            // The kernel copies nothing while the page at the stack pointer is yet to be faulted in.
            Rule::Complex if self.stack.words.is_empty() => Break(End::CopyRanOut),
            Rule::Complex => self.complex_step(frame).map_or(Break(End::BadUnwindInfo), Continue),
            Rule::Root => {
                let (address, word) = (frame.stack_pointer.wrapping_sub(8), frame.return_address());
                self.root = (!frame.is_interrupted).then_some(Root { address, word });
                Break(End::Root)
            }
            Rule::GoRoot { continues } => {
                Break(continues.then(|| self.by_chain(frame)).flatten().unwrap_or(End::Root))
            }
            Rule::SignalReturn => {
                // A handler returns to the first byte of this code, which no call precedes.
                if !frame.is_interrupted {
                    self.out.pop();
                    self.out.push(frame.return_address());
                }
                let registers = arch::interrupted(frame.stack_pointer, &self.stack);
                registers.map_or(Break(End::CopyRanOut), |it| Continue(Frame::interrupted(&it)))
            }
            Rule::Guess { shape, is_at_return } => self.without_table(frame, shape, is_at_return),
            Rule::ThirtyTwoBit => Break(End::ThirtyTwoBit),
        }
    }

    fn when_stuck(&mut self, frame: Frame, rule: Offsets, stuck: Stuck) -> Step {
        let guesses = match stuck {
            Stuck::UnknownFramePointer => self.guesser(frame).without_frame_pointer(rule),
            Stuck::UnknownLink => self.guesser(frame).without_link(rule),
            Stuck::OutsideCopy { in_frame_record } => {
                let by_chain = in_frame_record.then(|| self.by_chain(frame)).flatten();
                return Break(by_chain.unwrap_or(End::CopyRanOut));
            }
            // Zeros are common on a stack, so a zero does not confirm a guess.
            Stuck::NoCaller if self.open_guesses == 0 => return Break(End::Root),
            Stuck::NoCaller | Stuck::NoProgress => return Break(End::BadUnwindInfo),
        };
        self.try_guesses(frame, guesses).unwrap_or(Break(End::UnknownRegister))
    }

    fn without_table(&mut self, frame: Frame, shape: FrameShape, is_at_return: bool) -> Step {
        let guesses = self.guesser(frame).without_table(shape, is_at_return);
        self.try_guesses(frame, guesses).unwrap_or_else(|| {
            let by_record = frame.caller_by(Offsets::FRAME_RECORD, &self.stack);
            let is_outside = matches!(by_record, Err(Stuck::OutsideCopy { .. }));
            let may_have_record = is_outside && !matches!(shape, FrameShape::Locals(_));
            let by_chain = may_have_record.then(|| self.by_chain(frame)).flatten();
            Break(by_chain.unwrap_or(match shape {
                FrameShape::FramePointer if is_outside => End::CopyRanOut,
                FrameShape::Generated => End::FramePointersEnded,
                _ => End::NoUnwindInfo,
            }))
        })
    }

    /// `None` if every guess fails.
    fn try_guesses(&mut self, frame: Frame, guesses: Guesses) -> Option<Step> {
        for Guess { caller, through, proof } in guesses.into_iter().flatten() {
            if proof == Proof::Given {
                return Some(Continue(caller));
            }
            if self.failed_guesses >= MAX_FAILED_GUESSES
                || caller.stack_pointer < frame.stack_pointer
            {
                break;
            }
            let (length, reached_before) = (self.out.len(), std::mem::take(&mut self.reached));
            self.out.extend(through);
            self.open_guesses += 1;
            let end = self.walk_from(caller);
            self.open_guesses -= 1;
            let reached = self.reached.max(self.out.len());
            self.reached = reached.max(reached_before);
            if end == End::Root || reached >= length + CONFIRMING_FRAMES {
                return Some(Break(end));
            }
            self.out.truncate(length);
            (self.all_registers, self.root) = (None, None);
            self.failed_guesses += 1;
        }
        None
    }

    /// Goes on along the kernel's chain from `frame`'s record, if the chain passed through that record.
    fn by_chain(&mut self, frame: Frame) -> Option<End> {
        let first = self.registers.get(Registers::FRAME_POINTER)?;
        let entry =
            chain::entry_of_record(self.raw.chain, &self.stack, first, frame.frame_pointer?)?;
        let return_address = arch::code_address(self.raw.chain[entry]);
        chain::is_return_address(self.space, self.code, return_address).then(
            || match chain::follow(self.raw, entry, self.space, self.code, self.out) {
                End::FramePointersEnded => End::ChainEnded,
                end => end,
            },
        )
    }

    /// Unwinds the frames so far again with every register, and then `frame`, which is the last of them.
    fn complex_step(&mut self, frame: Frame) -> Option<Frame> {
        let step = |registers: &Registers, address| {
            let (binary, at) = self.space.locate(address)?;
            binary.frame_table(at)?.0.row(at)?.step(registers, &self.stack)
        };
        let known = self.all_registers.take().map(|(index, registers)| (index, *registers));
        let (index, registers) = known.unwrap_or_else(|| (self.start, self.registers.clone()));
        let replayed = self.out[index..self.out.len() - 1]
            .iter()
            .try_fold(registers, |registers, address| step(&registers, *address))
            .filter(|registers| registers.stack_pointer() == frame.stack_pointer);
        let caller = step(&replayed.unwrap_or_else(|| frame.registers()), frame.address)?;
        let frame_pointer = caller.get(Registers::FRAME_POINTER);
        let next = Frame::caller(caller.program_counter(), caller.stack_pointer(), frame_pointer);
        self.all_registers = Some((self.out.len(), Box::new(caller)));
        ((next.address, next.stack_pointer) != (frame.address, frame.stack_pointer)).then_some(next)
    }

    fn guesser(&mut self, frame: Frame) -> Guesser<'_> {
        Guesser { frame, stack: self.stack, space: self.space, code: self.code }
    }
}
