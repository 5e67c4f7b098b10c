//! The unwind rules of every register at one address.
//!
//! Compiled code needs only the stack and frame pointers, and gets a short [`Rule`]. Hand-written code
//! may keep its frame's address in another register or in memory, and needs [`Row::step`].

use super::rule::{Offsets, Rule};
use crate::machine::{Registers, StackCopy, arch};
use gimli::{
    CfaRule, Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Register,
    RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

/// An expression may loop.
const MAX_EXPRESSION_STEPS: u32 = 256;

pub struct Row<'a> {
    pub rules: UnwindTableRow<usize>,
    pub return_address: Register,
    pub returns_from_signal: bool,
    pub encoding: Encoding,
    /// The section that holds the rules' expressions.
    pub section: &'a [u8],
}

impl Row<'_> {
    pub fn rule(&self) -> Rule {
        match self.rules.register(self.return_address) {
            _ if self.returns_from_signal => Rule::SignalReturn,
            Some(RegisterRule::Undefined) => Rule::Root,
            None if arch::LINK_REGISTER.is_none() => Rule::Root,
            _ => self.offsets().map_or(Rule::Complex, Rule::Offsets),
        }
    }

    fn offsets(&self) -> Option<Offsets> {
        let CfaRule::RegisterAndOffset { register, offset } = *self.rules.cfa() else {
            return None;
        };
        let slot = |register| match self.rules.register(register) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Some),
            _ => None,
        };
        let from_frame_pointer = register.0 == Registers::FRAME_POINTER;
        let is_usual = (from_frame_pointer || register.0 == Registers::STACK_POINTER)
            && self.rules.register(Register(Registers::STACK_POINTER)).is_none();
        is_usual.then_some(Offsets {
            from_frame_pointer,
            base: offset.try_into().ok()?,
            return_address: slot(self.return_address)?,
            frame_pointer: slot(Register(Registers::FRAME_POINTER))?,
        })
    }

    /// How many bytes of saved registers lie below the saved frame pointer.
    pub fn saved_below_frame_record(&self) -> u64 {
        let slot = |rule: &RegisterRule<usize>| match rule {
            RegisterRule::Offset(offset) => Some(*offset),
            _ => None,
        };
        let lowest = self.rules.registers().filter_map(|(_, rule)| slot(rule)).min();
        let record = self.rules.register(Register(Registers::FRAME_POINTER));
        record.as_ref().and_then(slot).zip(lowest).map_or(0, |(record, low)| record.abs_diff(low))
    }

    /// The caller's registers, with the return address as their program counter.
    pub fn step(&self, registers: &Registers, stack: &StackCopy) -> Option<Registers> {
        let base = match *self.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register.0)?.checked_add_signed(offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, registers, stack)?,
        };
        let evaluate = |expression| self.evaluate(expression, Some(base), registers, stack);
        let mut caller = registers.clone();
        caller.set(Registers::STACK_POINTER, base);
        for (Register(number), rule) in self.rules.registers() {
            // Below the copy is the slot of a register that an epilogue has already restored.
            let load = |slot: u64| {
                if slot < stack.start { registers.get(*number) } else { stack.word(slot) }
            };
            let value = match *rule {
                RegisterRule::SameValue => registers.get(*number),
                RegisterRule::Offset(offset) => base.checked_add_signed(offset).and_then(load),
                RegisterRule::ValOffset(offset) => base.checked_add_signed(offset),
                RegisterRule::Register(other) => registers.get(other.0),
                RegisterRule::Expression(expression) => evaluate(expression).and_then(load),
                RegisterRule::ValExpression(expression) => evaluate(expression),
                _ => None,
            };
            caller.set_or_forget(*number, value);
        }
        let return_address = arch::code_address(caller.get(self.return_address.0)?);
        caller.set(Registers::PROGRAM_COUNTER, return_address);
        Some(caller)
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        base: Option<u64>,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Option<u64> {
        let code = self.section.get(expression.offset..)?.get(..expression.length)?;
        let mut evaluation =
            Expression(EndianSlice::new(code, LittleEndian)).evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
        if let Some(base) = base {
            evaluation.set_initial_value(base);
        }
        let mut progress = evaluation.evaluate();
        loop {
            progress = match progress.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(stack.word(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().last()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
