//! Whether a stack is whole.

/// The cause of a stack that is deeper than its copy.
pub const COPY_RAN_OUT: &str = "deeper than the stack copy";

/// Why a stack ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It is the thread's root.
    Root,
    /// The frame pointers ended. Only the last function's name can tell if that is the root.
    FramePointersEnded,
    /// Likewise, for code that the unwind tables leave out.
    NoUnwindInfo,
    /// The caller's frame is past the end of the copy.
    CopyRanOut,
    /// The frame-pointer chain went on past the copy, and then ended, perhaps at the root.
    ChainEnded,
    /// The frame-pointer chain was at its limit.
    ChainLimit,
    /// The unwinder's own limit was reached.
    FrameLimit,
    /// An address is not in the address space, whose maps may be out of date.
    UnknownAddress,
    /// A function's unwind rule gave no caller.
    BadUnwindInfo,
    /// A rule needs a register that was not captured, and the stack does not show its value.
    UnknownRegister,
    /// The frame pointers ended in 32-bit code, whose unwind tables are not read.
    ThirtyTwoBit,
}

impl End {
    /// Why the stack is incomplete, if it is.
    pub(crate) fn cause(self) -> Option<&'static str> {
        Some(match self {
            Self::Root => return None,
            Self::FramePointersEnded => "code without frame pointers",
            Self::NoUnwindInfo => "code without unwind information",
            Self::CopyRanOut | Self::ChainEnded => COPY_RAN_OUT,
            Self::ChainLimit => "deeper than the kernel's frame-pointer chain",
            Self::FrameLimit => "deeper than 1,000 frames",
            Self::UnknownAddress => "an address outside any mapped code",
            Self::UnknownRegister => "a register that was not captured",
            Self::ThirtyTwoBit => "32-bit code without frame pointers",
            Self::BadUnwindInfo => "unwind information that leads nowhere",
        })
    }
}
