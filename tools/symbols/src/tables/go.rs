//! Go's table of functions, the *pclntab*, as Go 1.18 and later write it.
//!
//! Go's runtime needs the table for its own stack traces, so stripping leaves it. It gives each
//! function's name, lines, inlined calls and frame size. The layouts are those of `pcHeader`, `_func`,
//! `inlinedCall` and `moduledata` in Go's `runtime` package.

use super::rule::{Offsets, Rule};
use super::source_line::SourceLine;
use crate::files::{Elf, c_string, u32_at, u64_at};
use crate::machine::arch;
use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Object, ObjectSection};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// Where the linker puts the table, depending on its version and on the build mode.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];
/// A damaged table of inlined calls may loop.
const MAX_INLINED: usize = 64;

/// The words of the table's header. All but the first are offsets in the table.
#[derive(Clone, Copy)]
enum Header {
    FunctionCount = 1,
    Names = 4,
    UnitFiles,
    FileNames,
    Values,
    Functions,
}

/// The 32-bit fields of a function's entry.
#[derive(Clone, Copy)]
enum Field {
    Name = 1,
    FrameSizes = 4,
    Files,
    Lines,
    ValueListCount,
    Unit,
}

/// The function is the first on its stack.
const TOP_FRAME: u8 = 1;
/// The function moves the stack pointer to another stack.
const SWITCHES_STACK: u8 = 2;
/// Which of a function's value lists gives its inlined calls, and which of its data describes them.
const INLINED_INDEX: usize = 2;
const INLINED_DATA: usize = 3;

pub struct GoTable {
    bytes: Vec<u8>,
    is_1_18: bool,
    /// The address that functions' offsets count from.
    text: u64,
    /// What functions' data offsets point into.
    function_data: Vec<u8>,
}

struct Function<'a> {
    table: &'a GoTable,
    entry: &'a [u8],
    start: u64,
}

impl GoTable {
    pub fn load(elf: &Elf) -> Option<Self> {
        elf.section_by_name(".go.buildinfo").filter(|_| elf.is_64())?;
        let (address, bytes) = TABLE_SECTIONS.iter().find_map(|name| {
            let section = elf.section_by_name(name)?;
            let data = section.data().ok()?;
            let is_header =
                |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 255, 255, 255, 0, 0, 1 | 4, 8]);
            let start = data.as_chunks().0.iter().position(is_header)? * 8;
            Some((section.address().checked_add(start as u64)?, data[start..].to_vec()))
        })?;
        let is_1_18 = u32_at(&bytes, 0).filter(|it| [GO_1_18, GO_1_20].contains(it))? == GO_1_18;
        // `moduledata` starts with pointers to the table and to the table's names.
        let names = address.checked_add(u64_at(&bytes, Header::Names as usize * 8)?)?;
        let start = [address, names].map(u64::to_le_bytes).concat();
        let module = MODULE_SECTIONS.iter().find_map(|name| {
            let data = elf.section_by_name(name)?.data().ok()?;
            data.get(memchr::memmem::find(data, &start)?..)
        })?;
        let text = u64_at(module, 22 * 8)?;
        let data = u64_at(module, if is_1_18 { 38 * 8 } else { 40 * 8 })?;
        let function_data = elf.sections().find_map(|section| {
            let start = data.checked_sub(section.address()).filter(|it| *it < section.size())?;
            Some(section.data().ok()?.get(start as usize..)?.to_vec())
        });
        Some(Self { bytes, is_1_18, text, function_data: function_data.unwrap_or_default() })
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let function = self.function_at(address)?;
        let frame_bytes = function.value(function.field(Field::FrameSizes)?, address)?;
        let flags = *function.entry.get(self.entry_bytes() - 3)?;
        if flags & (TOP_FRAME | SWITCHES_STACK) != 0 {
            return Some(Rule::GoRoot { continues: flags & TOP_FRAME == 0 && frame_bytes > 0 });
        }
        let in_frame = |offset: i32| (frame_bytes > 0).then_some(offset);
        let (base, return_address, frame_pointer) = match arch::LINK_REGISTER {
            None => (frame_bytes.checked_add(8)?, Some(-8), in_frame(-16)),
            // The link register is saved at the frame's bottom, and the frame pointer just below.
            Some(_) => {
                let bottom = frame_bytes.checked_neg()?;
                (frame_bytes, in_frame(bottom), in_frame(bottom.checked_sub(8)?))
            }
        };
        let from_frame_pointer = false;
        Some(Rule::Offsets(Offsets { from_frame_pointer, base, return_address, frame_pointer }))
    }

    /// The function at `address`, then those inlined into it there.
    pub fn lines(&self, mut address: u64) -> Option<Vec<SourceLine>> {
        let function = self.function_at(address)?;
        let mut lines = Vec::new();
        while lines.len() < MAX_INLINED
            && let Some((name, call)) = function.inlined_at(address)
        {
            lines.push(function.line(name, address)?);
            address = call;
        }
        lines.push(function.line(function.field(Field::Name)?, address)?);
        lines.reverse();
        Some(lines)
    }

    fn part(&self, part: Header) -> Option<&[u8]> {
        self.bytes.get(u64_at(&self.bytes, part as usize * 8)? as usize..)
    }

    /// The size of a function's entry. Its last four bytes are an id, flags, padding and a count.
    fn entry_bytes(&self) -> usize {
        if self.is_1_18 { 40 } else { 44 }
    }

    fn function_at(&self, address: u64) -> Option<Function<'_>> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let count = u64_at(&self.bytes, Header::FunctionCount as usize * 8)? as usize;
        // Pairs of a function's offset and its entry's offset. The offset of the code's end follows.
        let functions = self.part(Header::Functions)?;
        let pairs = functions.as_chunks::<8>().0.get(..=count)?;
        let after = pairs.partition_point(|pair| u32_at(pair, 0) <= Some(offset));
        let pair = pairs[..count].get(after.checked_sub(1)?)?;
        let entry = functions.get(u32_at(pair, 4)? as usize..)?;
        Some(Function { table: self, entry, start: self.text + u64::from(u32_at(pair, 0)?) })
    }
}

