//! Bounds-checked reading of a record's body.

use super::{Malformed, StringRef, Thread, ThreadRef, refs::INLINE_STRING};
use crate::words::{as_bytes, words_for};

/// Tells a decoder which table entries exist.
pub trait DefinedRefs {
    /// Whether the string table has `index`. The answer for 0 is ignored.
    fn has_string(&self, index: u16) -> bool;
    /// Whether the thread table has `index`, which is never 0.
    fn has_thread(&self, index: u8) -> bool;
}

/// Accepts every reference.
#[derive(Clone, Copy, Debug)]
pub struct AnyRefs;

impl DefinedRefs for AnyRefs {
    #[inline(always)]
    fn has_string(&self, _: u16) -> bool {
        true
    }

    #[inline(always)]
    fn has_thread(&self, _: u8) -> bool {
        true
    }
}

pub(super) struct Cursor<'a, 'd, D> {
    rest: &'a [u64],
    defined: &'d D,
}

impl<'a, 'd, D: DefinedRefs> Cursor<'a, 'd, D> {
    #[inline(always)]
    pub fn new(words: &'a [u64], defined: &'d D) -> Self {
        Self { rest: words, defined }
    }

    #[inline(always)]
    pub fn rest(&self) -> &'a [u64] {
        self.rest
    }

    #[inline(always)]
    pub fn word(&mut self) -> Result<u64, Malformed> {
        self.rest.split_off_first().copied().ok_or(Malformed::FieldPastEnd)
    }

    #[inline(always)]
    pub fn words(&mut self, count: usize) -> Result<&'a [u64], Malformed> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(Malformed::FieldPastEnd)?;
        self.rest = rest;
        Ok(taken)
    }

    /// Splits off the next `count` words as a cursor of their own.
    #[inline(always)]
    pub fn nested(&mut self, count: usize) -> Result<Self, Malformed> {
        Ok(Self::new(self.words(count)?, self.defined))
    }

    #[inline(always)]
    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        Ok(&as_bytes(self.words(words_for(length))?)[..length])
    }

    #[inline(always)]
    pub fn string(&mut self, field: u16) -> Result<StringRef<'a>, Malformed> {
        if field & INLINE_STRING != 0 {
            self.bytes(usize::from(field & !INLINE_STRING)).map(StringRef::Inline)
        } else if self.defined.has_string(field) | (field == 0) {
            Ok(StringRef::Index(field))
        } else {
            Err(Malformed::UndefinedString(field))
        }
    }

    /// How many words [`Self::string`] would take.
    #[inline(always)]
    pub fn string_words(&self, field: u16) -> Result<usize, Malformed> {
        if field & INLINE_STRING == 0 && self.defined.has_string(field) | (field == 0) {
            return Ok(0);
        }
        match field.checked_sub(INLINE_STRING) {
            Some(length) => Ok(words_for(length.into())),
            None => Err(Malformed::UndefinedString(field)),
        }
    }

    #[inline(always)]
    pub fn thread(&mut self, field: u8) -> Result<ThreadRef, Malformed> {
        match field {
            0 => Ok(ThreadRef::Inline(Thread { pid: self.word()?, tid: self.word()? })),
            index => self.thread_index(index),
        }
    }

    #[inline(always)]
    pub fn thread_index(&self, index: u8) -> Result<ThreadRef, Malformed> {
        match self.defined.has_thread(index) {
            true => Ok(ThreadRef::Index(index)),
            false => Err(Malformed::UndefinedThread(index)),
        }
    }
}
