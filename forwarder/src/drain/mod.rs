//! Reads one provider's buffer.

mod drained;
mod drops;
mod own_track;
mod writer;

pub use drained::Drained;
pub use own_track::OwnTrack;
pub use writer::TidResolver;

use crate::check::Checker;
use crate::clock::{Calibration, Timeline};
use crate::mapped::MappedBuffer;
use crate::names::Names;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, Run};
use fxtrace_ipc::buffer::chunk::CHUNK_WORDS;
use fxtrace_ipc::buffer::handover::{Owner, PAGE_WORDS};
use fxtrace_ipc::buffer::{Header, SLOTS};
use fxtrace_ipc::clock::Clock;
use rustc_hash::FxHashMap;
use rustix::thread::futex;
use std::borrow::Cow;
use std::sync::atomic::Ordering::*;
use writer::Writer;

/// One call of [`Drain::read`] stops after about this much, so that no provider starves the others.
const TURN_WORDS: usize = (4 << 20) / WORD_BYTES;
/// What visiting a chunk counts as, however little it holds.
const MIN_RUN_WORDS: usize = 32;
/// Every live writer holds a chunk, so only a provider that lies has more.
const MAX_WRITERS: usize = 2 * SLOTS;
/// The most that is remembered of a provider's open spans. Past it, a writer's spans are given up.
const MAX_OPEN_WORDS: usize = (32 << 20) / WORD_BYTES;
/// What a new writer counts as, since finding its thread takes system calls.
const NEW_WRITER_WORDS: usize = 512;

/// How far a chunk has been read.
#[derive(Clone, Copy)]
struct Reading {
    ticket: u64,
    owner: Owner,
    words: usize,
    next_serial: u32,
    is_damaged: bool,
}

/// The manager's end of one provider's buffer.
pub struct Drain {
    buffer: MappedBuffer,
    clock: Clock,
    clock_offset_ns: i64,
    names: Names,
    resolve_tid: TidResolver,
    writers: FxHashMap<u32, Writer>,
    /// The size of all writers' open spans.
    open_words: usize,
    /// By slot.
    readings: Vec<Option<Reading>>,
    listed: Vec<(u64, usize)>,
}

impl Drain {
    /// Takes over a buffer, which may be in any state.
    pub fn new(
        buffer: MappedBuffer,
        provider: Provider,
        clock: Clock,
        resolve_tid: TidResolver,
    ) -> Self {
        let mut names = Names::new(provider);
        names.refresh(&buffer);
        let (writers, readings, listed) = Default::default();
        Self {
            buffer,
            clock,
            clock_offset_ns: 0,
            names,
            resolve_tid,
            writers,
            open_words: 0,
            readings,
            listed,
        }
    }

    /// The provider and its strings.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// Reads the strings defined since the last read.
    pub fn refresh_names(&mut self) {
        self.names.refresh(&self.buffer);
    }

    /// The buffer.
    pub fn buffer(&self) -> &MappedBuffer {
        &self.buffer
    }

    /// The buffer's header.
    pub fn header(&self) -> &Header {
        &self.buffer.header
    }

    /// Goes on in a buffer that the provider has just made. Its names continue those read so far.
    pub fn replace_buffer(&mut self, buffer: MappedBuffer) {
        self.buffer = buffer;
        self.readings.clear();
        self.names.refresh(&self.buffer);
    }

    /// Says how far the provider's time namespace puts its clock ahead.
    pub fn set_clock_offset(&mut self, offset_ns: i64) {
        self.clock_offset_ns = if self.clock == Clock::Boottime { offset_ns } else { 0 };
    }

    /// When the provider called `exit`, if it has.
    pub fn exit_time_ns(&self, calibration: &Calibration) -> Option<u64> {
        let ticks = Some(self.header().exit_ticks.load(Relaxed)).filter(|ticks| *ticks != 0)?;
        Some(self.timeline(calibration).nanos(ticks))
    }

    fn timeline(&self, calibration: &Calibration) -> Timeline {
        calibration.timeline(self.clock).ahead_by(self.clock_offset_ns)
    }

    /// Says how much may await the manager, and whether writers wait once it does.
    pub fn configure(&self, backlog_bytes: u64, waits: bool) {
        let pages = backlog_bytes / (PAGE_WORDS * WORD_BYTES) as u64;
        self.header().backlog_limit.store(pages.try_into().unwrap_or(u32::MAX), Relaxed);
        self.header().waits.store(waits.into(), Relaxed);
        self.show_progress();
    }

    /// Tells writers that the manager is alive, so that those waiting for room look again or wait on.
    pub fn show_progress(&self) {
        // SeqCst pairs with the writer's store to `has_waiters` and its load of `progress`.
        self.header().progress.fetch_add(1, SeqCst);
        if self.header().has_waiters.swap(0, SeqCst) != 0 {
            let _ = futex::wake(
                &self.header().progress,
                futex::Flags::empty(),
                i32::MAX.cast_unsigned(),
            );
        }
    }

