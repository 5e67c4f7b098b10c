//! The one exchange on a provider's socket, a `SOCK_SEQPACKET`.
//!
//! The provider sends a [`Hello`]. The manager answers with [`Reply::Welcome`] at once, and with
//! [`Reply::Ready`] when it has written its instructions. The provider need not wait for either.
//! Nothing here allocates, since a provider may connect from a signal handler.

use crate::PROTOCOL_VERSION;
use crate::clock::Clock;
use crate::fields::{Field, struct_field};
use arrayvec::ArrayVec;

/// The longest name of a provider or a data source.
pub const MAX_NAME_BYTES: usize = 255;

/// The environment variable by which a launched command's descendants know their recordings. It
/// holds their tokens, separated by commas.
pub const TOKEN_VARIABLE: &str = "FXTRACE_TOKEN";

/// The longest value of [`TOKEN_VARIABLE`].
pub const MAX_TOKEN_BYTES: usize = 4096;

/// The longest encoded [`Hello`].
pub const MAX_HELLO_BYTES: usize = 128 + MAX_NAME_BYTES + MAX_TOKEN_BYTES;

/// The first byte of a hello, in every version. The version follows.
const HELLO_TAG: u8 = 0;

/// What a provider says of itself, in its page and on the socket. The manager trusts none of it.
///
/// On the socket it comes with descriptors, in this order: the page unless that has an id, the buffer
/// if the provider has one, and `/proc/self/maps` if that could be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello<'a> {
    /// The pid, as the provider sees it.
    pub pid: u32,
    /// The inode of the provider's pid namespace, or 0 if it is unknown.
    pub pid_namespace: u64,
    /// Names the page's file in the runtime folder, or is 0 if the page is a memfd.
    pub page_id: u64,
    /// The key from the instructions that asked for this connection, or 0.
    pub manager_key: u64,
    /// Whether the provider could create its buffer.
    pub has_buffer: bool,
    /// Whether the process is a fresh child, which may call `exec` before any event.
    pub is_fork: bool,
    /// What the timestamps count.
    pub clock: Clock,
    /// How far the provider's time namespace puts [`Clock::Boottime`] ahead.
    pub clock_offset_ns: i64,
    /// How many bytes may await the manager, or 0 to leave that to the manager.
    pub buffer_bytes: u64,
    /// The provider's name.
    pub name: &'a str,
    /// The value of [`TOKEN_VARIABLE`].
    pub tokens: &'a str,
}

struct_field!(Hello<'a> {
    pid, pid_namespace, page_id, manager_key, has_buffer, is_fork, clock, clock_offset_ns,
    buffer_bytes, name, tokens
});

impl<'a> Hello<'a> {
    /// All zeros.
    pub const EMPTY: Self = Self {
        pid: 0,
        pid_namespace: 0,
        page_id: 0,
        manager_key: 0,
        has_buffer: false,
        is_fork: false,
        clock: Clock::Boottime,
        clock_offset_ns: 0,
        buffer_bytes: 0,
        name: "",
        tokens: "",
    };

    /// Replaces the contents of `packet` with this hello.
    pub fn encode(&self, packet: &mut ArrayVec<u8, MAX_HELLO_BYTES>) {
        packet.clear();
        let out = &mut |bytes: &[u8]| _ = packet.try_extend_from_slice(bytes);
        HELLO_TAG.put(out);
        PROTOCOL_VERSION.put(out);
        self.put(out);
    }

    /// The hello in `packet`, if it is one of this version.
    pub fn decode(packet: &'a [u8]) -> Option<Self> {
        Self::version(packet).filter(|version| *version == PROTOCOL_VERSION)?;
        let mut fields = &packet[1 + size_of::<u32>()..];
        Self::take(&mut fields).filter(|_| fields.is_empty())
    }

    /// The version in a hello of any version.
    pub fn version(packet: &[u8]) -> Option<u32> {
        u32::take(&mut packet.strip_prefix(&[HELLO_TAG])?)
    }
}

/// The manager's answers to a [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The manager will not take this provider. This reply is the same in every version.
    Refused,
    /// Comes with the memfds of two words: the manager's doorbell, and its liveness word.
    Welcome {
        /// The key that this manager's instructions carry.
        manager_key: u64,
    },
    /// The page now names every recording that wants the provider.
    Ready,
}

impl Reply {
    /// The longest encoded reply.
    pub const MAX_BYTES: usize = 9;

    /// The packet's bytes.
    pub fn encode(self) -> Vec<u8> {
        match self {
            Self::Refused => vec![0],
            Self::Welcome { manager_key } => [&[1][..], &manager_key.to_le_bytes()].concat(),
            Self::Ready => vec![2],
        }
    }

    /// The reply in a packet, or `None` for junk.
    pub fn decode(packet: &[u8]) -> Option<Self> {
        match packet {
            [0] => Some(Self::Refused),
            [1, key @ ..] => Some(Self::Welcome { manager_key: u64::take(&mut &*key)? }),
            [2] => Some(Self::Ready),
            _ => None,
        }
    }
}

/// The bit that the kernel sets in the liveness word when the manager's thread ends, however it ends:
/// `FUTEX_OWNER_DIED`. So a provider learns of a manager's death without a system call.
pub const MANAGER_DIED: u32 = 0x4000_0000;
