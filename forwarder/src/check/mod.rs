//! Checks a private copy of part of a chunk, and turns it in place into records fit for a file.
//!
//! This is the manager's hot loop. One pass checks each record, converts its time, and matches each end
//! with its begin. Everything unusual leaves the loop, and is dealt with in [`spans`].

mod spans;

pub(crate) use spans::ThreadSpans;

use crate::clock::Timeline;
use crate::names::Names;
use fxtrace_format::buffer::chunk::{
    CHUNK_WORDS, END_WORDS, MAX_DEPTH, WRITER, WRITER_BACKDATED, end_serial, next_serial,
};
use fxtrace_format::buffer::names::OWN_CATEGORY_INDEX;
use fxtrace_format::conventions::is_alert;
use fxtrace_format::record::{Event, EventHeader, EventKind, StringRef, record_words};
use fxtrace_format::writer::RunSummary;
use spans::{Open, Stack};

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

/// Working memory for [`crate::Drain`]. One serves every provider, and so stays in the cache.
pub struct Checker {
    copy: Box<[u64]>,
    /// The output, when it is not simply the copy.
    rewritten: Vec<u64>,
    stack: Stack,
    categories: UsedCategories,
}

impl Default for Checker {
    fn default() -> Self {
        Self {
            copy: vec![0; CHUNK_WORDS].into(),
            rewritten: Vec::new(),
            stack: Stack::default(),
            categories: UsedCategories { is_listed: vec![false; 1 << 16].into(), list: Vec::new() },
        }
    }
}

/// The program's categories that a run uses.
struct UsedCategories {
    is_listed: Box<[bool]>,
    list: Vec<u16>,
}

/// What a check found, besides the records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Findings {
    pub summary: RunSummary,
    pub waits: u64,
    pub has_alerts: bool,
    /// Whether a malformed record cut the run short.
    pub is_damaged: bool,
}

pub(crate) struct Checked<'a> {
    pub records: &'a [u64],
    pub categories: &'a [u16],
    pub findings: Findings,
}

/// Why a scan stopped before the end.
enum Interruption {
    /// A checked end of this many words is not that of the innermost span.
    StrayEnd {
        serial: u32,
        words: usize,
    },
    Malformed,
}

struct Scan<'a> {
    names: &'a Names,
    timeline: Timeline,
    stack: &'a mut Stack,
    categories: &'a mut UsedCategories,
    next_serial: u32,
    findings: Findings,
}

impl Checker {
    /// Where to put `words` words for [`Self::check`].
    pub(crate) fn copy_space(&mut self, words: usize) -> &mut [u64] {
        &mut self.copy[..words]
    }

    /// Checks the copied words. `serial` is that of the first begin, and is moved past the last.
    pub(crate) fn check(
        &mut self,
        words: usize,
        names: &Names,
        timeline: Timeline,
        thread: &mut ThreadSpans,
        serial: &mut u32,
    ) -> Checked<'_> {
        let Self { copy, rewritten, stack, categories } = self;
        categories
            .list
            .drain(..)
            .for_each(|index| categories.is_listed[usize::from(index)] = false);
        rewritten.clear();
        stack.load(thread);
        let summary = RunSummary { last_ns: thread.last_ns, ..RunSummary::default() };
        let findings = Findings { summary, ..Findings::default() };
        let mut scan = Scan { names, timeline, stack, categories, next_serial: *serial, findings };

        let (mut start, mut is_rewritten) = (0, false);
        loop {
            let rest = &mut copy[start..words];
            let (checked, interruption) = scan.run(rest);
            scan.stack.store(thread, rest, scan.findings.summary.last_ns);
            is_rewritten |= interruption.is_some();
            if is_rewritten {
                rewritten.extend_from_slice(&rest[..checked]);
            }
            let before_repair = rewritten.len();
            match interruption {
                None => break,
                Some(Interruption::StrayEnd { serial, words }) => {
                    thread.end_out_of_order(serial, &mut rest[checked..][..words], rewritten);
                    start += checked + words;
                }
                Some(Interruption::Malformed) => {
                    // The ends that were in the rest of the chunk will never be seen.
                    thread.abandon_all(rewritten);
                    (scan.findings.is_damaged, start) = (true, words);
                }
            }
            scan.account_for_repair(&rewritten[before_repair..]);
            scan.stack.load(thread);
        }
        let findings = scan.findings;
        *serial = scan.next_serial;
        let records = if is_rewritten { rewritten.as_slice() } else { &copy[..words] };
        Checked { records, categories: &categories.list, findings }
    }
}