    /// Whether a third of what may await the manager does. Writers wake the manager at a quarter or less.
    pub fn is_falling_behind(&self) -> bool {
        self.buffer.slots().backlog() > self.header().backlog_limit.load(Relaxed) / 3
    }

    /// Marks everything written so far, for [`Self::read`].
    pub fn mark(&self) -> u64 {
        self.buffer.slots().ticket_limit()
    }

    /// Delivers what the chunks up to `mark` hold. Returns whether its turn ended before that.
    pub fn read(
        &mut self,
        mark: u64,
        checker: &mut Checker,
        calibration: &Calibration,
        mut deliver: impl FnMut(&Names, Drained),
    ) -> bool {
        let mut listed = std::mem::take(&mut self.listed);
        self.buffer.slots().list(mark, &mut listed);
        let mut work = 0;
        for (ticket, slot) in &listed {
            work += self.read_chunk(*ticket, *slot, checker, calibration, &mut deliver);
            if work > TURN_WORDS {
                break;
            }
        }
        self.listed = listed;
        self.names.refresh(&self.buffer);
        self.read_drops(calibration, &mut deliver);
        work > TURN_WORDS
    }

    /// A run without records for each thread that has open spans, to start a recording with.
    pub fn open_spans(&self) -> impl Iterator<Item = Run<'static>> {
        let shared = self.writers.values().filter(|writer| writer.addressee.is_none());
        shared
            .filter(|writer| !writer.spans.begins.is_empty())
            .map(|writer| writer.empty_run(&self.names))
    }

    /// Returns how much work it was, in words.
    fn read_chunk(
        &mut self,
        ticket: u64,
        slot: usize,
        checker: &mut Checker,
        calibration: &Calibration,
        deliver: &mut impl FnMut(&Names, Drained),
    ) -> usize {
        let slots = self.buffer.slots();
        let (descriptor, progress) = (&slots.descriptors[slot], slots.progress(slot));
        self.readings.resize(self.readings.len().max(slot + 1), None);
        let mut reading =
            self.readings[slot].filter(|it| it.ticket == ticket).unwrap_or_else(|| {
                let owner = descriptor.owner();
                Reading {
                    ticket,
                    owner,
                    words: 0,
                    next_serial: owner.first_serial,
                    is_damaged: false,
                }
            });
        let is_new = progress.committed != reading.words && !reading.is_damaged;
        if !is_new && !progress.is_full {
            return 0;
        }

        let owner = reading.owner;
        let is_plausible = (reading.words..=CHUNK_WORDS).contains(&progress.committed)
            && self.open_words <= MAX_OPEN_WORDS;
        let mut words = if is_new && is_plausible { progress.committed - reading.words } else { 0 };
        self.buffer.copy_chunk(slot, reading.words, checker.copy_space(words));
        if is_new && !is_plausible {
            // One zero is a malformed record, which ends the writer's spans as any other does.
            words = 1;
            checker.copy_space(words).fill(0);
        }
        let name = descriptor.name();
        if progress.is_full {
            slots.release(slot);
            self.show_progress();
        }
        // Names are published before the events that use them.
        self.names.refresh(&self.buffer);

        let mut work = MIN_RUN_WORDS;
        let mut is_damaged = true;
        if self.writers.len() < MAX_WRITERS || self.writers.contains_key(&owner.writer) {
            let timeline = self.timeline(calibration);
            let writer = self.writers.entry(owner.writer).or_insert_with(|| {
                work += NEW_WRITER_WORDS;
                Writer::new(owner, &mut self.resolve_tid)
            });
            if *writer.name != *name {
                writer.name = name.into();
            }
            let before = writer.empty_run(&self.names);
            let checked = checker.check(
                words,
                &self.names,
                timeline,
                &mut writer.spans,
                &mut reading.next_serial,
            );
            let (findings, categories, addressee) =
                (checked.findings, checked.categories, writer.addressee);
            let run = &Run {
                records: Cow::Borrowed(checked.records),
                open_after: writer.spans.begins.clone(),
                summary: findings.summary,
                is_last: progress.is_last,
                ..before
            };
            let (waits, has_alerts) = (findings.waits, findings.has_alerts);
            deliver(&self.names, Drained::Run { run, addressee, categories, waits, has_alerts });
            work +=
                words.max(checked.records.len()) + std::mem::take(&mut writer.spans.repair_work);
            self.open_words -= run.open_before.len();
            self.open_words += if run.is_last { 0 } else { run.open_after.len() };
            is_damaged = findings.is_damaged;
        }
        if is_damaged && !reading.is_damaged {
            deliver(&self.names, Drained::Malformed { time_ns: calibration.now_ns() });
        }
        if progress.is_last {
            self.writers.remove(&owner.writer);
        }
        reading.words += words;
        reading.is_damaged |= is_damaged;
        self.readings[slot] = Some(reading).filter(|_| !progress.is_full);
        work
    }
}
