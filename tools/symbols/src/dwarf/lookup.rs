//! Looks addresses up in one binary's DWARF.

use super::companions::Companions;
use super::declarations::{Declaration, Declarations};
use super::images::{Dwarf, Images};
use super::units::Units;
use crate::binary::Binary;
use crate::debug_files::FoundFile;
use addr2line::Location;
use object::Object;
use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

/// A function, or an inlined call, at an address.
#[derive(Default)]
pub struct DwarfFrame {
    pub declaration: Option<Rc<Declaration>>,
    /// Whether the compiler made copies of the function, by inlining or specialising it.
    pub has_copies: bool,
    /// The place in the function that the address is from. The file may be empty, and the line 0.
    pub file: String,
    pub line: u32,
}

struct Parsed<'a> {
    units: Units<'a>,
    companions: Companions<'a>,
    declarations: Declarations<'a>,
}

self_cell::self_cell! {
    /// A binary's parsed DWARF, with the bytes that it points into.
    pub struct DebugInfo {
        owner: Images,
        #[not_covariant]
        dependent: Parsed,
    }
}

impl DebugInfo {
    /// `None` if the binary has no DWARF, or if it cannot be read, which is then the binary's problem.
    pub fn load(binary: &Binary) -> Option<Self> {
        let found = binary.debug_file()?;
        let loaded = Self::try_new(Images::default(), |images| parse(binary, found, images));
        loaded.map_err(|problem| problem.map(|problem| binary.problem.set(problem))).ok()
    }

    /// The function at `address`, then the calls that are inlined there. Empty if DWARF has none.
    pub fn frames(&mut self, binary: &Binary, address: u64) -> Vec<DwarfFrame> {
        let frames = self.with_dependent_mut(|images, parsed| match images.are_intact() {
            true => {
                parsed.frames(binary, address).map_err(|error| format!("damaged DWARF: {error}"))
            }
            false => Err("the file was written over".to_owned()),
        });
        frames.map_err(|problem| binary.problem.set(problem)).unwrap_or_default()
    }

    /// The file and line that `address` is from. It follows a call of [`Self::frames`].
    pub fn location(&mut self, address: u64) -> (String, u32) {
        self.with_dependent_mut(|_, parsed| {
            let context = parsed.units.context(address).ok().flatten();
            file_and_line(context.and_then(|it| it.find_location(address).ok()?))
        })
    }
}

/// The error is `None` if there is no DWARF to parse.
fn parse<'a>(
    binary: &Binary,
    found: FoundFile,
    images: &'a Images,
) -> Result<Parsed<'a>, Option<String>> {
    let companions = Companions {
        images,
        debug_files: binary.contents.as_ref().ok_or(None)?.debug_files.clone(),
        root: binary.root().to_owned(),
        binary_path: binary.module.path.clone().into(),
        debug_file_path: found.path,
        package: OnceCell::new(),
    };
    let dwarf = images.load(&found.file, |elf, section| {
        if !elf.has_debug_symbols() {
            return Ok(None);
        }
        let mut dwarf = Dwarf::load(|id| section(id, false))?;
        dwarf.sup = companions.shared_by_dwz(elf)?.map(Arc::new);
        Ok(Some(dwarf))
    });
    let dwarf = dwarf?.ok_or(None)?;
    Ok(Parsed { units: Units::new(dwarf), companions, declarations: Declarations::default() })
}

impl Parsed<'_> {
    fn frames(&mut self, binary: &Binary, address: u64) -> gimli::Result<Vec<DwarfFrame>> {
        let Some(context) = self.units.context(address)? else { return Ok(Vec::new()) };
        for (unit, supply) in context.preload_units(address) {
            let split =
                self.companions.split_unit(&unit).map_err(|problem| binary.problem.set(problem));
            supply(split.ok().map(Arc::new))?;
        }
        let mut found = context.find_frames(address).skip_all_loads()?;
        let unit = context.find_dwarf_and_unit(address).skip_all_loads();
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            // A split unit's language is unknown here, and C has no scopes to find.
            let language = frame.function.and_then(|function| function.language);
            let is_cpp =
                language.is_none_or(|it| it.static_string().is_none_or(|it| it.contains("C_plus")));
            let described = unit.zip(frame.dw_die_offset);
            let described =
                described.and_then(|(unit, offset)| self.declarations.of(unit, offset, is_cpp));
            let ((declaration, has_copies), (file, line)) =
                (described.unzip(), file_and_line(frame.location));
            frames.push(DwarfFrame {
                declaration,
                has_copies: has_copies == Some(true),
                file,
                line,
            });
        }
        frames.reverse();
        Ok(frames)
    }
}

fn file_and_line(location: Option<Location>) -> (String, u32) {
    let Some(Location { file, line, .. }) = location else { return Default::default() };
    (file.unwrap_or_default().to_owned(), line.unwrap_or(0))
}
