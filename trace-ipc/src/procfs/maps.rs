//! A process's memory maps.

use std::ops::Range;

/// One line of a `maps` file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MapsEntry<'a> {
    /// The addresses.
    pub range: Range<u64>,
    /// Whether code there may run.
    pub is_executable: bool,
    /// Where the range starts in the file.
    pub file_offset: u64,
    /// The file's inode, or 0.
    pub inode: u64,
    /// The file's path, a name such as `[vdso]`, or nothing.
    pub path: &'a [u8],
}

/// The entries in the text of a `maps` file.
pub fn maps_entries(maps: &[u8]) -> impl Iterator<Item = MapsEntry<'_>> {
    maps.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (permissions, offset, _device, inode) = (field()?, field()?, field()?, field()?);
        Some(MapsEntry {
            range: hex(start)?..hex(end)?,
            is_executable: permissions.contains('x'),
            file_offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_give_their_entries() {
        let maps = b"1000-2000 r--p 00000000 fe:00 12       /bin/a b\n\
                     2000-5000 r-xp 00001000 fe:00 12       /bin/a b (deleted)\n\
                     7000-8000 rwxp 00000000 00:00 0 \n\
                     nonsense\n";
        let found: Vec<_> = maps_entries(maps).filter(|entry| entry.is_executable).collect();
        let (range, path) = (0x2000..0x5000, &b"/bin/a b (deleted)"[..]);
        let code = MapsEntry { range, is_executable: true, file_offset: 0x1000, inode: 12, path };
        assert_eq!((&found[0], found[1].path, found.len()), (&code, &b""[..], 2));
    }
}
