//! The manager's hot loop: one pass that checks each record, converts its time, and matches each end
//! with its begin.
//!
//! The loop calls nothing and keeps little, so that its state stays in registers. Anything unusual
//! interrupts it.

use super::spans::{Open, Stack};
use crate::clock::Timeline;
use crate::names::DefinedStrings;
use fxtrace_format::conventions::ALERT_SCOPE;
use fxtrace_format::conventions::ids::is_unique;
use fxtrace_format::record::{
    EventHeader, EventKind, MAX_ARGUMENTS, MAX_RECORD_WORDS, MAX_STRING_INDEX,
};
use fxtrace_format::writer::RunSummary;
use fxtrace_ipc::buffer::chunk::{
    END_WORDS, MAX_DEPTH, WRITER, WRITER_BACKDATED, end_serial, next_serial,
};

const NO_FIELDS: EventHeader = EventHeader::from_bits(0);
/// The fields of a header's low half that vary between a writer's events of one kind.
const SIZES: u32 =
    NO_FIELDS.with_words(MAX_RECORD_WORDS).with_arguments(MAX_ARGUMENTS).into_bits() as u32;
const KIND: u32 = NO_FIELDS.with_event_kind(0xf).into_bits() as u32;

/// The low half of the header of an event without arguments, inline text or a detail.
const fn plain(kind: EventKind, thread: u8) -> u32 {
    let header = EventHeader::new().with_words(END_WORDS).with_event_kind(kind as u8);
    header.with_thread(thread).into_bits() as u32
}
const BEGIN: u32 = plain(EventKind::Begin, WRITER);
const END: u32 = plain(EventKind::End, WRITER);
const INSTANT: u32 = plain(EventKind::Instant, WRITER);
const COUNTER: u32 = plain(EventKind::Counter, WRITER);
const ASYNC_BEGIN: u32 = plain(EventKind::AsyncBegin, WRITER);
const BACKDATED_BEGIN: u32 = plain(EventKind::AsyncBegin, WRITER_BACKDATED);
/// What sets the headers of two consecutive spans' ends apart.
const SERIAL_STEP: u64 = (next_serial(0) as u64) << 32;

/// A flag for each value of a header's category field.
pub(super) type CategorySet = [bool; 1 << u16::BITS];

/// What a check found, besides the records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    pub summary: RunSummary,
    pub waits: u64,
    pub has_alerts: bool,
    /// Whether a malformed record cut the run short.
    pub is_damaged: bool,
}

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
    /// How many words are not checked yet.
    pub left: usize,
    pub depth: usize,
    /// The header of the plain end that the next begin would have.
    next_end: EventHeader,
    pub last_ns: u64,
}

impl Position {
    pub fn new(words: usize, depth: usize, serial: u32, last_ns: u64) -> Self {
        let next_end = EventHeader::from_bits(u64::from(serial) << 32 | u64::from(END));
        Self { left: words, depth, next_end, last_ns }
    }

    pub fn next_serial(&self) -> u32 {
        end_serial(self.next_end)
    }

    #[inline(always)]
    fn count_begin(&mut self) {
        self.next_end = self.next_end.into_bits().wrapping_add(SERIAL_STEP).into();
    }
}

/// One pass over some words.
pub(super) struct Scan<'a> {
    pub strings: DefinedStrings,
    pub timeline: Timeline,
    pub categories: &'a CategorySet,
    pub stack: &'a mut Stack,
    pub findings: &'a mut Findings,
}

type Step<T = ()> = Result<T, Interruption>;

