//! Finds a frame's caller when no table covers the frame, or when its rule needs an unknown register.
//!
//! A wrong caller is worse than none, and stacks are full of old return addresses. So every guess must
//! follow a call instruction, and the search skips the function's local variables, where old addresses
//! lie. A guess that the call's target does not prove is left for the rest of the walk to confirm.

use super::code::{CallSite, Code};
use super::frame::Frame;
use crate::machine::{Call, StackCopy, arch};
use crate::runtime::Runtime;
use crate::space::AddressSpace;
use crate::tables::{FrameShape, Offsets};

/// The most words of saved registers and pushed arguments between a function's locals and its return address.
const MAX_SAVED_WORDS: u64 = 12;
/// Frame records are aligned to this.
const RECORD_BYTES: u64 = 16;

/// How far arguments on the stack, or its alignment, are taken to move a frame record.
const MAX_RECORD_SHIFT: usize = 128;

/// What the rest of the walk must show for a guess to be kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// Nothing.
    Given,
    /// It must go on for a few frames, or reach a root.
    GoesOn,
}

#[derive(Clone, Copy)]
pub struct Guess {
    pub caller: Frame,
    /// A function between the frame and `caller`, whose own return address was in a register.
    pub through: Option<u64>,
    pub proof: Proof,
}

/// The best guess first.
pub type Guesses = [Option<Guess>; 2];

pub struct Guesser<'a> {
    pub frame: Frame,
    pub stack: StackCopy<'a>,
    pub space: &'a AddressSpace,
    pub code: &'a mut Code,
}

