//! Records that name a process, a thread or a pointer.

use super::{Arguments, Cursor, DefinedRefs, Malformed, StringRef, Thread, ThreadRef, Unencodable};
use bitfield_struct::bitfield;

#[bitfield(u64)]
struct ObjectHeader {
    __: u16,
    /// A kernel object's kind, or a userspace object's thread reference.
    selector: u8,
    name: u16,
    #[bits(4)]
    arguments: usize,
    #[bits(20)]
    __: u32,
}

fn encode_object(
    selector: u8,
    name: StringRef,
    arguments: Arguments,
    out: &mut Vec<u64>,
) -> Result<u64, Unencodable> {
    let header = ObjectHeader::new().with_selector(selector).with_name(name.encode(out)?);
    Ok(header.with_arguments(arguments.encode(out)?).into())
}

/// Names a process or a thread. A thread gives its pid in a koid argument called `process`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KernelObject<'a> {
    /// [`Self::PROCESS`], [`Self::THREAD`], or a kind that viewers ignore.
    pub kind: u8,
    /// The pid or tid.
    pub koid: u64,
    /// The name.
    pub name: StringRef<'a>,
    /// The arguments.
    pub arguments: Arguments<'a>,
}

impl<'a> KernelObject<'a> {
    /// The kind of a process.
    pub const PROCESS: u8 = 1;
    /// The kind of a thread.
    pub const THREAD: u8 = 2;
    /// The argument in which a thread gives its pid.
    pub const PROCESS_ARGUMENT: &'static str = "process";

    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let header = ObjectHeader::from_bits(header);
        Ok(Self {
            kind: header.selector(),
            koid: body.word()?,
            name: body.string(header.name())?,
            arguments: Arguments::decode(header.arguments(), &mut body)?,
        })
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        out.push(self.koid);
        encode_object(self.kind, self.name, self.arguments, out)
    }
}

/// Labels a pointer within one process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UserspaceObject<'a> {
    /// The address.
    pub pointer: u64,
    /// A thread of the process. An inline one stores only its pid, and reads back with tid 0.
    pub process: ThreadRef,
    /// The label.
    pub name: StringRef<'a>,
    /// The arguments.
    pub arguments: Arguments<'a>,
}

impl<'a> UserspaceObject<'a> {
    pub(super) fn decode(
        header: u64,
        mut body: Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let header = ObjectHeader::from_bits(header);
        Ok(Self {
            pointer: body.word()?,
            process: match header.selector() {
                0 => Thread { pid: body.word()?, tid: 0 }.into(),
                index => body.thread_index(index)?,
            },
            name: body.string(header.name())?,
            arguments: Arguments::decode(header.arguments(), &mut body)?,
        })
    }

    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u64, Unencodable> {
        out.push(self.pointer);
        match self.process {
            ThreadRef::Inline(thread) => out.push(thread.pid),
            indexed if !indexed.fits() => return Err(Unencodable),
            _ => {}
        }
        encode_object(self.process.field(), self.name, self.arguments, out)
    }
}
