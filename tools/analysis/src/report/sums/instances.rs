//! Picks the instances to explain: the slowest, and a random few to set them against.

use super::programs::Program;
use crate::names::Names;
use crate::report::contents::Slowest;
use crate::timeline::{Ending, Span};

/// The most instances on each side of a contrast. Each adds to what the second pass must keep.
const MAX_CONTRASTED: usize = 12;
/// With fewer instances, none can be called typical.
const MIN_INSTANCES: u64 = 10;
/// The random sample is halved when it reaches this size.
const MAX_SAMPLED: usize = 128;

/// Slow instances of a span, and typical ones.
pub struct Cohorts {
    pub name: String,
    pub instances: u64,
    pub slow: Vec<Span>,
    pub typical: Vec<Span>,
}

/// A random part of one program's instances.
#[derive(Default)]
struct Sampled {
    instances: u64,
    /// The instances whose [`lot`] starts with `zeros` zero bits.
    spans: Vec<Span>,
    zeros: u32,
}

#[derive(Default)]
pub(super) struct Instances<'a> {
    wanted: Option<&'a Slowest>,
    /// By `Name::index`: whether it is the wanted name.
    is_wanted: Vec<bool>,
    /// Longest first.
    slowest: Vec<(Span, Program)>,
    /// A shorter span has no chance of a place in `slowest`.
    slowest_from_ns: u64,
    /// By the program's number. Like-named spans of another program say nothing of what is typical.
    sampled: Vec<Sampled>,
}

impl<'a> Instances<'a> {
    pub fn new(wanted: Option<&'a Slowest>) -> Self {
        Self { wanted, ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, span: &Span, program: Program, names: &Names) {
        let Some(wanted) = self.wanted else { return };
        let is_other = self.is_wanted.get(span.name.index()) == Some(&false);
        if !is_other || span.label != span.name {
            self.consider(span, program, wanted, names);
        }
    }

    #[inline(never)]
    fn consider(&mut self, span: &Span, program: Program, wanted: &Slowest, names: &Names) {
        if span.name.max(span.label).index() >= self.is_wanted.len() {
            let fits =
                |it| wanted.span.as_ref().is_none_or(|text| text.as_bytes() == names.bytes(it));
            self.is_wanted.extend(names.all().skip(self.is_wanted.len()).map(fits));
        }
        if !self.is_wanted[span.name.index()] && !self.is_wanted[span.label.index()] {
            return;
        }
        if span.duration() >= self.slowest_from_ns {
            let room = wanted.count.max(MAX_CONTRASTED);
            let place =
                self.slowest.partition_point(|(slower, _)| slower.duration() >= span.duration());
            self.slowest.insert(place, (*span, program));
            self.slowest.truncate(room);
            let last = self.slowest.get(room - 1);
            self.slowest_from_ns = last.map_or(0, |(last, _)| last.duration().saturating_add(1));
        }
        if program.0 as usize >= self.sampled.len() {
            self.sampled.resize_with(program.0 as usize + 1, Sampled::default);
        }
        let Sampled { instances, spans, zeros } = &mut self.sampled[program.0 as usize];
        *instances += 1;
        if lot(span).leading_zeros() >= *zeros && span.ending == Ending::Seen {
            spans.push(*span);
            if spans.len() >= MAX_SAMPLED {
                *zeros += 1;
                spans.retain(|span| lot(span).leading_zeros() >= *zeros);
            }
        }
    }

    /// Those that were asked for, slowest first.
    pub fn slowest(&self) -> impl Iterator<Item = Span> {
        self.slowest
            .iter()
            .map(|(span, _)| *span)
            .take(self.wanted.map_or(0, |wanted| wanted.count))
    }

    /// `None` unless one name was asked for, and some of its instances are much slower than most.
    pub fn cohorts(&self) -> Option<Cohorts> {
        let (name, program) = (self.wanted?.span.clone()?, self.slowest.first()?.1);
        let sampled =
            Some(&self.sampled[program.0 as usize]).filter(|it| it.instances >= MIN_INSTANCES)?;
        let mut typical = sampled.spans.clone();
        typical.sort_by_key(Span::duration);
        let slow_from_ns = typical.get(typical.len() / 2)?.duration().saturating_mul(2).max(1);
        // The middle half, in random order.
        typical.truncate((typical.len() * 3).div_ceil(4));
        typical.drain(..typical.len() / 3);
        typical.retain(|span| span.duration() < slow_from_ns);
        typical.sort_by_key(lot);
        typical.truncate(MAX_CONTRASTED);
        let slow =
            self.slowest.iter().filter(|it| it.1 == program && it.0.duration() >= slow_from_ns);
        let slow: Vec<_> = slow.map(|(span, _)| *span).take(MAX_CONTRASTED).collect();
        (!slow.is_empty()).then_some(Cohorts { name, instances: sampled.instances, slow, typical })
    }
}

/// A number that looks random, so that the sample does not fall in step with a program's own cycles.
#[inline(always)]
fn lot(span: &Span) -> u64 {
    let mixed = (span.start ^ span.thread.tid.rotate_left(32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}
