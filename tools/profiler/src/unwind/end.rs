//! Whether a stack is whole.

/// Why a stack ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It is the thread's root.
    Root,
    /// The frame pointers ended. Only the last function's name can tell if that is the root.
    FramePointersEnded,
    /// Likewise, for code that the unwind tables leave out.
    NoUnwindInfo,
    CopyRanOut,
    ChainLimit,
    FrameLimit,
    UnknownAddress,
    BadUnwindInfo,
}

impl End {
    /// Why the stack is incomplete, if it is.
    pub fn cause(self) -> Option<&'static str> {
        Some(match self {
            Self::Root => return None,
            Self::FramePointersEnded => "code without frame pointers",
            Self::NoUnwindInfo => "code without unwind information",
            Self::CopyRanOut => "deeper than the stack copy",
            Self::ChainLimit => "deeper than the kernel's frame-pointer chain",
            Self::FrameLimit => "deeper than 1,000 frames",
            Self::UnknownAddress => "an address outside any mapped code",
            Self::BadUnwindInfo => "unwind information that leads nowhere",
        })
    }
}
