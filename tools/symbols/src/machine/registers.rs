//! A thread's registers, some of which may be unknown.

/// The general registers and the program counter have DWARF numbers below this.
const COUNT: usize = 33;

/// A thread's registers, by their DWARF numbers. A register that was not set is unknown.
#[derive(Clone, Debug)]
pub struct Registers {
    values: [u64; COUNT],
    /// A bit for each register that is known.
    known: u64,
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    /// The DWARF number of the frame pointer.
    pub const FRAME_POINTER: u16 = 6;
    /// The DWARF number of the stack pointer.
    pub const STACK_POINTER: u16 = 7;
    /// The DWARF number of the program counter.
    pub const PROGRAM_COUNTER: u16 = 16;
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    /// The DWARF number of the frame pointer.
    pub const FRAME_POINTER: u16 = 29;
    /// The DWARF number of the stack pointer.
    pub const STACK_POINTER: u16 = 31;
    /// The DWARF number of the program counter.
    pub const PROGRAM_COUNTER: u16 = 32;
}

impl Registers {
    /// The two registers that unwinding cannot do without.
    #[inline]
    pub fn new(program_counter: u64, stack_pointer: u64) -> Self {
        let mut registers = Self { values: [0; COUNT], known: 0 };
        registers.set(Self::PROGRAM_COUNTER, program_counter);
        registers.set(Self::STACK_POINTER, stack_pointer);
        registers
    }

    /// Sets a register. Numbers past the general registers are ignored.
    #[inline]
    pub fn set(&mut self, number: u16, value: u64) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value;
            self.known |= 1 << number;
        }
    }

    /// The address at which the stack's copy starts.
    #[inline]
    pub fn stack_pointer(&self) -> u64 {
        self.values[usize::from(Self::STACK_POINTER)]
    }

    pub(crate) fn program_counter(&self) -> u64 {
        self.values[usize::from(Self::PROGRAM_COUNTER)]
    }

    pub(crate) fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    pub(crate) fn set_or_forget(&mut self, number: u16, value: Option<u64>) {
        match value {
            Some(value) => self.set(number, value),
            None => self.known &= !1u64.unbounded_shl(number.into()),
        }
    }
}
