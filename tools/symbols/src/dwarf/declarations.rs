//! Finds what a function is called and where it is declared.
//!
//! The entry for a piece of code often has neither. It refers to the function's abstract entry, which
//! may refer to a declaration in a class, and each of those may be in another unit or in dwz's file.

use super::images::{Bytes, Dwarf};
use crate::demangle::demangle;
use gimli::{
    AttributeValue, DebuggingInformationEntry, Reader, Section, Unit, UnitOffset, UnitRef,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::rc::Rc;

type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

/// Damaged entries may refer to each other in a circle.
const MAX_REFERENCES: usize = 8;
/// Enough for a lambda in a lambda in a method.
const MAX_SCOPE_DEPTH: usize = 3;

/// A function in the source code.
#[derive(Debug, Default)]
pub struct Declaration {
    /// Demangled, and with its scope if the debug information has that.
    pub name: String,
    /// Empty if unknown.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
    /// Whether there is only a short name, as with `line-tables-only`.
    pub is_bare: bool,
    /// Tell this unit and this entry from all others, while their DWARF is loaded.
    pub unit_id: usize,
    pub entry_id: usize,
}

#[derive(Clone)]
enum UnitHandle<'a, 'b> {
    /// The unit that addr2line found the address in.
    Lent(&'b Unit<Bytes<'a>>),
    /// A unit that a reference led into.
    Parsed(Rc<Unit<Bytes<'a>>>),
}

/// Where an entry is.
#[derive(Clone)]
struct Place<'a, 'b> {
    dwarf: &'b Dwarf<'a>,
    unit: UnitHandle<'a, 'b>,
    offset: UnitOffset,
}

impl<'a> Place<'a, '_> {
    fn unit(&self) -> UnitRef<'_, Bytes<'a>> {
        match &self.unit {
            UnitHandle::Lent(unit) => UnitRef::new(self.dwarf, unit),
            UnitHandle::Parsed(unit) => UnitRef::new(self.dwarf, unit),
        }
    }

    fn entry(&self) -> Option<Entry<'a>> {
        self.unit().entry(self.offset).ok()
    }

    /// The address of the unit's first byte in memory.
    fn unit_id(&self) -> usize {
        section_id(self.dwarf) + self.unit().header.offset().0
    }
}

#[derive(Default)]
pub struct Declarations<'a> {
    by_entry: FxHashMap<usize, Option<Rc<Declaration>>>,
    /// The units that references have led into, by their ids.
    units: BTreeMap<usize, Rc<Unit<Bytes<'a>>>>,
}

impl<'a> Declarations<'a> {
    /// The function whose code the entry at `offset` describes, and whether the compiler made copies of
    /// that function, by inlining or specialising it.
    pub fn of(
        &mut self,
        unit: UnitRef<'_, Bytes<'a>>,
        offset: UnitOffset,
        is_cpp: bool,
    ) -> Option<(Rc<Declaration>, bool)> {
        let concrete = Place { dwarf: unit.dwarf, unit: UnitHandle::Lent(unit.unit), offset };
        let origin = concrete.entry()?.attr_value(gimli::DW_AT_abstract_origin);
        let place =
            origin.map_or(Some(concrete.clone()), |origin| self.follow(&concrete, origin))?;
        let id = place.unit_id() + place.offset.0;
        if !self.by_entry.contains_key(&id) {
            let declaration = self.read(place, if is_cpp { MAX_SCOPE_DEPTH } else { 0 });
            self.by_entry.insert(id, declaration.map(Rc::new));
        }
        Some((self.by_entry[&id].clone()?, origin.is_some()))
    }

    fn read(&mut self, mut place: Place<'a, '_>, scope_depth: usize) -> Option<Declaration> {
        let unit_id = place.unit_id();
        let mut found =
            Declaration { unit_id, entry_id: unit_id + place.offset.0, ..Default::default() };
        let (mut linked, mut short) = (None, None);
        for _ in 0..MAX_REFERENCES {
            let (entry, unit) = (place.entry()?, place.unit());
            let text = |name| unit.attr_string(entry.attr_value(name)?).ok();
            let symbol =
                text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
            linked = linked.or_else(|| demangle(symbol?.slice()));
            short = short.or_else(|| text(gimli::DW_AT_name));
            if found.line == 0 {
                let line = entry.attr(gimli::DW_AT_decl_line).and_then(|line| line.udata_value());
                found.line = line.unwrap_or(0) as u32;
            }
            if found.file.is_empty()
                && let Some(AttributeValue::FileIndex(index)) =
                    entry.attr_value(gimli::DW_AT_decl_file)
            {
                found.file = file_path(unit, index).unwrap_or_default();
            }
            let next = entry.attr_value(gimli::DW_AT_abstract_origin);
            let Some(next) = next.or_else(|| entry.attr_value(gimli::DW_AT_specification)) else {
                break;
            };
            place = self.follow(&place, next)?;
        }
        found.is_bare = linked.is_none() && found.line == 0;
        found.name = match linked {
            Some(name) => name,
            // gcc gives no symbol to a lambda, or to a function in an anonymous namespace.
            None => self.scope(&place, scope_depth) + &Reader::to_string_lossy(&short?).ok()?,
        };
        Some(found)
    }

