//! How to get from a frame to its caller, in a form that is small enough to cache.

/// The way out of the frame at some address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// What compilers emit: fixed offsets from the stack pointer or the frame pointer.
    Offsets(Offsets),
    /// A DWARF rule that needs other registers or an expression, as in the dynamic linker and OpenSSL.
    Complex,
    /// The function has no caller.
    Root,
    /// One of Go's stacks starts here. With `continues`, the frame pointer leads to another stack.
    GoRoot { continues: bool },
    /// The kernel's signal frame is at the stack pointer.
    SignalReturn,
    /// No table covers the address, so the caller must be guessed and checked.
    Guess { shape: FrameShape, is_at_return: bool },
    /// 32-bit code, whose tables are not read.
    ThirtyTwoBit,
}

/// Offsets are in bytes. The *base* is the caller's stack pointer, which DWARF calls the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    /// Whether `base` is added to the frame pointer rather than to the stack pointer.
    pub from_frame_pointer: bool,
    pub base: i32,
    /// Where the return address is, from the base. With `None` it is still in the link register.
    pub return_address: Option<i32>,
    /// Where the caller's frame pointer is, from the base. With `None` it is still in its register.
    pub frame_pointer: Option<i32>,
}

impl Offsets {
    /// For a frame pointer that points at a *frame record*: the caller's frame pointer, and then the
    /// return address.
    pub const FRAME_RECORD: Self = Self {
        from_frame_pointer: true,
        base: 16,
        return_address: Some(-8),
        frame_pointer: Some(-16),
    };
}

/// What the instructions of a function without a table say about its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameShape {
    /// The function has a frame record.
    FramePointer,
    /// Local variables take this many bytes, and the saved registers and return address follow.
    Locals(u32),
    /// A JIT compiler made the code, or it is built like such code, as V8's builtins are.
    Generated,
    /// The function's start is unknown, as in a stripped binary.
    Unknown,
}
