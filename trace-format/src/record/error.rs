//! Why a record cannot be decoded or encoded.

/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// Nothing after it can be found.
    #[error("a record has a length of zero")]
    ZeroLength,
    /// The input ends before the record does.
    #[error("the last record is cut short")]
    Truncated,
    /// The record is too short for what its header announces.
    #[error("a field runs past the end of its record")]
    FieldPastEnd,
    /// No string record came first.
    #[error("string {0} is used before it is defined")]
    UndefinedString(u16),
    /// No thread record came first.
    #[error("thread {0} is used before it is defined")]
    UndefinedThread(u8),
    /// No provider-info record came first.
    #[error("a section belongs to a provider that was never introduced")]
    UndefinedProvider,
    /// Ticks could not be turned into time.
    #[error("the tick rate is zero")]
    ZeroTickRate,
    /// The record is past the reader's limit.
    #[error("a record is larger than the limit of 64 MiB")]
    TooLarge,
    /// The Perfetto packets in a blob cannot be read.
    #[error("a CPU stack packet is malformed or uses an undefined id")]
    BadPacket,
    /// The definitions in the Perfetto packets are past the reader's limit.
    #[error("the CPU stacks' definitions are larger than the limit of 512 MiB")]
    TooManyStacks,
}

/// A record with a field that FXT has no room for, such as a 16th argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a field or the whole record is larger than FXT allows")]
pub struct Unencodable;

/// Checked bitfield setters fail with `()`.
impl From<()> for Unencodable {
    fn from((): ()) -> Self {
        Self
    }
}