    /// The namespaces, classes and functions around an entry, as in `parse::{lambda}::`.
    fn scope(&mut self, place: &Place<'a, '_>, depth: usize) -> String {
        let mut scope = String::new();
        let mut parent = Place { offset: place.unit().header.root_offset(), ..place.clone() };
        while depth > 0
            && let Some(offset) =
                last_child_up_to(&parent, place.offset).filter(|it| *it < place.offset)
        {
            parent.offset = offset;
            let Some(entry) = parent.entry() else { break };
            let name = entry
                .attr_value(gimli::DW_AT_name)
                .and_then(|it| parent.unit().attr_string(it).ok());
            let name = name.map(|name| String::from_utf8_lossy(name.slice()));
            match entry.tag() {
                gimli::DW_TAG_lexical_block => continue,
                gimli::DW_TAG_subprogram => {
                    scope = self.read(parent.clone(), depth - 1).unwrap_or_default().name;
                }
                gimli::DW_TAG_namespace => {
                    scope += name.as_deref().unwrap_or("(anonymous namespace)")
                }
                _ => scope += name.as_deref().unwrap_or("{lambda}"),
            }
            scope += "::";
        }
        scope
    }

    fn follow<'b>(
        &mut self,
        from: &Place<'a, 'b>,
        to: AttributeValue<Bytes<'a>>,
    ) -> Option<Place<'a, 'b>> {
        let (dwarf, target) = match to {
            AttributeValue::UnitRef(offset) => return Some(Place { offset, ..from.clone() }),
            AttributeValue::DebugInfoRef(target) => (from.dwarf, target),
            AttributeValue::DebugInfoRefSup(target) => (from.dwarf.sup()?, target),
            _ => return None,
        };
        let ids = section_id(dwarf)..=section_id(dwarf).checked_add(target.0)?;
        let known = self.units.range(ids).next_back().map(|(_, unit)| unit.clone());
        let unit = match known.filter(|unit| target.to_unit_offset(&unit.header).is_some()) {
            Some(unit) => unit,
            None => {
                let mut headers = dwarf.units();
                let mut headers = std::iter::from_fn(|| headers.next().ok()?);
                let header = headers.find(|header| target.to_unit_offset(header).is_some())?;
                let unit = Rc::new(dwarf.unit(header).ok()?);
                self.units.insert(section_id(dwarf) + unit.header.offset().0, unit.clone());
                unit
            }
        };
        Some(Place {
            dwarf,
            offset: target.to_unit_offset(&unit.header)?,
            unit: UnitHandle::Parsed(unit),
        })
    }
}

fn section_id(dwarf: &Dwarf) -> usize {
    dwarf.debug_info.reader().slice().as_ptr().addr()
}

/// The child of `parent` that is, or contains, the entry at `offset`.
fn last_child_up_to(parent: &Place, offset: UnitOffset) -> Option<UnitOffset> {
    let unit = parent.unit();
    let mut tree = unit.entries_tree(Some(parent.offset)).ok()?;
    let (mut children, mut last) = (tree.root().ok()?.children(), None);
    while let Some(child) = children.next().ok()?.filter(|child| child.entry().offset() <= offset) {
        last = Some(child.entry().offset());
    }
    last
}

/// The path of a unit's source file, without `.` and `..`, so that all units give the same path.
fn file_path(unit: UnitRef<Bytes>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [folder, Some(file.path_name())].map(|part| unit.attr_string(part?).ok());
    let parts = [unit.comp_dir].into_iter().chain(parts).flatten();
    let joined: PathBuf =
        parts.map(|part| String::from_utf8_lossy(part.slice()).into_owned()).collect();
    let mut path = PathBuf::new();
    for component in joined.components() {
        match component {
            Component::ParentDir => _ = path.pop(),
            Component::CurDir => {}
            _ => path.push(component),
        }
    }
    path.into_os_string().into_string().ok()
}
