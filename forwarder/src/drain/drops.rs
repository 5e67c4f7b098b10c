//! Counts the events of a provider that no recording will get.

use super::{Drain, Drained};
use crate::check::Checker;
use crate::clock::Calibration;
use crate::names::Names;
use crate::tally::DropCause;
use fxtrace_format::record::{EventHeader, split_records};
use fxtrace_format::writer::RunSummary;
use fxtrace_ipc::buffer::chunk::CHUNK_WORDS;
use fxtrace_ipc::buffer::{DropReason, Dropped, MAX_RECORDINGS};
use rustc_hash::FxHashMap;

impl Drain {
    /// Delivers, as dropped, the events that have not been read. They stay in the buffer.
    pub fn count_unread(
        &mut self,
        checker: &mut Checker,
        time_ns: u64,
        mut deliver: impl FnMut(&Names, Drained),
    ) {
        let (slots, mut counts) = (self.buffer.slots(), FxHashMap::<Dropped, u64>::default());
        slots.list(slots.ticket_limit(), &mut self.listed);
        for &(ticket, slot) in &self.listed {
            let reading =
                self.readings.get(slot).copied().flatten().filter(|it| it.ticket == ticket);
            let read = reading.map_or(0, |reading| reading.words).min(CHUNK_WORDS);
            let unread = slots.progress(slot).committed.min(CHUNK_WORDS).saturating_sub(read);
            let (copy, addressee) =
                (checker.copy_space(unread), slots.descriptors[slot].owner().recording);
            self.buffer.copy_chunk(slot, read, copy);
            for header in split_records(copy).map(|record| EventHeader::from_bits(record[0])) {
                let whose = match addressee {
                    0 => Dropped::Category(header.category()),
                    _ => Dropped::Addressed(addressee % MAX_RECORDINGS as u32),
                };
                if header.kind().is_some_and(|kind| RunSummary::is_counted(kind, header)) {
                    *counts.entry(whose).or_default() += 1;
                }
            }
        }
        for (whose, count) in counts {
            deliver(
                &self.names,
                Drained::Dropped { whose, count, cause: DropCause::Unread, time_ns },
            );
        }
    }

    /// Delivers what the provider has counted since the last call.
    pub(super) fn read_drops(
        &mut self,
        calibration: &Calibration,
        deliver: &mut impl FnMut(&Names, Drained),
    ) {
        let Some((ticks, reason)) = self.buffer.take_last_drop() else { return };
        let cause = match reason {
            DropReason::BufferFull => DropCause::ProviderBufferFull,
            DropReason::Reentered => DropCause::Reentered,
            DropReason::TooDeep => DropCause::TooDeep,
            DropReason::TooManyThreads => DropCause::TooManyThreads,
            DropReason::NoMemory => DropCause::NoMemory,
        };
        // A category is defined before its first drop.
        self.names.refresh(&self.buffer);
        let time_ns = self.timeline(calibration).nanos(ticks);
        let categories = self.names.categories().map(|category| category.index).chain([0]);
        for whose in categories
            .map(Dropped::Category)
            .chain((0..MAX_RECORDINGS as u32).map(Dropped::Addressed))
        {
            if let count @ 1.. = self.buffer.take_drops(whose) {
                deliver(&self.names, Drained::Dropped { whose, count, cause, time_ns });
            }
        }
    }
}