impl Guesser<'_> {
    pub fn without_table(&mut self, shape: FrameShape, is_at_return: bool) -> Guesses {
        if is_at_return && self.frame.is_interrupted {
            return [self.of_frameless(0).and_then(|caller| self.after_any_call(caller)), None];
        }
        match shape {
            FrameShape::FramePointer if self.frame.frame_pointer.is_none() => {
                self.without_frame_pointer(Offsets::FRAME_RECORD).map(|guess| guess.map(inexact))
            }
            FrameShape::FramePointer => {
                let guess = self.by_frame_record().and_then(|caller| self.after_any_call(caller));
                [guess.map(|guess| Guess { proof: Proof::Given, ..guess }), None]
            }
            FrameShape::Locals(bytes) => [self.by_link(), self.above_locals(bytes.into())],
            FrameShape::Generated | FrameShape::Unknown => {
                let is_generated = shape == FrameShape::Generated;
                if let Some(guess) = self.of_python_trampoline().filter(|_| is_generated) {
                    return [Some(guess), None];
                }
                let by_record = self.by_foreign_record(is_generated);
                if by_record.is_some_and(|guess| guess.proof == Proof::Given) {
                    return [by_record, None];
                }
                // A stub may have no frame, or only the word that aligns the stack for its call.
                let frameless = self.of_frameless(if self.frame.is_interrupted { 0 } else { 8 });
                let frameless = frameless.filter(|caller| self.may_lead_to_unknown_code(caller));
                [by_record, frameless.map(|caller| guess(caller, Proof::GoesOn))]
            }
        }
    }

    /// For a `rule` that starts from a frame pointer that was not captured. The function's prologue says
    /// where its frame record is. Arguments on the stack move the record a little, and `alloca` by any amount.
    pub fn without_frame_pointer(&mut self, rule: Offsets) -> Guesses {
        let Some(function) = self.code.function(self.space, self.frame.address) else {
            return [None; 2];
        };
        let (frame, stack) = (self.frame, self.stack);
        let caller_with =
            |record| Frame { frame_pointer: Some(record), ..frame }.caller_by(rule, &stack).ok();
        let frame_bytes = u64::from(function.prologue.locals_bytes) + function.saved_bytes;
        let mut records = self.records_from(frame.stack_pointer.saturating_add(frame_bytes));
        if function.has_variable_size {
            // The search crosses old frames, so only a call that names this function will do.
            let wanted = CallSite::After(Call::Direct(function.start));
            let caller =
                records.filter_map(caller_with).find(|caller| self.call_site(caller) == wanted);
            return [caller.map(|caller| guess(caller, Proof::GoesOn)), None];
        }
        let expected = records.next().and_then(caller_with).and_then(|it| self.after_any_call(it));
        let mut shifted =
            records.take(MAX_RECORD_SHIFT / RECORD_BYTES as usize).filter_map(caller_with);
        let nearest = shifted.find(|caller| self.call_site(caller) != CallSite::None);
        [expected, nearest.and_then(|caller| self.after_call_to_here(caller))]
    }

    /// For a leaf whose return address is in a link register that was not captured. The nearest frame
    /// record is its caller's, and the call that made that record says which function the caller is.
    pub fn without_link(&mut self, rule: Offsets) -> Guesses {
        let base = self.frame.stack_pointer.wrapping_add_signed(rule.base.into());
        let record = Frame { frame_pointer: Some(base), ..self.frame };
        let guess = record.caller_by(Offsets::FRAME_RECORD, &self.stack).ok().and_then(|caller| {
            let CallSite::After(Call::Direct(target)) = self.call_site(&caller) else {
                return None;
            };
            Some(inexact(Guess { caller, through: Some(target), proof: Proof::GoesOn }))
        });
        [guess, None]
    }

    /// The return address is among the first words above the locals. The other words there are saved
    /// registers, which were just written and so hold no old return address.
    fn above_locals(&mut self, locals_bytes: u64) -> Option<Guess> {
        let lowest = self.frame.stack_pointer.checked_add(locals_bytes)?;
        let stack = self.stack;
        let mut callers = (0..=MAX_SAVED_WORDS).filter_map(|saved| {
            let slot = lowest.checked_add(saved * 8)?;
            // A function that saves registers may use the frame pointer for data.
            let frame_pointer = self.frame.frame_pointer.filter(|_| saved == 0);
            let caller = Frame::caller(stack.word(slot)?, slot + 8, frame_pointer);
            (self.code.call_site(self.space, caller.return_address()) != CallSite::None)
                .then_some(caller)
        });
        let caller = callers.next()?;
        self.after_call_to_here(caller).map(inexact)
    }

    /// A function that has made a call has a link register that points into the function itself.
    fn by_link(&mut self) -> Option<Guess> {
        let caller =
            Frame::caller(self.frame.link?, self.frame.stack_pointer, self.frame.frame_pointer);
        let is_other = self.start_of(caller.address) != self.start_of(self.frame.address);
        self.after_call_to_here(caller).filter(|_| is_other).map(inexact)
    }

    /// The caller of code that has no frame record, and has lowered the stack pointer by `bytes`.
    fn of_frameless(&self, bytes: u64) -> Option<Frame> {
        let Frame { stack_pointer, frame_pointer, link, .. } = self.frame;
        if arch::LINK_REGISTER.is_some() {
            return Some(Frame::caller(link?, stack_pointer, frame_pointer));
        }
        let slot = stack_pointer.checked_add(bytes)?;
        Some(Frame::caller(self.stack.word(slot)?, slot + 8, frame_pointer))
    }

    /// With `-X perf`, Python enters each function through a stub that pushes one word and calls the
    /// interpreter. Some versions push the frame pointer, and others only align the stack.
    fn of_python_trampoline(&mut self) -> Option<Guess> {
        if self.space.runtime != Some(Runtime::Python) || self.frame.is_interrupted {
            return None;
        }
        let has_record = self.frame.frame_pointer == Some(self.frame.stack_pointer);
        let caller = if has_record { self.by_frame_record() } else { self.of_frameless(8) }?;
        let caller = Frame { has_exact_stack_pointer: true, ..caller };
        (self.call_site(&caller) == CallSite::After(Call::Indirect))
            .then_some(guess(caller, Proof::Given))
    }

    /// Follows the frame pointer of code that is not known to set it. The record may then be that of a
    /// function further up, and following it would skip the callers in between.
    fn by_foreign_record(&mut self, is_generated: bool) -> Option<Guess> {
        let caller =
            self.by_frame_record().filter(|caller| self.may_lead_to_unknown_code(caller))?;
        if self.space.runtime == Some(Runtime::Jvm { has_flag: false })
            && self.skips_generated(&caller)
        {
            return None;
        }
        Some(guess(caller, if is_generated { Proof::Given } else { Proof::GoesOn }))
    }

    /// False if no call precedes `caller`, or if the call is to a function with a frame record of its own.
    fn may_lead_to_unknown_code(&mut self, caller: &Frame) -> bool {
        match self.call_site(caller) {
            CallSite::After(Call::Direct(target)) => {
                let callee = self.code.function(self.space, target);
                !callee.is_some_and(|callee| callee.has_table && callee.prologue.sets_frame_pointer)
            }
            site => site != CallSite::None,
        }
    }

    /// Whether a word between this frame and `caller` points into generated code.
    fn skips_generated(&self, caller: &Frame) -> bool {
        let slots = (self.frame.stack_pointer..caller.stack_pointer - RECORD_BYTES).step_by(8);
        let mut mappings = slots.filter_map(|slot| self.space.find(self.stack.word(slot)?));
        mappings.any(|mapping| mapping.may_be_generated())
    }

    fn by_frame_record(&self) -> Option<Frame> {
        let caller = self.frame.caller_by(Offsets::FRAME_RECORD, &self.stack).ok()?;
        Some(inexact(guess(caller, Proof::Given)).caller)
    }

    /// Accepts a call to another function too, since that function may have jumped here.
    fn after_any_call(&mut self, caller: Frame) -> Option<Guess> {
        let is_after_call = self.call_site(&caller) != CallSite::None;
        self.after_call_to_here(caller).or(is_after_call.then_some(guess(caller, Proof::GoesOn)))
    }

    fn after_call_to_here(&mut self, caller: Frame) -> Option<Guess> {
        match self.call_site(&caller) {
            CallSite::After(Call::Direct(target)) => {
                let start = self.start_of(self.frame.address)?;
                let leads_here = target == start || self.code.jumps_to(self.space, target, start);
                leads_here.then_some(guess(caller, Proof::Given))
            }
            CallSite::None => None,
            _ => Some(guess(caller, Proof::GoesOn)),
        }
    }

    /// The addresses in the copy, from `lowest` up, at which a frame record can be.
    fn records_from(&self, lowest: u64) -> impl Iterator<Item = u64> + use<> {
        let end = self.stack.start.saturating_add(size_of_val(self.stack.words) as u64);
        (lowest.checked_next_multiple_of(RECORD_BYTES).unwrap_or(end)..end)
            .step_by(RECORD_BYTES as usize)
    }

    fn call_site(&mut self, caller: &Frame) -> CallSite {
        self.code.call_site(self.space, caller.return_address())
    }

    fn start_of(&mut self, address: u64) -> Option<u64> {
        Some(self.code.function(self.space, address)?.start)
    }
}

fn guess(caller: Frame, proof: Proof) -> Guess {
    Guess { caller, through: None, proof }
}

/// On x86-64 a frame ends with its return address. On aarch64, more of the frame may lie above.
fn inexact(mut guess: Guess) -> Guess {
    guess.caller.has_exact_stack_pointer = arch::LINK_REGISTER.is_none();
    guess
}