impl Scan<'_> {
    /// Returns how many words are now checked, and why not all.
    fn run(&mut self, words: &mut [u64]) -> (usize, Option<Interruption>) {
        let mut at = 0;
        loop {
            at = self.plain_spans(words, at);
            let Some(header) = words.get(at) else { return (at, None) };
            let length = record_words(*header);
            let record = words.get_mut(at..at + length).filter(|record| record.len() >= END_WORDS);
            if let Err(interruption) =
                record.ok_or(Interruption::Malformed).and_then(|it| self.any_event(it, at))
            {
                return (at, Some(interruption));
            }
            at += length;
        }
    }

    /// Takes begins and ends of two words from `at` on, with its state in registers.
    #[inline(always)]
    fn plain_spans(&mut self, words: &mut [u64], mut at: usize) -> usize {
        let (timeline, defined) = (self.timeline, self.names.count());
        let (mut last_ns, mut serial) = (self.findings.summary.last_ns, self.next_serial);
        let mut last_slice = self.findings.summary.last_slice;
        while let Some([word, time]) = words.get_mut(at..).and_then(|rest| rest.first_chunk_mut()) {
            let header = EventHeader::from_bits(*word);
            if *word as u32 == PLAIN_END
                && let Some(open) =
                    self.stack.innermost().filter(|open| open.serial == end_serial(header))
                && self.categories.is_listed[usize::from(open.category)]
            {
                *word = open.end_header(header).into();
                self.stack.pop();
                last_slice = Some(EventKind::End);
            } else if *word as u32 == PLAIN_BEGIN
                && self.categories.is_listed[usize::from(header.category())]
                && header.name() <= defined
                && self.stack.depth() < MAX_DEPTH as usize
            {
                self.stack.push(Open::new(serial, header, at));
                serial = next_serial(serial);
                last_slice = Some(EventKind::Begin);
            } else {
                break;
            }
            last_ns = last_ns.max(timeline.nanos(*time));
            *time = last_ns;
            at += END_WORDS;
        }
        let summary = &mut self.findings.summary;
        summary.events += u64::from(serial.wrapping_sub(self.next_serial) / next_serial(0));
        (summary.last_ns, summary.last_slice, self.next_serial) = (last_ns, last_slice, serial);
        at
    }

    #[inline(always)]
    fn any_event(&mut self, record: &mut [u64], at: usize) -> Result<(), Interruption> {
        let written = EventHeader::from_bits(record[0]);
        let kind = written.kind().ok_or(Interruption::Malformed)?;
        let is_backdated = kind == EventKind::AsyncBegin && written.thread() == WRITER_BACKDATED;
        let ended = self.stack.innermost().filter(|open| open.serial == end_serial(written));
        let header = match kind {
            EventKind::End => ended.unwrap_or(Open::UNKNOWN).end_header(written),
            _ if is_backdated => written.with_thread(WRITER),
            _ => written,
        };
        record[0] = header.into();

        let Ok(Some(event)) = Event::decode(record, self.names) else {
            return Err(Interruption::Malformed);
        };
        let is_sound = match kind {
            EventKind::Complete => false,
            EventKind::Begin => self.stack.depth() < MAX_DEPTH as usize,
            EventKind::Counter => event.arguments.iter().all(|it| it.value.as_number().is_some()),
            _ => true,
        };
        if !is_sound || header.thread() != WRITER || !self.use_category(event.category) {
            return Err(Interruption::Malformed);
        }
        self.findings.has_alerts |= is_alert(&event);

        let summary = &mut self.findings.summary;
        let time = self.timeline.nanos(record[1]);
        summary.last_ns = summary.last_ns.max(time);
        record[1] = if is_backdated { time } else { summary.last_ns };
        match kind {
            EventKind::Begin => {
                self.stack.push(Open::new(self.next_serial, header, at));
                self.next_serial = next_serial(self.next_serial);
                self.findings.waits += u64::from(header.category() == OWN_CATEGORY_INDEX);
            }
            EventKind::End if ended.is_some() => self.stack.pop(),
            EventKind::End => {
                return Err(Interruption::StrayEnd {
                    serial: end_serial(written),
                    words: record.len(),
                });
            }
            _ => {}
        }
        summary.add(kind, header);
        Ok(())
    }

    /// Lists a category as used, if it is one.
    #[inline(always)]
    fn use_category(&mut self, category: StringRef) -> bool {
        let StringRef::Index(index) = category else { return false };
        self.categories.is_listed[usize::from(index)] || self.list_category(index)
    }

    #[cold]
    fn list_category(&mut self, index: u16) -> bool {
        let is_category = self.names.is_category(index);
        // Waits stay off the list, and so off the plain path, where they would count as events.
        if is_category && index != OWN_CATEGORY_INDEX {
            self.categories.is_listed[usize::from(index)] = true;
            self.categories.list.push(index);
        }
        is_category
    }

    fn account_for_repair(&mut self, records: &[u64]) {
        for (event, _) in fxtrace_format::writer::decode_events(records) {
            self.use_category(event.category);
            self.findings.summary.last_slice = Some(event.kind);
        }
    }
}
