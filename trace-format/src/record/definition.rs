//! String and thread records, which fill a provider's tables.

use super::{Cursor, DefinedRefs, Malformed, Record, Thread, Unencodable};
use crate::words::WordSink;
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct StringHeader {
    __: u16,
    #[bits(15)]
    index: u16,
    __: bool,
    #[bits(15)]
    length: usize,
    #[bits(17)]
    __: u32,
}

#[bitfield(u64)]
struct ThreadHeader {
    __: u16,
    index: u8,
    #[bits(40)]
    __: u64,
}

pub(super) fn decode_string<'a>(
    header: u64,
    mut body: Cursor<'a, '_, impl DefinedRefs>,
) -> Result<Record<'a>, Malformed> {
    let header = StringHeader::from_bits(header);
    Ok(Record::String { index: header.index(), text: body.bytes(header.length())? })
}

pub(super) fn encode_string(
    index: u16,
    text: &[u8],
    out: &mut Vec<u64>,
) -> Result<u64, Unencodable> {
    out.padded(text);
    Ok(StringHeader::new().with_index_checked(index)?.with_length_checked(text.len())?.into())
}

pub(super) fn decode_thread<'a>(
    header: u64,
    mut body: Cursor<'a, '_, impl DefinedRefs>,
) -> Result<Record<'a>, Malformed> {
    let thread = Thread { pid: body.word()?, tid: body.word()? };
    Ok(Record::Thread { index: ThreadHeader::from_bits(header).index(), thread })
}

pub(super) fn encode_thread(index: u8, thread: Thread, out: &mut Vec<u64>) -> u64 {
    out.extend([thread.pid, thread.tid]);
    ThreadHeader::new().with_index(index).into()
}
