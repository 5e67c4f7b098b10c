//! Parses only the compilation units that addresses fall in.
//!
//! addr2line's context reads the abbreviations and the line table's header of every unit that it is
//! given, which for libc takes longer than naming a whole profile. So each unit that stands alone gets a
//! context to itself.

use super::images::{Bytes, Dwarf};
use addr2line::Context;
use gimli::{DebugInfoOffset, Section};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

pub struct Units<'a> {
    dwarf: Dwarf<'a>,
    /// Sorted by their starts.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    /// Whether `ranges` has the units that `.debug_aranges` leaves out, as clang's does by default.
    has_every_unit: bool,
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
                ranges.extend(code_range(entry.range(), header.debug_info_offset()));
            }
        }
        ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        Self { dwarf, ranges, has_every_unit: false, single: FxHashMap::default(), all: None }
    }

    /// A context that has the unit of `address`. `None` if no unit has that address.
    pub fn context(&mut self, address: u64) -> gimli::Result<Option<&Context<Bytes<'a>>>> {
        if self.unit_at(address).is_none() && !std::mem::replace(&mut self.has_every_unit, true) {
            self.add_unlisted_units()?;
        }
        let Some(unit) = self.unit_at(address) else { return Ok(None) };
        if let Some(context) =
            self.single.entry(unit).or_insert_with(|| single_context(&self.dwarf, unit))
        {
            return Ok(Some(context));
        }
        let all = self.all.get_or_insert_with(|| {
            let mut dwarf = share(&self.dwarf);
            dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
            Context::from_dwarf(dwarf)
        });
        all.as_ref().map(Some).map_err(|error| *error)
    }

    fn unit_at(&self, address: u64) -> Option<DebugInfoOffset> {
        let before = &self.ranges[..self.ranges.partition_point(|it| it.0.start <= address)];
        before.last().filter(|(range, _)| range.contains(&address)).map(|(_, unit)| *unit)
    }

    fn add_unlisted_units(&mut self) -> gimli::Result<()> {
        let listed: FxHashSet<_> = self.ranges.iter().map(|(_, unit)| *unit).collect();
        let mut headers = self.dwarf.units();
        while let Some(header) = headers.next()? {
            let Some(offset) = header.debug_info_offset().filter(|it| !listed.contains(it)) else {
                continue;
            };
            let Ok(mut ranges) = self.dwarf.unit(header).and_then(|it| self.dwarf.unit_ranges(&it))
            else {
                continue;
            };
            while let Ok(Some(range)) = ranges.next() {
                self.ranges.extend(code_range(range, offset));
            }
        }
        self.ranges.sort_unstable_by_key(|(range, unit)| (range.start, *unit));
        Ok(())
    }
}

/// `None` for an empty range, and for code that the linker discarded, which it moves to 0.
fn code_range(range: gimli::Range, unit: DebugInfoOffset) -> Option<(Range<u64>, DebugInfoOffset)> {
    (0 < range.begin && range.begin < range.end).then_some((range.begin..range.end, unit))
}

#[expect(deprecated, reason = "the replacement needs sections that own their bytes")]
fn share<'a>(dwarf: &Dwarf<'a>) -> Dwarf<'a> {
    dwarf.borrow(|bytes| *bytes)
}

/// `None` if the unit's functions may be declared in another unit, as after link-time optimisation or dwz.
fn single_context<'a>(dwarf: &Dwarf<'a>, unit: DebugInfoOffset) -> Option<Context<Bytes<'a>>> {
    let header =
        dwarf.debug_info.header_from_offset(unit).ok().filter(|_| dwarf.sup().is_none())?;
    let abbreviations = dwarf.abbreviations(&header).ok()?;
    let mut entries = header.entries_raw(&abbreviations, None).ok()?;
    while !entries.is_empty() {
        let Some(entry) = entries.read_abbreviation().ok()? else { continue };
        let mut far = entry.attributes().iter().filter(|it| it.form() == gimli::DW_FORM_ref_addr);
        if far.any(|it| {
            matches!(it.name(), gimli::DW_AT_abstract_origin | gimli::DW_AT_specification)
        }) {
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
