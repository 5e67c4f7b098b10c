//! FXT's own profiler records. Perfetto ignores them, so fxtrace writes [`crate::stacks`] instead.

use super::{Cursor, DefinedRefs, Malformed, ThreadRef, Unencodable};
use crate::words::WordSink;
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct ProfilerHeader {
    __: u16,
    #[bits(4)]
    subtype: u8,
    thread: u8,
    /// A backtrace keeps its frame count in the low eight bits.
    module: u16,
    /// A mapping keeps its flags in the low three bits.
    name_length: u8,
    build_id_length: u8,
    #[bits(4)]
    __: u8,
}

const MAPPING_FLAGS: u8 = 0b111;

/// A profiler record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profiler<'a> {
    /// When, in the provider's ticks.
    pub timestamp: u64,
    /// The thread. The tid is 0 for a module or a mapping.
    pub thread: ThreadRef,
    /// What the record says.
    pub data: ProfilerData<'a>,
}

/// The three kinds of [`Profiler`] record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields have FXT's names")]
pub enum ProfilerData<'a> {
    /// A binary that the process has loaded.
    Module { id: u16, name: &'a [u8], build_id: &'a [u8] },
    /// Where part of a module lies in memory.
    Mapping { module: u16, flags: u8, start: u64, length: u64, module_address: u64 },
    /// The addresses of a stack's frames.
    Backtrace(&'a [u64]),
}

impl<'a> Profiler<'a> {
    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Option<Self>, Malformed> {
        let header = ProfilerHeader::from_bits(header);
        if header.subtype() > 2 {
            return Ok(None);
        }
        let (timestamp, thread) = (body.word()?, body.thread(header.thread())?);
        let data = match header.subtype() {
            0 => ProfilerData::Module {
                id: header.module(),
                name: body.bytes(header.name_length().into())?,
                build_id: body.bytes(header.build_id_length().into())?,
            },
            1 => ProfilerData::Mapping {
                module: header.module(),
                flags: header.name_length() & MAPPING_FLAGS,
                start: body.word()?,
                length: body.word()?,
                module_address: body.word()?,
            },
            _ => ProfilerData::Backtrace(body.words(usize::from(header.module() as u8))?),
        };
        Ok(Some(Self { timestamp, thread, data }))
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        let byte = |length: usize| u8::try_from(length).map_err(|_| Unencodable);
        out.push(self.timestamp);
        let header = ProfilerHeader::new().with_thread(self.thread.encode(out)?);
        let header = match self.data {
            ProfilerData::Module { id, name, build_id } => {
                out.padded(name);
                out.padded(build_id);
                header
                    .with_module(id)
                    .with_name_length(byte(name.len())?)
                    .with_build_id_length(byte(build_id.len())?)
            }
            ProfilerData::Mapping { flags, .. } if flags > MAPPING_FLAGS => {
                return Err(Unencodable);
            }
            ProfilerData::Mapping { module, flags, start, length, module_address } => {
                out.extend([start, length, module_address]);
                header.with_subtype(1).with_module(module).with_name_length(flags)
            }
            ProfilerData::Backtrace(frames) => {
                out.extend_from_slice(frames);
                header.with_subtype(2).with_module(byte(frames.len())?.into())
            }
        };
        Ok(header.into())
    }
}
