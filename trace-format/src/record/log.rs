//! Log records.

use super::{Cursor, DefinedRefs, Malformed, ThreadRef, Unencodable};
use crate::words::WordSink;
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct LogHeader {
    __: u16,
    #[bits(15)]
    length: usize,
    __: bool,
    thread: u8,
    #[bits(24)]
    __: u32,
}

/// A line of text. Perfetto does not show these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log<'a> {
    /// When, in the provider's ticks.
    pub timestamp: u64,
    /// On which thread.
    pub thread: ThreadRef,
    /// The text.
    pub message: &'a [u8],
}

impl<'a> Log<'a> {
    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let header = LogHeader::from_bits(header);
        let (timestamp, thread) = (body.word()?, body.thread(header.thread())?);
        Ok(Self { timestamp, thread, message: body.bytes(header.length())? })
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        out.push(self.timestamp);
        let header = LogHeader::new().with_thread(self.thread.encode(out)?);
        out.padded(self.message);
        Ok(header.with_length_checked(self.message.len())?.into())
    }
}
