//! What sets the slow instances of a span apart from typical ones.
//!
//! A few of each are explained, and their explanations are averaged and compared.

mod both;
mod fields;
mod times;

pub use both::Both;
pub use fields::FieldContrast;
pub use times::{CauseContrast, ChildContrast};

use super::explain::{SpanIndex, Subject, descendants, explain};
use super::sums::Cohorts;
use crate::processes::Place;
use serde::Serialize;

/// What sets the slow instances of a span apart. Times are means.
#[derive(Debug, Serialize)]
pub struct Contrast {
    /// The name that was asked for.
    pub name: String,
    /// How many instances the span has in the program of the slowest.
    pub instances: u64,
    /// How many were compared.
    pub compared: Both<usize>,
    /// How long those took.
    pub duration_ns: Both<u64>,
    /// Where the slowest began.
    pub place: Place,
    /// The fields whose values differ, clearest first.
    pub fields: Vec<FieldContrast>,
    /// The spans inside it that account for much of the difference, largest first. They may nest.
    pub children: Vec<ChildContrast>,
    /// The causes that account for much of the difference, largest first. They do not overlap.
    pub causes: Vec<CauseContrast>,
}

impl Contrast {
    /// `index` must cover the `subjects`, which are the instances of `cohorts`.
    pub(super) fn new(
        cohorts: &Cohorts,
        subjects: Both<&[Subject]>,
        index: &SpanIndex,
    ) -> Option<Self> {
        let explained = subjects
            .map(|side| side.iter().filter_map(|it| explain(index, it)).collect::<Vec<_>>());
        let inside =
            subjects.map(|side| side.iter().flat_map(|it| descendants(index, it)).collect());
        let place = explained.typical.first().and(explained.slow.first())?.place.clone();
        let sides = Both { slow: &explained.slow[..], typical: &explained.typical[..] };
        let duration_ns =
            sides.map(|side| times::mean(side.iter().map(|it| it.duration_ns), side.len()));
        Some(Self {
            name: cohorts.name.clone(),
            instances: cohorts.instances,
            compared: sides.map(<[_]>::len),
            duration_ns,
            place,
            fields: fields::contrasts(sides),
            children: times::children(inside, sides.map(<[_]>::len), duration_ns),
            causes: times::causes(explained, duration_ns),
        })
    }
}