impl Function<'_> {
    fn field(&self, field: Field) -> Option<u32> {
        u32_at(self.entry, field as usize * 4)
    }

    /// The value at `address` of the list that is at offset `list`. A list alternates between a change
    /// of the value, in zigzag form, and the length of the code that has the new value.
    fn value(&self, list: u32, address: u64) -> Option<i32> {
        let bytes = self.table.part(Header::Values)?.get(list as usize..).filter(|_| list != 0)?;
        let mut bytes = EndianSlice::new(bytes, LittleEndian);
        let (mut value, mut end) = (-1i32, self.start);
        let instruction_bytes = u64::from(self.table.bytes[6]);
        while end <= address {
            let change =
                bytes.read_uleb128_u32().ok().filter(|it| *it != 0 || end == self.start)?;
            value = value.wrapping_add((change >> 1 ^ (change & 1).wrapping_neg()).cast_signed());
            end = end.checked_add(u64::from(bytes.read_uleb128_u32().ok()?) * instruction_bytes)?;
        }
        Some(value)
    }

    /// The name of the innermost function that is inlined at `address`, and an address of its call.
    fn inlined_at(&self, address: u64) -> Option<(u32, u64)> {
        let (fixed, lists) =
            (self.table.entry_bytes(), self.field(Field::ValueListCount)? as usize);
        if lists <= INLINED_INDEX || usize::from(*self.entry.get(fixed - 1)?) <= INLINED_DATA {
            return None;
        }
        let index = self.value(u32_at(self.entry, fixed + INLINED_INDEX * 4)?, address)?;
        let calls = u32_at(self.entry, fixed + (lists + INLINED_DATA) * 4)? as usize;
        let (call_bytes, name_at) = if self.table.is_1_18 { (20, 12) } else { (16, 4) };
        let name_at = calls + usize::try_from(index).ok()? * call_bytes + name_at;
        let data = &self.table.function_data;
        let (name, call) = (u32_at(data, name_at)?, u32_at(data, name_at + 4)?);
        // A later Go may move `moduledata`'s fields, so the name must really start at that offset.
        let before = self.table.part(Header::Names)?.get((name as usize).checked_sub(1)?)?;
        let call = self.start.checked_add(call.into())?;
        let is_inside = self.value(self.field(Field::FrameSizes)?, call).is_some();
        (*before == 0 && is_inside).then_some((name, call))
    }

    fn line(&self, name: u32, address: u64) -> Option<SourceLine> {
        let text = |part, offset: u32| {
            let text = c_string(self.table.part(part)?, offset as usize)?;
            Some(String::from_utf8_lossy(text).into_owned())
        };
        let value = |field| u32::try_from(self.value(self.field(field)?, address)?).ok();
        let file = || {
            let index = self.field(Field::Unit)?.checked_add(value(Field::Files)?)? as usize;
            text(Header::FileNames, u32_at(self.table.part(Header::UnitFiles)?, index * 4)?)
        };
        Some(SourceLine {
            function: text(Header::Names, name)?,
            file: file().unwrap_or_default(),
            number: value(Field::Lines).unwrap_or(0),
        })
    }
}
