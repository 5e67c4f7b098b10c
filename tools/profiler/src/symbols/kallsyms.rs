//! The kernel's function names.
//!
//! blazesym can read these too, but allocates for each of some 100,000 lines, which is a large part
//! of what a short profile costs.

use std::fs::File;
use std::io::Read;

/// Enough for most kernels. Untouched capacity costs nothing.
const EXPECTED_BYTES: usize = 32 << 20;
/// The digits of an address, which a line starts with.
const ADDRESS_BYTES: usize = 16;

pub struct Kallsyms {
    text: Vec<u8>,
    /// Each symbol's address, and where in `text` the rest of its line starts. Sorted.
    symbols: Vec<(u64, usize)>,
}

impl Kallsyms {
    pub fn load() -> Self {
        let mut text = Vec::with_capacity(EXPECTED_BYTES);
        let _ = File::open("/proc/kallsyms").and_then(|mut file| file.read_to_end(&mut text));
        Self::parse(text)
    }

    /// Lines are `ADDRESS KIND NAME`, then a tab and the module if there is one. Those who may not
    /// see the addresses get zeros.
    fn parse(text: Vec<u8>) -> Self {
        let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', &text).map(|end| end + 1));
        let symbol = |start: usize| {
            let digits = text.get(start..start + ADDRESS_BYTES)?;
            let value = |digit: &u8| u64::from((digit & 0xf) + 9 * (digit >> 6));
            let address = digits.iter().fold(0, |address, digit| address << 4 | value(digit));
            (address != 0).then_some((address, start + ADDRESS_BYTES))
        };
        let mut symbols: Vec<_> = starts.filter_map(symbol).collect();
        symbols.sort();
        Self { text, symbols }
    }

    pub fn function(&self, address: u64) -> Option<String> {
        let after = self.symbols.partition_point(|(start, _)| *start <= address);
        let (_, rest) = self.symbols[..after].last()?;
        let mut fields = self.text[*rest..].split(u8::is_ascii_whitespace).skip(1);
        let is_code = matches!(fields.next()?, b"t" | b"T" | b"w" | b"W");
        Some(String::from_utf8_lossy(fields.next().filter(|_| is_code)?).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_visible_code_has_names() {
        let text = b"ffffffffc0000000 t probe\t[driver]\n\
                     ffffffff81000000 T schedule\n\
                     ffffffff82000000 D jiffies\n\
                     0000000000000000 T hidden\n";
        let kallsyms = Kallsyms::parse(text.to_vec());
        assert_eq!(kallsyms.function(0xffffffff81000010).as_deref(), Some("schedule"));
        assert_eq!(kallsyms.function(0xffffffffc0000000).as_deref(), Some("probe"));
        assert_eq!((kallsyms.function(0xffffffff82000001), kallsyms.function(5)), (None, None));
    }
}
