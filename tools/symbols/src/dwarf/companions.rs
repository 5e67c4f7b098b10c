//! The other files that a binary's DWARF refers to: what dwz shares among binaries, and split DWARF.

use super::images::{Bytes, Dwarf, Images};
use crate::debug_files::{DebugFiles, FoundFile, Wanted};
use crate::files::{Elf, c_string, section_bytes};
use crate::layout::build_id;
use addr2line::SplitDwarfLoad;
use gimli::{DwarfPackage, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Companions<'a> {
    pub images: &'a Images,
    pub debug_files: Arc<DebugFiles>,
    pub root: PathBuf,
    pub binary_path: PathBuf,
    pub debug_file_path: PathBuf,
    pub package: OnceCell<Option<DwarfPackage<Bytes<'a>>>>,
}

impl<'a> Companions<'a> {
    /// The file into which dwz moved part of `file`'s DWARF, if it did.
    pub fn shared_by_dwz(&self, file: &Elf) -> Result<Option<Dwarf<'a>>, String> {
        // GNU's link has a build id. DWARF 5's has a version and a flag, the name, and a checksum.
        let standard =
            file.section_by_name(".debug_sup").and_then(|it| supplement(it.data().ok()?));
        let (name, id, checksum) = match (file.gnu_debugaltlink().ok().flatten(), standard) {
            (Some((name, id)), _) => (name, id, None),
            (_, Some((name, checksum))) => (name, &[][..], Some(checksum)),
            _ => return Ok(None),
        };
        let is_right = |elf: &Elf, _: &FoundFile| match checksum {
            None => build_id(elf) == id,
            Some(_) => {
                let own = section_bytes(elf, ".debug_sup").unwrap_or_default();
                supplement(&own).map(|(_, checksum)| checksum) == checksum
            }
        };
        let name = path_of(name);
        let found = self.find(id, name, &self.debug_file_path, is_right)?;
        let found =
            found.ok_or_else(|| format!("its dwz file {} was not found", name.display()))?;
        self.images.load(&found.file, |_, section| Dwarf::load(|id| section(id, false))).map(Some)
    }

    /// The DWARF of a unit that was split off, from the binary's `.dwp` file or the unit's `.dwo` file.
    pub fn split_unit(&self, unit: &SplitDwarfLoad<Bytes<'a>>) -> Result<Dwarf<'a>, String> {
        let package = self.package.get_or_init(|| self.load_package());
        if let Some(package) = package
            && let Some(dwarf) =
                package.find_cu(unit.dwo_id, &unit.parent).map_err(|it| it.to_string())?
        {
            return Ok(dwarf);
        }
        let part = |part: Option<Bytes<'a>>| path_of(part.map_or(&[][..], |bytes| bytes.slice()));
        let (name, mut split) = (part(unit.comp_dir).join(part(unit.path)), None);
        self.find(&[], &name, &self.binary_path, |_, found| {
            split = self.load_split(found, unit);
            split.is_some()
        })?;
        split.ok_or_else(|| {
            format!("its split DWARF in {} is missing or out of date", name.display())
        })
    }

    fn load_split(&self, found: &FoundFile, unit: &SplitDwarfLoad<Bytes<'a>>) -> Option<Dwarf<'a>> {
        let dwarf = self.images.load(&found.file, |_, section| Dwarf::load(|id| section(id, true)));
        let mut dwarf = dwarf.ok()?;
        dwarf.make_dwo(&unit.parent);
        let header = dwarf.units().next().ok()??;
        (dwarf.unit(header).ok()?.dwo_id == Some(unit.dwo_id)).then_some(dwarf)
    }

    /// A package from another build does no harm, since units are looked up by their ids.
    fn load_package(&self) -> Option<DwarfPackage<Bytes<'a>>> {
        let found = [&self.binary_path, &self.debug_file_path].into_iter().find_map(|beside| {
            let name = PathBuf::from(beside.file_name()?).with_added_extension("dwp");
            self.find(&[], &name, beside, |elf, _| elf.section_by_name(".debug_cu_index").is_some())
                .ok()?
        })?;
        let package = self.images.load(&found.file, |_, section| {
            let section = |id| section(id, true).map_err(|_| gimli::Error::Io);
            Ok(DwarfPackage::load(section, EndianSlice::new(&[], LittleEndian)).ok())
        });
        package.ok()?
    }

    fn find(
        &self,
        build_id: &[u8],
        name: &Path,
        referrer: &Path,
        is_right: impl FnMut(&Elf, &FoundFile) -> bool,
    ) -> Result<Option<FoundFile>, String> {
        self.debug_files
            .find(&Wanted { build_id, name: Some(name), referrer, root: &self.root }, is_right)
    }
}

/// The name and the checksum in a `.debug_sup` section.
fn supplement(section: &[u8]) -> Option<(&[u8], &[u8])> {
    let name = c_string(section, 3)?;
    Some((name, &section[4 + name.len()..]))
}

fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
