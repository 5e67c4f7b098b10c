//! The names of a symbol table. Those of a large binary take tens of megabytes, of which a profile needs
//! few, so they stay in the file.

use crate::files::{Stamp, c_string};
use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// A section up to this size is read, so that its names survive the file being written over.
const MAX_READ_BYTES: u64 = 1 << 20;
/// Enough for most names.
const FIRST_READ_BYTES: u64 = 512;

/// String sections, one after the other.
#[derive(Default)]
pub struct Strings {
    /// The first section, if it stays in its file.
    in_file: Option<(File, Stamp, Range<u64>)>,
    in_memory: Vec<u8>,
}

impl Strings {
    /// Adds the section that takes `bytes` of `file`. Returns the offset of its first string.
    pub fn add(&mut self, file: &File, bytes: Range<u64>) -> Option<u32> {
        let stamp = Stamp::of(file).filter(|stamp| bytes.end <= stamp.bytes)?;
        let (first, length) =
            (self.in_file_bytes() + self.in_memory.len() as u64, bytes.end - bytes.start);
        u32::try_from(first + length).ok()?;
        if first == 0 && length > MAX_READ_BYTES {
            self.in_file = Some((file.try_clone().ok()?, stamp, bytes));
        } else {
            self.in_memory.append(&mut read(file, bytes)?);
        }
        Some(first as u32)
    }

    /// Empty if the file has been written over.
    pub fn get(&self, offset: u32) -> Cow<'_, [u8]> {
        match u64::from(offset).checked_sub(self.in_file_bytes()) {
            Some(offset) => c_string(&self.in_memory, offset as usize).unwrap_or_default().into(),
            None => self.read_one(offset.into()).unwrap_or_default().into(),
        }
    }

    /// A copy with every string in memory, for going through them all.
    pub fn read_all(&self) -> Self {
        let mut all = self.read_part(0, u64::MAX).unwrap_or_default();
        all.resize(self.in_file_bytes() as usize, 0);
        all.extend_from_slice(&self.in_memory);
        Self { in_file: None, in_memory: all }
    }

    fn in_file_bytes(&self) -> u64 {
        self.in_file.as_ref().map_or(0, |(_, _, bytes)| bytes.end - bytes.start)
    }

    fn read_one(&self, offset: u64) -> Option<Vec<u8>> {
        [FIRST_READ_BYTES, MAX_READ_BYTES >> 4]
            .into_iter()
            .find_map(|length| Some(c_string(&self.read_part(offset, length)?, 0)?.to_vec()))
    }

    fn read_part(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        let (file, stamp, bytes) = self.in_file.as_ref()?;
        let start = bytes.start + offset;
        read(file, start..bytes.end.min(start.saturating_add(length)))
            .filter(|_| stamp.matches(file))
    }
}

fn read(file: &File, bytes: Range<u64>) -> Option<Vec<u8>> {
    let mut contents = vec![0; (bytes.end - bytes.start) as usize];
    file.read_exact_at(&mut contents, bytes.start).ok().map(|()| contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_section_stays_in_its_file_until_that_changes() {
        let (file, mut strings) = (tempfile::tempfile().unwrap(), Strings::default());
        let (end, long) = (3 * MAX_READ_BYTES, "x".repeat(5000));
        file.write_all_at(format!("--main\0{long}\0").as_bytes(), 0).unwrap();
        file.write_all_at(b"last\0more\0", end - 5).unwrap();
        assert_eq!(strings.add(&file, 2..end), Some(0));
        let more = strings.add(&file, end..end + 5).unwrap();
        assert_eq!((strings.add(&file, 0..end + 6), strings.in_memory.len()), (None, 5));
        let texts = |strings: &Strings| {
            [0, 5, more - 5, more].map(|at| String::from_utf8(strings.get(at).to_vec()).unwrap())
        };
        assert_eq!(texts(&strings), ["main", &long, "last", "more"]);
        assert_eq!(texts(&strings.read_all()), texts(&strings));
        file.set_len(end + 9).unwrap();
        assert_eq!(texts(&strings), ["", "", "", "more"]);
    }
}