impl Scan<'_> {
    /// Checks the last [`Position::left`] of `words` in place.
    #[inline(never)]
    pub fn run(self, words: &mut [u64], saved: &mut Position) -> Step {
        // Copies that nothing else can see, which the compiler may keep in registers.
        let (mut scan, mut position) = (Self { ..self }, *saved);
        let checked = words.len() - position.left;
        let result = scan.records(&mut words[checked..], &mut position);
        *saved = position;
        result
    }

    #[inline(always)]
    fn records(&mut self, mut rest: &mut [u64], position: &mut Position) -> Step {
        while let [word, _, ..] = *rest {
            let (header, low) = (EventHeader::from_bits(word), word as u32);
            // Each arm is compiled for what it knows of the header.
            let known = |low| EventHeader::from_bits(word >> 32 << 32 | u64::from(low));
            let is_like = |plain: u32| (low ^ plain) & !SIZES == 0;
            if low == BEGIN && header.name() <= MAX_STRING_INDEX {
                self.begin(known(BEGIN), &mut rest, position)?;
            } else if low == END {
                self.end(known(END), take(&mut rest, END_WORDS)?, position)?;
            } else if is_like(BEGIN) {
                self.begin(header, &mut rest, position)?;
            } else if is_like(INSTANT) {
                self.instant(header, take(&mut rest, header.words())?, position)?;
            } else if is_like(COUNTER) {
                self.counter(header, take(&mut rest, header.words())?, position)?;
            } else if (low ^ ASYNC_BEGIN) & !(SIZES | KIND) == 0 {
                self.other(header, take(&mut rest, header.words())?, position)?;
            } else if is_like(BACKDATED_BEGIN) {
                self.backdated_begin(header, take(&mut rest, header.words())?, position)?;
            } else {
                return Err(Interruption::Malformed);
            }
            position.left = rest.len();
        }
        if rest.is_empty() { Ok(()) } else { Err(Interruption::Malformed) }
    }

    #[inline(always)]
    fn begin(
        &mut self,
        header: EventHeader,
        rest: &mut &mut [u64],
        position: &mut Position,
    ) -> Step {
        let record = take(rest, header.words())?;
        self.check(header, record)?;
        if position.depth >= MAX_DEPTH as usize {
            return Err(Interruption::Malformed);
        }
        self.convert_time(record, position);
        let own_end = position.next_end;
        let open = Open::new(end_serial(own_end), header, position.left);
        position.count_begin();
        // Most spans have nothing inside them, and need never be on the stack.
        if matches!(**rest, [next, _, ..] if next == own_end.into_bits()) {
            let end = take(rest, END_WORDS)?;
            end[0] = open.end_header(EventHeader::from_bits(END.into())).into();
            self.convert_time(end, position);
            self.findings.summary.last_slice = Some(EventKind::End);
            if header.words() == END_WORDS {
                self.repeats(header, end[0], rest, position);
            }
        } else {
            position.depth += 1;
            self.stack.set(position.depth, open);
            self.findings.summary.last_slice = Some(EventKind::Begin);
        }
        Ok(())
    }

    /// Takes further spans like the empty one that has just been checked, as a hot loop writes them.
    #[inline(always)]
    fn repeats(
        &self,
        begin: EventHeader,
        checked_end: u64,
        rest: &mut &mut [u64],
        position: &mut Position,
    ) {
        while let [first, _, second, _, ..] = **rest
            && (first, second) == (begin.into(), position.next_end.into())
            && let Ok(span) = take(rest, 2 * END_WORDS)
        {
            self.convert_time(span, position);
            self.convert_time(&mut span[END_WORDS..], position);
            span[END_WORDS] = checked_end;
            position.count_begin();
        }
    }

    #[inline(always)]
    fn end(&mut self, written: EventHeader, record: &mut [u64], position: &mut Position) -> Step {
        // The end's category and name will be its begin's, which are already checked.
        self.check_fields(Open::NONE.end_header(written), record)?;
        self.convert_time(record, position);
        let innermost = self.stack.get(position.depth);
        if !innermost.is_numbered(end_serial(written)) {
            return Err(Interruption::StrayEnd);
        }
        record[0] = innermost.end_header(written).into();
        position.depth -= 1;
        self.findings.summary.last_slice = Some(EventKind::End);
        Ok(())
    }

    #[inline(always)]
    fn instant(
        &mut self,
        header: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Step {
        if let ([ALERT_SCOPE, ..], _) = self.check(header, record)? {
            self.findings.has_alerts = true;
        }
        self.accept(EventKind::Instant, header, record, position)
    }

    #[inline(always)]
    fn counter(
        &mut self,
        header: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Step {
        match self.check(header, record)? {
            ([_id, ..], true) => self.accept(EventKind::Counter, header, record, position),
            _ => Err(Interruption::Malformed),
        }
    }

    /// Takes an async or flow event, or an end with arguments.
    #[inline(always)]
    fn other(&mut self, header: EventHeader, record: &mut [u64], position: &mut Position) -> Step {
        const FIRST_ASYNC: u8 = EventKind::AsyncBegin as u8;
        const FIRST_FLOW: u8 = EventKind::FlowBegin as u8;
        const LAST_FLOW: u8 = EventKind::FlowEnd as u8;
        if header.event_kind() == EventKind::End as u8 {
            return self.end(header, record, position);
        }
        // Later passes take a record's last word for its id.
        let (&[id], _) = self.check(header, record)? else { return Err(Interruption::Malformed) };
        if !is_unique(id) {
            self.findings.summary.has_only_unique_ids = false;
        }
        // The summary tells only the two families apart.
        match header.event_kind() {
            FIRST_ASYNC..FIRST_FLOW => self.accept(EventKind::AsyncBegin, header, record, position),
            FIRST_FLOW..=LAST_FLOW => self.accept(EventKind::FlowBegin, header, record, position),
            _ => Err(Interruption::Malformed),
        }
    }

    /// Takes an async begin that keeps its own time, although later events stand before it.
    #[inline(always)]
    fn backdated_begin(
        &mut self,
        written: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Step {
        let header = written.into_bits() ^ u64::from(BACKDATED_BEGIN ^ ASYNC_BEGIN);
        let time = self.timeline.nanos(record[1]);
        self.other(header.into(), record, position)?;
        (record[0], record[1]) = (header, time);
        Ok(())
    }

    /// Checks all of a record but its kind and thread. See [`EventHeader::skip_name_and_arguments`].
    #[inline(always)]
    fn check<'w>(&mut self, header: EventHeader, record: &'w [u64]) -> Step<(&'w [u64], bool)> {
        match self.categories[usize::from(header.category())] {
            true => self.check_fields(header, record),
            false => Err(Interruption::NewCategory),
        }
    }

    #[inline(always)]
    fn check_fields<'w>(
        &mut self,
        header: EventHeader,
        record: &'w [u64],
    ) -> Step<(&'w [u64], bool)> {
        let checked = header.skip_name_and_arguments(&record[2..], &self.strings);
        let (rest, traits) = checked.map_err(|_| Interruption::Malformed)?;
        if traits.has_text {
            self.findings.summary.has_text = true;
        }
        Ok((rest, traits.are_numbers))
    }

    #[inline(always)]
    fn accept(
        &mut self,
        kind: EventKind,
        header: EventHeader,
        record: &mut [u64],
        position: &mut Position,
    ) -> Step {
        self.findings.summary.add(kind, header, position.depth > 0);
        self.convert_time(record, position);
        Ok(())
    }

    /// Turns a record's ticks into nanoseconds that never go backwards in a thread.
    #[inline(always)]
    fn convert_time(&self, record: &mut [u64], position: &mut Position) {
        position.last_ns = self.timeline.nanos_from(position.last_ns, record[1]);
        record[1] = position.last_ns;
    }
}

/// Splits off a record, which has at least a header and a time.
#[inline(always)]
fn take<'w>(rest: &mut &'w mut [u64], words: usize) -> Step<&'w mut [u64]> {
    let split = std::mem::take(rest).split_at_mut_checked(words);
    let Some((record @ [_, _, ..], after)) = split else { return Err(Interruption::Malformed) };
    *rest = after;
    Ok(record)
}
