//! What `arch` recognises in machine code. The unwinder uses these facts where tables give none.

/// The instruction that a return address follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// A call to this address.
    Direct(u64),
    /// A call through a register, memory or the PLT, which can lead to any function.
    Indirect,
}

/// What a function's first instructions do to the stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Prologue {
    /// Whether they point the frame pointer at the function's frame record.
    pub sets_frame_pointer: bool,
    /// The room that they make for local variables, below the saved registers.
    pub locals_bytes: u32,
}
