//! The kernel's function names.
//!
//! The file has some 100,000 lines. Parsing each would be a large part of what a short profile costs,
//! so the text is searched as it is.

use std::fs::File;
use std::io::Read;

/// Enough for most kernels. Untouched capacity costs nothing.
const EXPECTED_BYTES: usize = 32 << 20;
/// The digits of an address, which a line starts with.
const ADDRESS_BYTES: usize = 16;

/// Lines are `ADDRESS KIND NAME`, then a tab and the module if there is one. Those who may not see the
/// addresses get zeros.
pub struct Kallsyms {
    text: Vec<u8>,
    /// Where the lines of the kernel itself end. They come first, and are sorted, so they are not parsed.
    core_end: usize,
    /// The address and the start of each other line, sorted.
    in_modules: Vec<(u64, usize)>,
}

impl Kallsyms {
    pub fn load() -> Self {
        let mut text = Vec::with_capacity(EXPECTED_BYTES);
        let _ = File::open("/proc/kallsyms").and_then(|mut file| file.read_to_end(&mut text));
        Self::new(text)
    }

    fn new(text: Vec<u8>) -> Self {
        let core_end = line_start(&text, memchr::memchr(b'\t', &text).unwrap_or(text.len()));
        let ends = memchr::memchr_iter(b'\n', &text[core_end..]);
        let starts = [core_end].into_iter().chain(ends.map(|end| core_end + end + 1));
        let mut in_modules: Vec<_> =
            starts.filter_map(|start| Some((address_at(&text, start)?, start))).collect();
        in_modules.sort();
        Self { text, core_end, in_modules }
    }

    pub fn function(&self, address: u64) -> Option<String> {
        let after = self.in_modules.partition_point(|(start, _)| *start <= address);
        let (_, line) = self.in_modules[..after].last().copied().max(self.in_core(address))?;
        let mut fields = self.text[line..].split(u8::is_ascii_whitespace).skip(1);
        let is_code = matches!(fields.next()?, b"t" | b"T" | b"w" | b"W");
        Some(String::from_utf8_lossy(fields.next().filter(|_| is_code)?).into_owned())
    }

    /// The address and the start of the last such line that is not past `address`.
    fn in_core(&self, address: u64) -> Option<(u64, usize)> {
        let (mut bytes, mut found) = (0..self.core_end, None);
        while !bytes.is_empty() {
            let middle = bytes.start.midpoint(bytes.end);
            let line = line_start(&self.text, middle);
            match address_at(&self.text, line) {
                Some(start) if start > address => bytes.end = line,
                start => (found, bytes.start) = (start.zip(Some(line)), middle + 1),
            }
        }
        found
    }
}

fn line_start(text: &[u8], within: usize) -> usize {
    memchr::memrchr(b'\n', &text[..within]).map_or(0, |end| end + 1)
}

fn address_at(text: &[u8], line: usize) -> Option<u64> {
    let digits = str::from_utf8(text.get(line..line + ADDRESS_BYTES)?).ok()?;
    u64::from_str_radix(digits, 16).ok().filter(|address| *address != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_code_has_names() {
        let text = b"0000000000000000 T hidden\n\
                     ffffffff81000000 T schedule\n\
                     ffffffff81000100 t idle\n\
                     ffffffff82000000 D jiffies\n\
                     ffffffffc0001000 t remove\t[driver]\n\
                     ffffffffc0000000 t probe\t[driver]\n";
        let kallsyms = Kallsyms::new(text.to_vec());
        let name = |address| kallsyms.function(address).unwrap_or_default();
        assert_eq!([0xffffffff810000ff, 0xffffffff81000100].map(name), ["schedule", "idle"]);
        assert_eq!([0xffffffffc0000000, 0xffffffffc0001001].map(name), ["probe", "remove"]);
        assert_eq!([0xffffffff82000001, 5].map(name), ["", ""]);
    }
}
