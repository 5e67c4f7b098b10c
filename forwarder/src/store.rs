//! Where a recording's events go.

use crate::flows::Delivery;
use crate::item::Item;
use crate::ring::Ring;
use crate::stream::Stream;
use crate::tally::Tally;

/// Where a recording's events go.
#[allow(missing_docs, reason = "each is described at its type")]
pub enum Store {
    Stream(Box<Stream>),
    Ring(Box<Ring>),
}

impl Store {
    pub(crate) fn push(&mut self, item: Item, may_drop: bool, tally: &mut Tally) {
        match self {
            Self::Stream(stream) => stream.push(item, may_drop, tally),
            Self::Ring(ring) => ring.push(item, tally),
        }
    }

    pub(crate) fn deliver(&mut self, delivery: Delivery, tally: &mut Tally) {
        match (self, delivery) {
            (store, Delivery::Run { run, may_drop }) => store.push(Item::Run(run), may_drop, tally),
            (Self::Stream(stream), Delivery::Departure(provider)) => stream.dismiss(&provider),
            (Self::Ring(ring), Delivery::Departure(provider)) => ring.dismiss(&provider),
        }
    }
}
