//! Metadata records, which divide a trace among its providers.

use super::{Cursor, DefinedRefs, Malformed, Unencodable};
use crate::words::WordSink;
use bitfield_struct::bitfield;

/// The first word of every trace.
pub const MAGIC: u64 = 0x0016_5478_4604_0010;

#[bitfield(u64)]
struct MetadataHeader {
    __: u16,
    #[bits(4)]
    subtype: u8,
    provider: u32,
    /// The name's length in a provider info; its low four bits are a provider event's kind.
    extra: u8,
    #[bits(4)]
    __: u8,
}

/// A record that only a manager may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are a provider's id and name")]
pub enum Metadata<'a> {
    /// Introduces a provider, with empty tables, and makes it current.
    ProviderInfo { provider: u32, name: &'a [u8] },
    /// Makes a known provider current again.
    ProviderSection { provider: u32 },
    /// A provider lost records.
    BufferOverflow { provider: u32 },
    /// Identifies the format.
    Magic,
}

impl<'a> Metadata<'a> {
    pub(super) fn decode(
        word: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        let header = MetadataHeader::from_bits(word);
        let provider = header.provider();
        Ok(match header.subtype() {
            1 => Some(Self::ProviderInfo { provider, name: body.bytes(header.extra().into())? }),
            2 => Some(Self::ProviderSection { provider }),
            3 if header.extra() & 0xf == 0 => Some(Self::BufferOverflow { provider }),
            _ => (word == MAGIC).then_some(Self::Magic),
        })
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        let header =
            |subtype, provider| MetadataHeader::new().with_subtype(subtype).with_provider(provider);
        Ok(match self {
            Self::ProviderInfo { provider, name } => {
                out.padded(name);
                let length = name.len().try_into().map_err(|_| Unencodable)?;
                header(1, provider).with_extra(length).into()
            }
            Self::ProviderSection { provider } => header(2, provider).into(),
            Self::BufferOverflow { provider } => header(3, provider).into(),
            Self::Magic => MAGIC,
        })
    }
}
