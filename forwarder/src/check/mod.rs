//! Checks a private copy of part of a chunk, and turns it in place into records fit for a file.
//!
//! [`scan`] takes the ordinary records, and [`spans`] repairs the nesting where that stops.

mod scan;
mod spans;

pub(crate) use spans::ThreadSpans;

use crate::clock::Timeline;
use crate::names::Names;
use fxtrace_format::record::{EventHeader, EventKind, split_records};
use fxtrace_format::writer::decode_events;
use fxtrace_ipc::buffer::chunk::{CHUNK_WORDS, next_serial};
use fxtrace_ipc::buffer::names::OWN_CATEGORY_INDEX;
use scan::{CategorySet, Findings, Interruption, Position, Scan};
use spans::Stack;

/// Working memory for [`crate::Drain`]. One checker serves every provider, and so stays in the cache.
pub struct Checker {
    copy: Box<[u64]>,
    /// The output, when it is not simply the copy.
    rewritten: Vec<u64>,
    stack: Box<Stack>,
    categories: UsedCategories,
}

impl Default for Checker {
    fn default() -> Self {
        Self {
            copy: vec![0; CHUNK_WORDS].into(),
            rewritten: Vec::new(),
            stack: Box::default(),
            categories: UsedCategories { set: Box::new([false; _]), list: Vec::new() },
        }
    }
}

/// The categories of a run's events, apart from its ends.
struct UsedCategories {
    set: Box<CategorySet>,
    list: Vec<u16>,
}

pub(crate) struct Checked<'a> {
    pub records: &'a [u64],
    pub categories: &'a [u16],
    pub findings: Findings,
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
        categories.clear();
        rewritten.clear();
        let mut findings = Findings::default();
        findings.summary.has_only_unique_ids = true;
        let depth = stack.load(thread);
        let mut position = Position::new(words, depth, *serial, thread.last_ns);

        let (mut rest, mut is_rewritten) = (&mut copy[..words], false);
        loop {
            let scan = Scan {
                strings: names.defined(),
                timeline,
                categories: &categories.set,
                stack,
                findings: &mut findings,
            };
            let scanned = scan.run(rest, &mut position);
            let (checked, unchecked) = rest.split_at(rest.len() - position.left);
            let header = EventHeader::from_bits(unchecked.first().copied().unwrap_or_default());
            if scanned == Err(Interruption::NewCategory) && categories.add(header.category(), names)
            {
                continue;
            }
            stack.store(position.depth, thread, rest, position.last_ns);
            if categories.set[usize::from(OWN_CATEGORY_INDEX)] {
                findings.waits += count_waits(checked);
            }
            is_rewritten |= scanned.is_err();
            if is_rewritten {
                rewritten.extend_from_slice(checked);
            }
            let before_repair = rewritten.len();
            match scanned {
                Ok(()) => break,
                Err(Interruption::StrayEnd) => {
                    thread.end_out_of_order(&unchecked[..header.words()], rewritten);
                    let next = checked.len() + header.words();
                    rest = &mut rest[next..];
                }
                Err(Interruption::Malformed | Interruption::NewCategory) => {
                    // The ends that were in the rest of the chunk will never be seen.
                    thread.abandon_all(rewritten);
                    (findings.is_damaged, rest) = (true, &mut []);
                }
            }
            if let Some((repair, _)) = decode_events(&rewritten[before_repair..]).last() {
                findings.summary.last_slice = Some(repair.kind);
            }
            (position.left, position.depth) = (rest.len(), stack.load(thread));
        }
        // The scan leaves begins to be counted by their serials. Those of waits are not the program's.
        let begins = position.next_serial().wrapping_sub(*serial) / next_serial(0);
        findings.summary.events += u64::from(begins) - findings.waits;
        (*serial, findings.summary.last_ns) = (position.next_serial(), position.last_ns);
        let records = if is_rewritten { rewritten.as_slice() } else { &copy[..words] };
        Checked { records, categories: &categories.list, findings }
    }
}

fn count_waits(records: &[u64]) -> u64 {
    let headers = split_records(records).map(|record| EventHeader::from_bits(record[0]));
    let is_wait = |header: &EventHeader| {
        header.kind() == Some(EventKind::Begin) && header.category() == OWN_CATEGORY_INDEX
    };
    headers.filter(is_wait).count() as u64
}

impl UsedCategories {
    fn clear(&mut self) {
        self.list.drain(..).for_each(|index| self.set[usize::from(index)] = false);
    }

    /// Returns false if the string at `index` is not a category.
    fn add(&mut self, index: u16, names: &Names) -> bool {
        let is_category = names.is_category(index);
        if is_category {
            self.set[usize::from(index)] = true;
            self.list.push(index);
        }
        is_category
    }
}
