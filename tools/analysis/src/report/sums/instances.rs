//! Picks the instances to explain: the slowest, and a random few to set them against.

use crate::names::{Name, Names};
use crate::report::contents::Slowest;
use crate::timeline::{Ending, Span};

/// The most instances on each side of a contrast.
const MAX_CONTRASTED: usize = 20;
/// With fewer instances, none can be called typical.
const MIN_INSTANCES: u64 = 10;
/// An instance is slow if it is among the slowest hundredth, or this many, and takes twice the median.
const MIN_SLOWEST: usize = 10;
/// The random sample is halved when it reaches this size.
const MAX_SAMPLED: usize = 128;

/// Slow instances of a span, and typical ones.
pub struct Cohorts {
    pub name: String,
    pub instances: u64,
    pub slow: Vec<Span>,
    pub typical: Vec<Span>,
}

#[derive(Default)]
pub(super) struct Instances<'a> {
    wanted: Option<&'a Slowest>,
    /// By [`Name::index`]: whether it is the wanted name.
    is_wanted: Vec<bool>,
    /// Longest first.
    slowest: Vec<Span>,
    /// A shorter span has no chance of a place in `slowest`.
    slowest_from_ns: u64,
    count: u64,
    /// The instances whose [`lot`] starts with `zeros` zero bits.
    sampled: Vec<Span>,
    zeros: u32,
}

impl<'a> Instances<'a> {
    pub fn new(wanted: Option<&'a Slowest>) -> Self {
        Self { wanted, ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, span: &Span, names: &Names) {
        let Some(wanted) = self.wanted else { return };
        let is_other = self.is_wanted.get(span.name.index()) == Some(&false);
        if !is_other || span.label != span.name {
            self.consider(span, wanted, names);
        }
    }

    #[inline(never)]
    fn consider(&mut self, span: &Span, wanted: &Slowest, names: &Names) {
        let mut is_wanted = |name: Name| {
            let unknown = names.all().take(name.index() + 1).skip(self.is_wanted.len());
            let fits =
                |it| wanted.span.as_ref().is_none_or(|text| text.as_bytes() == names.bytes(it));
            if name.index() >= self.is_wanted.len() {
                self.is_wanted.extend(unknown.map(fits));
            }
            self.is_wanted[name.index()]
        };
        if !is_wanted(span.name) && !is_wanted(span.label) {
            return;
        }
        if span.duration() >= self.slowest_from_ns {
            let room = wanted.count.max(MAX_CONTRASTED);
            let place = self.slowest.partition_point(|slower| slower.duration() >= span.duration());
            self.slowest.insert(place, *span);
            self.slowest.truncate(room);
            let last = self.slowest.get(room - 1);
            self.slowest_from_ns = last.map_or(0, |last| last.duration().saturating_add(1));
        }
        self.count += 1;
        if lot(span).leading_zeros() >= self.zeros && span.ending == Ending::Seen {
            self.sampled.push(*span);
            if self.sampled.len() >= MAX_SAMPLED {
                self.zeros += 1;
                self.sampled.retain(|span| lot(span).leading_zeros() >= self.zeros);
            }
        }
    }

    /// Those that were asked for, slowest first.
    pub fn slowest(&self) -> impl Iterator<Item = Span> {
        self.slowest.iter().copied().take(self.wanted.map_or(0, |wanted| wanted.count))
    }

    /// `None` unless one name was asked for, and some of its instances are much slower than most.
    pub fn cohorts(&self) -> Option<Cohorts> {
        let name = self.wanted?.span.clone().filter(|_| self.count >= MIN_INSTANCES)?;
        let mut typical = self.sampled.clone();
        typical.sort_by_key(Span::duration);
        let slow_from_ns = typical.get(typical.len() / 2)?.duration().saturating_mul(2).max(1);
        // The middle half, in random order.
        typical.truncate((typical.len() * 3).div_ceil(4));
        typical.drain(..typical.len() / 3);
        typical.retain(|span| span.duration() < slow_from_ns);
        typical.sort_by_key(lot);
        typical.truncate(MAX_CONTRASTED);
        let slowest = self
            .slowest
            .iter()
            .take((self.count as usize / 100).clamp(MIN_SLOWEST, MAX_CONTRASTED));
        let slow: Vec<_> =
            slowest.copied().filter(|span| span.duration() >= slow_from_ns).collect();
        (!slow.is_empty()).then_some(Cohorts { name, instances: self.count, slow, typical })
    }
}

/// A number that looks random, so that the sample does not fall in step with a program's own cycles.
#[inline(always)]
fn lot(span: &Span) -> u64 {
    let mixed = (span.start ^ span.thread.tid.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
