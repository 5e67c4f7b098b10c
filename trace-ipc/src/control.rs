//! The messages between a manager and a provider's thread, through the buffer's
//! [mailboxes](crate::buffer::mailbox). A message is a tag byte and its fields.

use crate::fields::{Field, byte_field};
use fxtrace_format::categories::Level;

/// A callback of a data source's instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named after the callbacks")]
pub enum SourceStep {
    /// Set up, then start.
    Start,
    Flush,
    ClearIncrementalState,
    Stop,
}

byte_field!(SourceStep: [SourceStep::Start, SourceStep::Flush, SourceStep::ClearIncrementalState, SourceStep::Stop]);

/// Why some of a program's `tracing` spans are not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HiddenBy {
    /// The program's subscriber has neither `fxtrace::layer` nor `fxtrace::subscriber`.
    NoLayer,
    /// The program's filters turn off a whole level, and every more verbose one.
    ProgramLevel,
    /// The program's filters turn off one call site.
    Filter,
    /// The call site can be recorded, unless `--level` is less verbose.
    Level,
}

byte_field!(HiddenBy: [HiddenBy::NoLayer, HiddenBy::ProgramLevel, HiddenBy::Filter, HiddenBy::Level]);

macro_rules! messages {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$variant_doc:meta])* $tag:literal $variant:ident $({ $($field:ident: $type:ty),* })?,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "each variant describes its fields")]
        pub enum $name {
            $($(#[$variant_doc])* $variant $({ $($field: $type),* })?,)*
        }

        impl $name {
            /// The message's bytes.
            pub fn encode(&self) -> Vec<u8> {
                let mut bytes = Vec::new();
                let out = &mut |more: &[u8]| bytes.extend_from_slice(more);
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out(&[$tag]);
                        $($($field.put(out);)*)?
                    })*
                }
                bytes
            }

            /// The message in `bytes`, or `None` for junk.
            pub fn decode(mut bytes: &[u8]) -> Option<Self> {
                let message = match u8::take(&mut bytes)? {
                    $($tag => Self::$variant $({ $($field: Field::take(&mut bytes)?),* })?,)*
                    _ => return None,
                };
                bytes.is_empty().then_some(message)
            }
        }
    };
}

messages! {
    /// From a provider.
    ToManager {
        /// The request with this serial has been carried out, or its callback has panicked.
        1 Confirm { serial: u64, failed: bool },
        /// The provider has a data source. Sources are numbered from 0, in order.
        2 Source { source: u32, name: String },
        /// Spans of this level and target are not recorded. `name` is that of one of them.
        3 HiddenSpans { cause: HiddenBy, level: Level, target: String, name: String },
        /// The `HiddenSpans` since the last such message replace all earlier ones.
        4 EndOfHiddenSpans,
    }
}

messages! {
    /// From a manager, to a provider that has a thread. A request with a serial is confirmed.
    ToProvider {
        /// Act on the latest instructions.
        1 Apply { serial: u64 },
        /// Write whatever is held back: a recording is about to be flushed, saved or stopped.
        2 Flush { serial: u64 },
        /// Run a callback of this recording's instance of a data source.
        3 Source { serial: u64, recording: u32, source: u32, step: SourceStep, config: String },
        /// This recording needs no more events, so its instances end.
        4 Stop { recording: u32 },
    }
}
