//! Parses only the compilation units that addresses fall in.
//!
//! addr2line's context reads the abbreviations and the line table's header of every unit that it is
//! given, which for libc takes longer than naming a whole profile. So where `.debug_aranges` places an
//! address in a unit that stands alone, that unit gets a context to itself.

use super::images::{Bytes, Dwarf};
use addr2line::Context;
use gimli::{DebugInfoOffset, Section};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub struct Units<'a> {
    dwarf: Dwarf<'a>,
    /// Sorted by their starts.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    /// `None` for a unit that does not stand alone.
    single: FxHashMap<DebugInfoOffset, Option<Context<Bytes<'a>>>>,
    all: Option<gimli::Result<Context<Bytes<'a>>>>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: Dwarf<'a>) -> Self {
        let (mut ranges, mut headers) = (Vec::new(), dwarf.debug_aranges.headers());
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            while let Ok(Some(entry)) = entries.next() {
                let gimli::Range { begin, end } = entry.range();
                // The linker moves the code that it discards to 0.
                ranges.extend((begin > 0).then_some((begin..end, header.debug_info_offset())));
            }
        }
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        Self { dwarf, ranges, single: FxHashMap::default(), all: None }
    }

    /// A context that knows whatever the DWARF says of `address`.
    pub fn context(&mut self, address: u64) -> gimli::Result<&Context<Bytes<'a>>> {
        let before = &self.ranges[..self.ranges.partition_point(|it| it.0.start <= address)];
        if let Some((_, unit)) = before.last().filter(|(range, _)| range.contains(&address))
            && let Some(context) =
                self.single.entry(*unit).or_insert_with(|| single_context(&self.dwarf, *unit))
        {
            return Ok(context);
        }
        let all = self.all.get_or_insert_with(|| {
            let mut dwarf = share(&self.dwarf);
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf)
        });
        all.as_ref().map_err(|error| *error)
    }
}

#[expect(deprecated, reason = "the replacement needs sections that own their bytes")]
fn share<'a>(dwarf: &Dwarf<'a>) -> Dwarf<'a> {
    dwarf.borrow(|bytes| *bytes)
}

/// `None` if the unit's entries may refer to another unit's, as after link-time optimisation or dwz.
fn single_context<'a>(dwarf: &Dwarf<'a>, unit: DebugInfoOffset) -> Option<Context<Bytes<'a>>> {
    let header =
        dwarf.debug_info.header_from_offset(unit).ok().filter(|_| dwarf.sup().is_none())?;
    let abbreviations = dwarf.abbreviations(&header).ok()?;
    let mut entries = header.entries_raw(&abbreviations, None).ok()?;
    while !entries.is_empty() {
        let Some(entry) = entries.read_abbreviation().ok()? else { continue };
        if entry.attributes().iter().any(|it| it.form() == gimli::DW_FORM_ref_addr) {
            return None;
        }
        entries.skip_attributes(entry.attributes()).ok()?;
    }
    let (all, mut single) = (dwarf.debug_info.reader(), share(dwarf));
    single.debug_info = all.range(unit.0..unit.0 + header.length_including_self()).into();
    // These give offsets in the whole section. The unit's own entry has its addresses too.
    single.debug_aranges = all.range_to(..0).into();
    single.abbreviations_cache.set::<Bytes>(header.debug_abbrev_offset(), abbreviations);
    Context::from_dwarf(single).ok()
}
