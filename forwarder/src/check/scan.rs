//! The manager's hot loop: one pass that checks each record, converts its time, and matches each end
//! with its begin.
//!
//! The loop calls nothing, so that its state stays in registers. Anything unusual interrupts it.

use super::spans::{Open, Stack};
use super::{CategorySet, Findings};
use crate::clock::Timeline;
use crate::names::Names;
use fxtrace_format::buffer::chunk::{
    END_WORDS, MAX_DEPTH, WRITER, WRITER_BACKDATED, end_serial, next_serial,
};
use fxtrace_format::buffer::names::OWN_CATEGORY_INDEX;
use fxtrace_format::conventions::is_alert;
use fxtrace_format::record::{
    Arguments, Event, EventHeader, EventKind, MAX_ARGUMENTS, MAX_RECORD_WORDS,
};

/// The fields of a header's low half that vary between a writer's events of one kind.
const SIZES: u32 =
    NO_FIELDS.with_words(MAX_RECORD_WORDS).with_arguments(MAX_ARGUMENTS).into_bits() as u32;
const CATEGORY: u64 = NO_FIELDS.with_category(u16::MAX).into_bits();
const NO_FIELDS: EventHeader = EventHeader::from_bits(0);

/// The low half of the header of a begin or end without arguments or inline text.
const fn plain(kind: EventKind) -> u32 {
    EventHeader::new()
        .with_words(END_WORDS)
        .with_event_kind(kind as u8)
        .with_thread(WRITER)
        .into_bits() as u32
}
const PLAIN_BEGIN: u32 = plain(EventKind::Begin);
const PLAIN_END: u32 = plain(EventKind::End);

/// Why a scan stopped before the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interruption {
    /// The record, which is untouched, has a category that is not in the set.
    NewCategory,
    /// The record is a checked end, but not that of the innermost span. It still holds its serial.
    StrayEnd,
    Malformed,
}

/// How far a scan has come.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// How many words are checked.
    pub at: usize,
    pub depth: usize,
    pub next_serial: u32,
    pub last_ns: u64,
}

/// One pass over some words.
pub(super) struct Scan<'a> {
    pub names: &'a Names,
    pub timeline: Timeline,
    pub categories: &'a CategorySet,
    pub stack: &'a mut Stack,
    pub findings: &'a mut Findings,
}

