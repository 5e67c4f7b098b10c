//! Blob records, normal and large.

use super::{
    Arguments, Cursor, DefinedRefs, LargeHeader, Malformed, StringRef, ThreadRef, Unencodable,
};
use crate::words::WordSink;
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct BlobHeader {
    __: u16,
    name: u16,
    #[bits(15)]
    length: usize,
    __: bool,
    kind: u8,
    __: u8,
}

/// Opaque bytes. Blobs that share a name are pieces of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blob<'a> {
    /// The stream's name.
    pub name: StringRef<'a>,
    /// 1 for raw data, 2 for last-branch data, or [`Self::PERFETTO`].
    pub kind: u8,
    /// The bytes.
    pub payload: &'a [u8],
}

impl<'a> Blob<'a> {
    /// The kind whose payloads, joined in file order, are a Perfetto protobuf trace.
    pub const PERFETTO: u8 = 3;

    /// The largest payload beside a name that is not inline.
    pub const MAX_PAYLOAD_BYTES: usize = 32_752;

    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let header = BlobHeader::from_bits(header);
        let name = body.string(header.name())?;
        Ok(Self { name, kind: header.kind(), payload: body.bytes(header.length())? })
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        let header = BlobHeader::new().with_name(self.name.encode(out)?).with_kind(self.kind);
        out.padded(self.payload);
        Ok(header.with_length_checked(self.payload.len())?.into())
    }
}

#[bitfield(u64)]
struct LargeBlobFields {
    category: u16,
    name: u16,
    #[bits(4)]
    arguments: usize,
    thread: u8,
    #[bits(20)]
    __: u32,
}

const WITH_METADATA: u8 = 0;
const PLAIN: u8 = 1;

/// A blob in a large record. Perfetto cannot step over one of more than 4095 words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LargeBlob<'a> {
    /// The category.
    pub category: StringRef<'a>,
    /// The name.
    pub name: StringRef<'a>,
    /// When and where it was written, if the record says.
    pub metadata: Option<BlobMetadata<'a>>,
    /// The bytes.
    pub payload: &'a [u8],
}

/// What makes a [`LargeBlob`] like an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlobMetadata<'a> {
    /// When, in the provider's ticks.
    pub timestamp: u64,
    /// On which thread.
    pub thread: ThreadRef,
    /// The arguments.
    pub arguments: Arguments<'a>,
}

impl<'a> LargeBlob<'a> {
    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        let header = LargeHeader::from_bits(header);
        if header.large_kind() != 0 || header.layout() > PLAIN {
            return Ok(None);
        }
        let fields = LargeBlobFields::from_bits(body.word()?);
        let (category, name) = (body.string(fields.category())?, body.string(fields.name())?);
        let metadata = match header.layout() {
            WITH_METADATA => Some(BlobMetadata {
                timestamp: body.word()?,
                thread: body.thread(fields.thread())?,
                arguments: Arguments::decode(fields.arguments(), &mut body)?,
            }),
            _ => None,
        };
        let length = body.word()?.try_into().map_err(|_| Malformed::FieldPastEnd)?;
        Ok(Some(Self { category, name, metadata, payload: body.bytes(length)? }))
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        let fields_at = out.len();
        out.push(0);
        let mut fields = LargeBlobFields::new()
            .with_category(self.category.encode(out)?)
            .with_name(self.name.encode(out)?);
        if let Some(metadata) = self.metadata {
            out.push(metadata.timestamp);
            fields.set_thread(metadata.thread.encode(out)?);
            fields.set_arguments(metadata.arguments.encode(out)?);
        }
        out[fields_at] = fields.into();
        out.push(self.payload.len() as u64);
        out.padded(self.payload);
        let layout = if self.metadata.is_some() { WITH_METADATA } else { PLAIN };
        Ok(LargeHeader::new().with_layout(layout).into())
    }
}
