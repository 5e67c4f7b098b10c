//! The events that the sources have reported since the last were passed to the tracker.

use super::event::{Body, Event};
use super::provider::Report;
use super::stacks::{RawSample, Stacks};
use crate::loss::Loss;
use std::collections::BTreeMap;

/// About what a mapping takes, with its path.
const MAPPING_BYTES: usize = 256;
const MANY_EVENTS: usize = 512;

/// Takes events while it has room, and counts the rest as lost.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    pub stacks: Stacks,
    pub losses: BTreeMap<Loss, u64>,
    /// Whether to pass the batch on after this round, and not to gather more first.
    pub is_urgent: bool,
    /// The index of the current round's first event.
    round_start: usize,
    /// What the events' boxed contents take.
    boxed_bytes: usize,
    max_bytes: usize,
    /// The part of `max_bytes` that stacks may not take. The other events are small, and later stacks
    /// depend on them.
    reserved_bytes: usize,
}

impl Batch {
    /// Starts a round, in which the batch may grow to what is left of `cap` once `used` bytes are taken.
    pub fn begin_round(&mut self, cap: usize, used: usize) {
        self.round_start = self.events.len();
        (self.max_bytes, self.reserved_bytes) = (cap.saturating_sub(used), cap / 8);
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.events) + self.stacks.bytes() + self.boxed_bytes
    }

    /// Whether a source that can wait should leave the rest of the queue to those that cannot.
    pub fn is_half_full(&self) -> bool {
        self.bytes() + 4 * self.reserved_bytes >= self.max_bytes
    }

    /// Whether this round has added a stack or many other events, as a round does while rings fill fast.
    pub fn is_round_large(&self) -> bool {
        let events = &self.events[self.round_start..];
        events.len() > MANY_EVENTS || events.iter().any(|it| matches!(it.body, Body::Stack(_)))
    }

    /// Adds any event but a stack.
    #[inline(always)]
    pub fn push(&mut self, event: Event) {
        if self.bytes() >= self.max_bytes
            && !matches!(event.body, Body::Missing(_) | Body::Provider(_))
        {
            return self.count_loss(Loss::QueueFullForStates, 1);
        }
        match &event.body {
            // A file is best opened before it can be deleted.
            Body::Forked { .. } | Body::Exited | Body::Found => self.is_urgent = true,
            Body::Mapped(_) => {
                (self.is_urgent, self.boxed_bytes) = (true, self.boxed_bytes + MAPPING_BYTES)
            }
            Body::Maps(text) => {
                (self.is_urgent, self.boxed_bytes) = (true, self.boxed_bytes + text.len());
            }
            Body::Provider(event) => {
                self.is_urgent |= matches!(event.report, Report::Maps(_));
                self.boxed_bytes += event.bytes();
            }
            _ => {}
        }
        self.events.push(event);
    }

    /// Adds a copy of a stack of the thread `(pid, tid)`.
    pub fn push_stack(
        &mut self,
        time_ns: u64,
        (pid, tid): (u32, u32),
        cpu: u16,
        stack: &RawSample,
    ) {
        if self.bytes() + self.reserved_bytes >= self.max_bytes {
            return self.count_loss(Loss::QueueFull, 1);
        }
        let body = Body::Stack(self.stacks.push(stack));
        self.events.push(Event { time_ns, pid, tid, cpu, body });
    }

    pub fn count_loss(&mut self, loss: Loss, count: u64) {
        let total = self.losses.entry(loss).or_default();
        *total = total.saturating_add(count);
    }

    /// What earlier sources have added in this round, in time order.
    pub fn this_round(&mut self) -> &[Event] {
        let events = &mut self.events[self.round_start..];
        events.sort_by_key(|event| event.time_ns);
        events
    }

    /// Moves everything out of `other`.
    pub fn append(&mut self, other: &mut Self) {
        for event in other.events.drain(..) {
            let Event { time_ns, pid, tid, cpu, .. } = event;
            match event.body {
                Body::Stack(at) => self.push_stack(time_ns, (pid, tid), cpu, &other.stacks.get(at)),
                _ => self.push(event),
            }
        }
        other.losses.iter().for_each(|(loss, count)| self.count_loss(*loss, *count));
        other.clear();
    }

    /// Empties the batch but keeps its memory, since fresh memory costs more than the copy into it.
    pub fn clear(&mut self) {
        self.events.clear();
        self.stacks.clear();
        self.losses.clear();
        (self.is_urgent, self.round_start, self.boxed_bytes) = (false, 0, 0);
    }
}
