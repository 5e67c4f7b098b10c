//! A copy of a thread's stack, on its way from a provider to a recording's owner.
//!
//! In a chunk it is an instant in the category [`RAW_STACK_CATEGORY_PREFIX`] followed by its kind, with
//! four unnamed arguments: the weight, the detail, the registers and the stack's bytes. No category
//! filter takes such a category, so the bytes never reach a trace. The manager sends them as
//! [`Message`]s, only on the socket of an owner that has asked for their kind.

use crate::fields::{Field, struct_field};
pub use fxtrace_format::categories::RAW_STACK_CATEGORY_PREFIX;

/// The most bytes of a packet, which holds whole messages.
pub const MAX_PACKET_BYTES: usize = 96 << 10;

/// The kind whose bytes are not a stack, but the executable lines of the provider's `/proc/self/maps`.
/// They come before its first stack and after each `dlopen`, so a process that has ended can be unwound.
pub const MAPS_KIND: &str = "maps";

/// A kind as an owner asks for it, `NAME` or `NAME=SETTING`, in its two parts.
pub fn split_kind(asked: &str) -> (&str, Option<u64>) {
    asked.split_once('=').map_or((asked, None), |(name, setting)| (name, setting.parse().ok()))
}

/// One stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawStack<'a> {
    /// The thread, as the manager knows it.
    pub tid: u64,
    /// The thread's name.
    pub thread_name: &'a [u8],
    /// What it measures.
    pub kind: &'a str,
    /// How much of that it stands for.
    pub weight: u64,
    /// A number whose meaning depends on the kind.
    pub detail: u64,
    /// Three words: the program counter, the stack pointer and the frame pointer. A kind that takes no
    /// stack, such as [`MAPS_KIND`], has none.
    pub registers: &'a [u8],
    /// The stack, from the stack pointer up.
    pub stack: &'a [u8],
}

struct_field!(RawStack<'a> { tid, thread_name, kind, weight, detail, registers, stack });

/// What the manager tells the owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// When, on the trace's clock.
    pub time_ns: u64,
    /// The process, as the manager knows it.
    pub pid: u64,
    /// The provider, which tells apart the programs that have had one pid.
    pub provider: u32,
    /// What happened.
    pub body: Body<'a>,
}

struct_field!(Message<'a> { time_ns, pid, provider, body });

/// The contents of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// A provider's first message, with its name.
    Began(&'a str),
    /// A stack. Only those of one thread are in time order.
    Stack(RawStack<'a>),
    /// The provider could not write some stacks of this kind, and knows which.
    Dropped(&'a str),
    /// Something that the provider wrote before this time will never come.
    Lost,
    /// The provider's program has exited or called `exec`.
    Ended,
    /// Everything has been sent that providers wrote before the flush with this serial.
    Flushed(u64),
}

fn put_tagged<'a>(tag: u8, field: impl Field<'a>, out: &mut dyn FnMut(&[u8])) {
    out(&[tag]);
    field.put(out);
}

impl<'a> Field<'a> for Body<'a> {
    fn put(&self, out: &mut dyn FnMut(&[u8])) {
        match *self {
            Self::Began(name) => put_tagged(0, name, out),
            Self::Stack(stack) => put_tagged(1, stack, out),
            Self::Dropped(kind) => put_tagged(2, kind, out),
            Self::Lost => out(&[3]),
            Self::Ended => out(&[4]),
            Self::Flushed(serial) => put_tagged(5, serial, out),
        }
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(match u8::take(bytes)? {
            0 => Self::Began(Field::take(bytes)?),
            1 => Self::Stack(Field::take(bytes)?),
            2 => Self::Dropped(Field::take(bytes)?),
            3 => Self::Lost,
            4 => Self::Ended,
            5 => Self::Flushed(Field::take(bytes)?),
            _ => return None,
        })
    }
}

impl<'a> Message<'a> {
    /// Appends the message to a packet.
    pub fn encode(&self, packet: &mut Vec<u8>) {
        self.put(&mut |bytes| packet.extend_from_slice(bytes));
    }

    /// The messages in a packet, up to any junk.
    pub fn decode_all(mut packet: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::take(&mut packet)).fuse()
    }
}
