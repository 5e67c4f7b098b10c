//! Strings that events refer to by index where they can.

use fxtrace_format::record::StringRef;

/// A name or a key from the program's source.
#[derive(Clone, Copy)]
pub(crate) struct Literal {
    pub text: &'static str,
    /// Its place in the string table, or 0 if it found no room. It is wide because the compiler copies
    /// padding in overlapping pieces, which stalls.
    index: usize,
}

impl Literal {
    #[inline(always)]
    pub fn new(text: &'static str, index: u16) -> Self {
        Self { text, index: index.into() }
    }

    #[inline(always)]
    pub fn inline(text: &'static str) -> Self {
        Self::new(text, 0)
    }

    #[inline(always)]
    pub fn index(self) -> u16 {
        self.index as u16
    }

    /// How events refer to it.
    #[inline(always)]
    pub fn reference(self) -> StringRef<'static> {
        if self.index() == 0 { self.text.into() } else { StringRef::Index(self.index()) }
    }
}