impl Scan<'_> {
    /// Checks `words` in place, from `saved` on.
    #[inline(never)]
    pub fn run(self, words: &mut [u64], saved: &mut Position) -> Result<(), Interruption> {
        // Copies that nothing else can see, which the compiler may keep in registers.
        let (mut scan, mut position) = (Self { ..self }, *saved);
        let result = scan.records(words, &mut position);
        *saved = position;
        result
    }

    #[inline(always)]
    fn records(&mut self, words: &mut [u64], position: &mut Position) -> Result<(), Interruption> {
        let mut rest = words.get_mut(position.at..).unwrap_or_default();
        while let [word, _, ..] = *rest {
            let (header, low) = (EventHeader::from_bits(word), word as u32);
            // Each arm is compiled for what it knows of the header.
            let known = |low| EventHeader::from_bits(word >> 32 << 32 | u64::from(low));
            if low == PLAIN_END {
                self.end(known(PLAIN_END), take(&mut rest, END_WORDS)?, position)?;
            } else if low == PLAIN_BEGIN {
                self.event(
                    EventKind::Begin,
                    known(PLAIN_BEGIN),
                    take(&mut rest, END_WORDS)?,
                    position,
                )?;
            } else if low & !SIZES == PLAIN_BEGIN & !SIZES {
                self.event(EventKind::Begin, header, take(&mut rest, header.words())?, position)?;
            } else {
                self.other(header, take(&mut rest, header.words())?, position)?;
            }
        }
        if rest.is_empty() { Ok(()) } else { Err(Interruption::Malformed) }
    }

    /// Takes any record but a writer's begin.
    #[inline(always)]
    fn other(
        &mut self,
        header: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Result<(), Interruption> {
        match (header.kind(), header.thread()) {
            (Some(EventKind::Instant), WRITER) => {
                self.event(EventKind::Instant, header, record, position)
            }
            (Some(EventKind::End), WRITER) => self.end(header, record, position),
            (Some(EventKind::Begin | EventKind::Complete), _) => Err(Interruption::Malformed),
            (Some(kind), WRITER) => self.event(kind, header, record, position),
            (Some(EventKind::AsyncBegin), WRITER_BACKDATED) => {
                self.backdated_begin(header, record, position)
            }
            _ => Err(Interruption::Malformed),
        }
    }

    /// Takes an event that is not an end.
    #[inline(always)]
    fn event(
        &mut self,
        kind: EventKind,
        header: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Result<(), Interruption> {
        if !self.categories[usize::from(header.category())] {
            return Err(Interruption::NewCategory);
        }
        let event = self.decode(kind, header, record)?;
        let is_sound = match kind {
            EventKind::Begin => position.depth < MAX_DEPTH as usize,
            EventKind::Counter => are_numbers(event.arguments),
            _ => true,
        };
        if !is_sound {
            return Err(Interruption::Malformed);
        }
        if is_alert(&event) {
            self.findings.has_alerts = true;
        }
        self.convert_time(record, position);
        if kind == EventKind::Begin {
            position.depth += 1;
            self.stack.set(position.depth, Open::new(position.next_serial, header, position.at));
            position.next_serial = next_serial(position.next_serial);
            if header.category() == OWN_CATEGORY_INDEX {
                std::hint::cold_path();
                self.findings.waits += 1;
            }
        }
        self.step_over(kind, header, position);
        Ok(())
    }

    /// Takes an async begin that keeps its own time, although later events stand before it.
    #[inline(always)]
    fn backdated_begin(
        &mut self,
        written: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Result<(), Interruption> {
        let header = of_writer(written.into_bits());
        let time = self.timeline.nanos(record[1]);
        self.event(EventKind::AsyncBegin, header.into(), record, position)?;
        (record[0], record[1]) = (header, time);
        Ok(())
    }

    #[inline(always)]
    fn end(
        &mut self,
        written: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Result<(), Interruption> {
        // Its name will be its begin's, which is already checked.
        self.decode(EventKind::End, Open::NONE.end_header(written), record)?;
        self.convert_time(record, position);
        let innermost = self.stack.get(position.depth);
        if !innermost.is_numbered(end_serial(written)) {
            return Err(Interruption::StrayEnd);
        }
        record[0] = innermost.end_header(written).into();
        position.depth -= 1;
        self.step_over(EventKind::End, written, position);
        Ok(())
    }

    /// Checks a record as if it had this `header`. The category and the thread are checked already.
    #[inline(always)]
    fn decode<'w>(
        &self,
        kind: EventKind,
        header: EventHeader,
        record: &'w [u64],
    ) -> Result<Event<'w>, Interruption> {
        let header = of_writer(header.into_bits() & !CATEGORY);
        Event::decode_parts(kind, header.into(), &record[1..], self.names)
            .map_err(|_| Interruption::Malformed)
    }

    /// Turns a record's ticks into nanoseconds that never go backwards in a thread.
    #[inline(always)]
    fn convert_time(&self, record: &mut [u64], position: &mut Position) {
        position.last_ns = position.last_ns.max(self.timeline.nanos(record[1]));
        record[1] = position.last_ns;
    }

    #[inline(always)]
    fn step_over(&mut self, kind: EventKind, header: EventHeader, position: &mut Position) {
        self.findings.summary.add(kind, header);
        position.at += header.words();
    }
}

/// Splits off a record, which has at least a header and a time.
#[inline(always)]
fn take<'w>(rest: &mut &'w mut [u64], words: usize) -> Result<&'w mut [u64], Interruption> {
    let split = std::mem::take(rest).split_at_mut_checked(words);
    let Some((record @ [_, _, ..], after)) = split else { return Err(Interruption::Malformed) };
    *rest = after;
    Ok(record)
}

/// `header` with the thread reference [`WRITER`]. The setter would be a call without LTO.
#[inline(always)]
fn of_writer(header: u64) -> u64 {
    header & !const { NO_FIELDS.with_thread(u8::MAX).into_bits() }
        | const { NO_FIELDS.with_thread(WRITER).into_bits() }
}

#[inline(always)]
fn are_numbers(arguments: Arguments) -> bool {
    for argument in arguments.iter() {
        if argument.value.as_number().is_none() {
            return false;
        }
    }
    true
}
