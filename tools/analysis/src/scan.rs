//! One pass over a trace's records: who takes them, and what the pass came across.

use crate::error::Result;
use crate::functions::file_name;
use fxtrace_format::conventions::Missing;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::Event;
use fxtrace_format::stacks::{Kinds, Sample};
use serde::Serialize;

const MAX_LISTED_DAMAGE: usize = 10;

/// Takes a trace's contents in file order.
pub trait Visitor {
    /// If true, events go to [`Self::record`] too, which is slower but gives their offsets.
    const EVENTS_AS_RECORDS: bool = false;

    /// The kinds of sample that [`Self::sample`] is to get.
    fn kinds(&self) -> Kinds;
    /// Takes an event.
    fn event(&mut self, _event: &Event, _tables: &Tables) {}
    /// Takes any other record.
    fn record(&mut self, _entry: &Entry) {}
    /// Takes a sample, after the record that completes it.
    fn sample(&mut self, _sample: Sample) {}
    /// Called often, and last of all: the place to write output and to fail.
    fn drain(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A place where a trace cannot be read.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    /// In bytes, after decompression.
    pub offset: u64,
    /// What is wrong there.
    pub cause: String,
}

/// What one pass over a trace came across.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scan {
    /// What to call the trace in a message.
    #[serde(skip)]
    pub name: String,
    /// The bytes read, after decompression.
    pub bytes: u64,
    /// The sound records.
    pub records: u64,
    /// How many places are damaged.
    pub damaged_places: u64,
    /// The first few of them.
    pub damage: Vec<Damage>,
    /// The recorder meant to write more: it was killed, or is still writing.
    pub cut_short: bool,
    /// FXT's notices of loss. They are counted here, since a sorted copy has none.
    #[serde(skip)]
    pub(crate) buffer_overflows: u64,
}

impl Scan {
    /// Says so if the file was cut short.
    pub(crate) fn missing_end(&self) -> Option<Missing> {
        let cause = "its recorder was killed or ran out of space, or is still writing";
        self.cut_short.then(|| Missing::new("the end of the recording", cause))
    }

    /// What a copy of the trace lacks because of the state of this file, and must say itself.
    pub(crate) fn missing_from_copy(&self) -> impl Iterator<Item = Missing> + use<> {
        let damage = self.damage.first().map(|first| {
            Missing::new(
                "records",
                format!("{} was damaged: {}", file_name(&self.name), first.cause),
            )
        });
        self.missing_end().into_iter().chain(damage)
    }

    pub(crate) fn note_damage(&mut self, offset: u64, cause: impl ToString) {
        self.damaged_places += 1;
        if self.damage.len() < MAX_LISTED_DAMAGE {
            self.damage.push(Damage { offset, cause: cause.to_string() });
        }
    }
}
