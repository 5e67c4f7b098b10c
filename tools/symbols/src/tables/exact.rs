//! Unwinds one frame with every register and the whole of DWARF's rules.
//!
//! framehop follows only the stack and frame pointers, which is fast and enough for compiled code.
//! Hand-written code, such as the dynamic linker's and OpenSSL's, keeps its frame's address in another
//! register or in memory. The frames up to such a one are unwound again here.

use crate::machine::{Registers, StackCopy, arch};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EndianSlice, EvaluationResult, FrameDescriptionEntry,
    LittleEndian, Location, RegisterRule, UnwindContext, UnwindExpression, Value,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// An expression may loop.
const MAX_EXPRESSION_STEPS: u32 = 256;

/// One function's rules.
pub struct Rules<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: &'a BaseAddresses,
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
}

impl Rules<'_> {
    /// Whether any of them needs more than the stack and frame pointers.
    pub fn are_unusual(&self) -> bool {
        let mut context = UnwindContext::new();
        let Ok(mut rows) = self.entry.rows(&self.section, self.bases, &mut context) else {
            return false;
        };
        while let Ok(Some(row)) = rows.next_row() {
            let has_usual_base = matches!(
                row.cfa(),
                CfaRule::RegisterAndOffset {
                    register: arch::STACK_POINTER | arch::FRAME_POINTER,
                    ..
                }
            );
            let return_address = row.register(self.entry.cie().return_address_register());
            if !has_usual_base || matches!(return_address, Some(RegisterRule::Register(_))) {
                return true;
            }
        }
        false
    }

    /// Turns the registers of a frame at `address` into its caller's, and gives the return address.
    pub fn step(&self, address: u64, registers: &mut Registers, stack: &StackCopy) -> Option<u64> {
        let mut context = UnwindContext::new();
        let row = self
            .entry
            .unwind_info_for_address(&self.section, self.bases, &mut context, address)
            .ok()?;
        let base = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                registers.get(register.0)?.checked_add_signed(offset)?
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None, registers, stack)?,
        };
        let evaluate = |expression| self.evaluate(expression, Some(base), registers, stack);
        let mut caller = registers.clone();
        for (register, rule) in row.registers() {
            // Below the copy is the slot of a register that an epilogue has already restored.
            let load = |slot: u64| {
                if slot < stack.start { registers.get(register.0) } else { stack.word(slot) }
            };
            let value = match *rule {
                RegisterRule::SameValue => registers.get(register.0),
                RegisterRule::Offset(offset) => base.checked_add_signed(offset).and_then(load),
                RegisterRule::ValOffset(offset) => base.checked_add_signed(offset),
                RegisterRule::Register(other) => registers.get(other.0),
                RegisterRule::Expression(expression) => evaluate(expression).and_then(load),
                RegisterRule::ValExpression(expression) => evaluate(expression),
                _ => None,
            };
            caller.set_or_forget(register.0, value);
        }
        caller.set(Registers::STACK_POINTER, base);
        *registers = caller;
        registers.get(self.entry.cie().return_address_register().0).map(arch::code_address)
    }

    fn evaluate(
        &self,
        expression: UnwindExpression<usize>,
        base: Option<u64>,
        registers: &Registers,
        stack: &StackCopy,
    ) -> Option<u64> {
        let mut evaluation =
            expression.get(&self.section).ok()?.evaluation(self.entry.cie().encoding());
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
