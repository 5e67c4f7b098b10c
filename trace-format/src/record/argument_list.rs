//! A record's arguments, in each of the forms that are fastest to write or to read.

use super::{AnyRefs, Argument, Cursor, DefinedRefs, Malformed, Unencodable};
use crate::words::WordSink;

/// The most arguments in one record.
pub const MAX_ARGUMENTS: usize = 15;

/// A record's arguments: a list to encode, or checked words that are decoded on demand.
#[derive(Clone, Copy)]
pub struct Arguments<'a>(Storage<'a>);

#[derive(Clone, Copy)]
enum Storage<'a> {
    List(&'a [Argument<'a>]),
    Encoded { count: u8, words: &'a [u64] },
}

impl<'a> Arguments<'a> {
    /// No arguments.
    pub const NONE: Self = Self::new(&[]);

    /// The arguments in `list`.
    #[inline(always)]
    pub const fn new(list: &'a [Argument<'a>]) -> Self {
        Self(Storage::List(list))
    }

    #[inline(always)]
    pub(super) fn encoded(count: u8, words: &'a [u64]) -> Self {
        Self(Storage::Encoded { count, words })
    }

    /// How many there are.
    #[inline(always)]
    pub fn len(&self) -> usize {
        match self.0 {
            Storage::List(list) => list.len(),
            Storage::Encoded { count, .. } => count.into(),
        }
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each argument in turn.
    #[inline(always)]
    pub fn iter(&self) -> ArgumentIter<'a> {
        ArgumentIter(self.0)
    }

    pub(super) fn fit(&self) -> bool {
        match self.0 {
            Storage::List(list) => list.len() <= MAX_ARGUMENTS && list.iter().all(Argument::fits),
            Storage::Encoded { .. } => true,
        }
    }

    /// Appends the arguments and returns their count.
    pub(super) fn encode(&self, out: &mut Vec<u64>) -> Result<usize, Unencodable> {
        self.fit().then(|| self.write(out)).map(|()| self.len()).ok_or(Unencodable)
    }

    #[inline(always)]
    pub(super) fn decode(
        count: usize,
        record: &mut Cursor<'a, '_, impl DefinedRefs>,
    ) -> Result<Self, Malformed> {
        let start = record.rest();
        for _ in 0..count {
            Argument::skip(record)?;
        }
        let words = &start[..start.len() - record.rest().len()];
        Ok(Self::encoded(count as u8, words))
    }
}

/// Arguments that an event can be written with: [`Arguments`], an array, or a pair of those.
///
/// An array is written without a loop, so values whose types are known stay in registers.
pub trait ArgumentList: Copy + sealed::Sealed {
    /// How many there are.
    fn count(&self) -> usize;
    /// The encoded length.
    fn words(&self) -> usize;
    /// Writes exactly [`Self::words`] words.
    fn write(&self, sink: &mut impl WordSink);
}

/// Writers of raw memory rely on the length being exact.
mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Arguments<'_> {}
    impl<A: Sealed, B: Sealed> Sealed for (A, B) {}
    impl<const N: usize> Sealed for [super::Argument<'_>; N] {}
}

impl ArgumentList for Arguments<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn words(&self) -> usize {
        match self.0 {
            Storage::List([]) => 0,
            Storage::List(list) => list.iter().map(Argument::words).sum(),
            Storage::Encoded { words, .. } => words.len(),
        }
    }

    #[inline(always)]
    fn write(&self, sink: &mut impl WordSink) {
        match self.0 {
            Storage::List(list) => {
                for argument in list {
                    argument.write(sink);
                }
            }
            Storage::Encoded { words, .. } => sink.recent_words(words),
        }
    }
}

impl<A: ArgumentList, B: ArgumentList> ArgumentList for (A, B) {
    #[inline(always)]
    fn count(&self) -> usize {
        self.0.count() + self.1.count()
    }

    #[inline(always)]
    fn words(&self) -> usize {
        self.0.words() + self.1.words()
    }

    #[inline(always)]
    fn write(&self, sink: &mut impl WordSink) {
        self.0.write(sink);
        self.1.write(sink);
    }
}

/// Repeats `$body` with `$at` set to each index below `$count`.
macro_rules! unrolled {
    ($at:ident < $count:ident => $body:expr) => {
        const { assert!($count <= MAX_ARGUMENTS) };
        unrolled!($at < $count => $body; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14);
    };
    ($at:ident < $count:ident => $body:expr; $($index:literal)*) => {$(
        if const { $index < $count } {
            let $at = $index;
            $body;
        }
    )*};
}

impl<const N: usize> ArgumentList for [Argument<'_>; N] {
    #[inline(always)]
    fn count(&self) -> usize {
        N
    }

    #[inline(always)]
    fn words(&self) -> usize {
        let mut words = 0;
        unrolled!(at < N => words += self[at].words());
        words
    }

    #[inline(always)]
    fn write(&self, sink: &mut impl WordSink) {
        unrolled!(at < N => self[at].write(sink));
    }
}

impl PartialEq for Arguments<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl std::fmt::Debug for Arguments<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// See [`Arguments::iter`].
#[derive(Clone)]
pub struct ArgumentIter<'a>(Storage<'a>);

impl<'a> Iterator for ArgumentIter<'a> {
    type Item = Argument<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Argument<'a>> {
        match &mut self.0 {
            Storage::List(list) => list.split_off_first().copied(),
            Storage::Encoded { words, .. } => {
                let mut cursor = Cursor::new(words, &AnyRefs);
                let argument = Argument::decode(&mut cursor).ok()?;
                *words = cursor.rest();
                Some(argument)
            }
        }
    }

    /// Decodes in the caller's loop, which then pays only for the fields that it reads.
    #[inline(always)]
    fn for_each<F: FnMut(Argument<'a>)>(self, mut each: F) {
        match self.0 {
            Storage::List(list) => list.iter().copied().for_each(each),
            Storage::Encoded { words, .. } => {
                let mut cursor = Cursor::new(words, &AnyRefs);
                while let Ok(argument) = Argument::decode(&mut cursor) {
                    each(argument);
                }
            }
        }
    }
}
