//! The messages between a provider and a manager, one to a `SOCK_SEQPACKET` packet.
//!
//! A provider sends [`ToManager::Hello`]. The manager answers with [`ToProvider::Welcome`], a
//! [`ToProvider::Start`] for each recording that wants the provider, and [`ToProvider::Ready`].
//! A message is a tag byte and its fields: integers in little-endian, text after its length.

use fxtrace_format::categories::{CategoryFilter, Level};

/// The version of these messages and of the [`crate::buffer`] layout. Both sides must have the same.
pub const PROTOCOL_VERSION: u32 = 1;

/// The largest message.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// The longest name of a provider or a data source.
pub const MAX_NAME_BYTES: usize = 255;

/// The environment variable by which a launched command's descendants know their recordings. It
/// holds their tokens, separated by commas.
pub const TOKEN_VARIABLE: &str = "FXTRACE_TOKEN";

/// What a provider's timestamps count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// `CLOCK_BOOTTIME` nanoseconds.
    Boottime,
    /// The CPU's time-stamp counter.
    Tsc,
}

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

trait Field: Sized {
    fn put(&self, out: &mut Vec<u8>);
    fn take(bytes: &mut &[u8]) -> Option<Self>;
}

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
            /// The packet's bytes.
            pub fn encode(&self) -> Vec<u8> {
                let mut out = Vec::new();
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        out.push($tag);
                        $($($field.put(&mut out);)*)?
                    })*
                }
                out
            }

            /// The message in a packet, or `None` for junk.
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
        /// Comes first, with the buffer's memfd unless that could not be made. `pid` is the one that
        /// the provider sees, and `buffer_bytes` is 0 if it leaves the size to the manager.
        0 Hello { version: u32, pid: u32, clock: Clock, buffer_bytes: u64, name: String, tokens: String },
        /// The request with this serial has been carried out, or its callback has panicked.
        1 Confirm { serial: u64, failed: bool },
        /// The provider has a data source.
        2 Source { source: u32, name: String },
        /// Answers [`ToProvider::SendMaps`], with the descriptor if it could be opened.
        3 Maps { serial: u64 },
    }
}

messages! {
    /// From a manager. A request with a serial is confirmed.
    ToProvider {
        /// The manager will not take this provider. This message is the same in every version.
        0 Refused,
        /// Comes with the memfd of the manager's doorbell.
        1 Welcome,
        /// The provider now knows every recording that wants it.
        2 Ready,
        /// Write these categories. Triggers watch the spans named in `watched_spans`.
        3 Start { serial: u64, recording: u32, categories: CategoryFilter, level: Level, watched_spans: Vec<String> },
        /// This recording needs no more events.
        4 Stop { recording: u32 },
        /// Run a callback of this recording's instance of a data source.
        5 Source { serial: u64, recording: u32, source: u32, step: SourceStep, config: String },
        /// Send the messages that [`crate::buffer::Header::has_mail`] announced.
        6 SendMail,
        /// Send a descriptor of `/proc/self/maps`.
        7 SendMaps { serial: u64 },
    }
}

impl ToManager {
    /// The version in a hello of any version, whose first field it always is.
    pub fn hello_version(packet: &[u8]) -> Option<u32> {
        u32::take(&mut packet.strip_prefix(&[0])?)
    }
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self::from_le_bytes(bytes.split_off(..size_of::<Self>())?.try_into().ok()?))
            }
        }
    )*};
}
integer_fields!(u8, u32, u64);

macro_rules! byte_fields {
    ($($type:ty: $from_number:expr,)*) => {$(
        impl Field for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(*self as u8);
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                u8::take(bytes).and_then($from_number)
            }
        }
    )*};
}
byte_fields! {
    bool: one_of([false, true]),
    Clock: one_of([Clock::Boottime, Clock::Tsc]),
    Level: Level::from_number,
    SourceStep: one_of([SourceStep::Start, SourceStep::Flush, SourceStep::ClearIncrementalState, SourceStep::Stop]),
}

fn one_of<T: Copy, const N: usize>(values: [T; N]) -> impl Fn(u8) -> Option<T> {
    move |number| values.get(usize::from(number)).copied()
}

impl Field for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        out.extend(self.as_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let length = u32::take(bytes)? as usize;
        Self::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
    }
}

impl Field for Vec<String> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u32).put(out);
        self.iter().for_each(|text| text.put(out));
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..u32::take(bytes)?).map(|_| String::take(bytes)).collect()
    }
}

impl Field for CategoryFilter {
    fn put(&self, out: &mut Vec<u8>) {
        self.to_string().put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        String::take(bytes)?.parse().ok()
    }
}
