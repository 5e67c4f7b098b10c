//! How records refer to strings and threads: by table index, or inline.

use super::Unencodable;
use crate::words::{WordSink, cut_text, words_for};

/// The longest string that writers use, so that one fits in a record beside its other fields.
pub const MAX_STRING_BYTES: usize = 32_000;

/// The highest index of a provider's string table.
pub const MAX_STRING_INDEX: u16 = 0x7fff;

pub(super) const INLINE_STRING: u16 = 0x8000;

/// A string in a record. FXT does not promise UTF-8, so text is bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StringRef<'a> {
    /// An entry of the provider's string table. Index 0 is the empty string.
    Index(u16),
    /// Text in the record itself.
    Inline(&'a [u8]),
}

impl StringRef<'_> {
    /// The empty string.
    pub const EMPTY: Self = Self::Index(0);

    /// The same, with inline text cut between characters to at most `limit` bytes.
    #[inline(always)]
    #[must_use]
    pub fn cut(self, limit: usize) -> Self {
        match self {
            Self::Inline(text) => Self::Inline(cut_text(text, limit)),
            indexed => indexed,
        }
    }

    #[inline(always)]
    pub(super) fn words(self) -> usize {
        match self {
            Self::Index(_) => 0,
            Self::Inline(text) => words_for(text.len()),
        }
    }

    /// The header field, for a string that [`Self::fits`].
    #[inline(always)]
    pub(super) fn field(self) -> u16 {
        match self {
            Self::Index(index) => index,
            Self::Inline(text) => INLINE_STRING | text.len() as u16,
        }
    }

    pub(super) fn fits(self) -> bool {
        match self {
            Self::Index(index) => index <= MAX_STRING_INDEX,
            Self::Inline(text) => text.len() < usize::from(INLINE_STRING),
        }
    }

    #[inline(always)]
    pub(super) fn write(self, sink: &mut impl WordSink) {
        if let Self::Inline(text) = self {
            sink.padded(text);
        }
    }

    /// Appends any inline text and returns the header field.
    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u16, Unencodable> {
        self.write(out);
        self.fits().then(|| self.field()).ok_or(Unencodable)
    }
}

impl<'a> From<&'a str> for StringRef<'a> {
    #[inline(always)]
    fn from(text: &'a str) -> Self {
        Self::Inline(text.as_bytes())
    }
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    /// The process id.
    pub pid: u64,
    /// The thread id.
    pub tid: u64,
}

/// A thread in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadRef {
    /// An entry, from 1, of the provider's thread table.
    Index(u8),
    /// The ids, in the record itself.
    Inline(Thread),
}

impl ThreadRef {
    #[inline(always)]
    pub(super) fn words(self) -> usize {
        match self {
            Self::Index(_) => 0,
            Self::Inline(_) => 2,
        }
    }

    #[inline(always)]
    pub(super) fn field(self) -> u8 {
        match self {
            Self::Index(index) => index,
            Self::Inline(_) => 0,
        }
    }

    pub(super) fn fits(self) -> bool {
        self != Self::Index(0)
    }

    #[inline(always)]
    pub(super) fn write(self, sink: &mut impl WordSink) {
        if let Self::Inline(thread) = self {
            sink.word(thread.pid);
            sink.word(thread.tid);
        }
    }

    /// Appends any inline ids and returns the header field.
    pub(super) fn encode(self, out: &mut Vec<u64>) -> Result<u8, Unencodable> {
        self.write(out);
        self.fits().then(|| self.field()).ok_or(Unencodable)
    }
}

impl From<Thread> for ThreadRef {
    fn from(thread: Thread) -> Self {
        Self::Inline(thread)
    }
}
