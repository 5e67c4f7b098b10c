//! Each thread's open spans, and the repairs that keep them nested.

use fxtrace_format::conventions::{CONTINUED_ARGUMENT, END_LOST_ARGUMENT};
use fxtrace_format::record::{
    AnyRefs, Argument, Arguments, Event, EventHeader, EventKind, MAX_STRING_INDEX, StringRef,
    Value, record_words, split_records,
};
use fxtrace_format::writer::{OpenSpans, decode_events};
use fxtrace_ipc::buffer::chunk::{MAX_DEPTH, end_serial};

/// A longer begin is remembered without its arguments, which bounds a thread's state.
const MAX_REMEMBERED_WORDS: usize = 64;
const MAX_REMEMBERED_NAME_BYTES: usize = 256;
/// Once repairs have grown one run to this size, spans are ended but no longer continued.
const MAX_REWRITTEN_WORDS: usize = 1 << 21;

/// An open span, as the hot loop needs it.
#[derive(Clone, Copy)]
pub(super) struct Open {
    /// Wider than a serial, so that no end can name [`Self::NONE`].
    serial: u64,
    /// The upper half of its end's header: its category, and its name unless that is inline.
    label: u32,
    /// How far from the end of the words being scanned its begin starts, or [`Self::EARLIER`].
    from_end: u32,
}

impl Open {
    const EARLIER: u32 = u32::MAX;
    /// No span.
    pub const NONE: Self = Self { serial: u64::MAX, label: 0, from_end: Self::EARLIER };

    #[inline(always)]
    pub fn new(serial: u32, begin: EventHeader, from_end: usize) -> Self {
        let both = (begin.into_bits() >> 32) as u32;
        let label = if begin.name() <= MAX_STRING_INDEX { both } else { begin.category().into() };
        Self { serial: serial.into(), label, from_end: from_end as u32 }
    }

    #[inline(always)]
    pub fn is_numbered(self, serial: u32) -> bool {
        self.serial == u64::from(serial)
    }

    /// `end` with this span's category and name in place of its serial.
    #[inline(always)]
    pub fn end_header(self, end: EventHeader) -> EventHeader {
        EventHeader::from_bits(u64::from(self.label) << 32 | u64::from(end.into_bits() as u32))
    }
}

/// A thread's open spans during a scan, by depth. Depth 0 holds [`Open::NONE`]. The size is a power
/// of two, so that no access needs a bounds check.
pub(super) struct Stack([Open; Self::CAPACITY]);

impl Default for Stack {
    fn default() -> Self {
        Self([Open::NONE; _])
    }
}

impl Stack {
    const CAPACITY: usize = (MAX_DEPTH as usize + 1).next_power_of_two();

    #[inline(always)]
    pub fn get(&self, depth: usize) -> Open {
        self.0[depth % Self::CAPACITY]
    }

    #[inline(always)]
    pub fn set(&mut self, depth: usize, open: Open) {
        self.0[depth % Self::CAPACITY] = open;
    }

    /// Takes the spans from `thread`, and returns their number.
    pub fn load(&mut self, thread: &ThreadSpans) -> usize {
        let spans = thread.serials.iter().zip(split_records(&thread.begins));
        for (depth, (serial, begin)) in (1..).zip(spans) {
            let open = Open::new(*serial, EventHeader::from_bits(begin[0]), 0);
            self.set(depth, Open { from_end: Open::EARLIER, ..open });
        }
        thread.serials.len()
    }

    /// Saves `depth` spans to `thread`, with copies of the begins that are in `scanned`.
    pub fn store(&self, depth: usize, thread: &mut ThreadSpans, scanned: &[u64], last_ns: u64) {
        thread.last_ns = last_ns;
        let spans = &self.0[1..=depth];
        let kept = spans.iter().take_while(|open| open.from_end == Open::EARLIER).count();
        if kept == spans.len() && kept == thread.serials.len() {
            return;
        }
        let mut begins = thread.outermost(kept).to_vec();
        for open in &spans[kept..] {
            let begin = &scanned[scanned.len() - open.from_end as usize..];
            remember(&begin[..record_words(begin[0])], &mut begins);
        }
        thread.begins = begins.into();
        thread.serials.clear();
        thread.serials.extend(spans.iter().map(|open| open.serial as u32));
    }
}

fn remember(begin: &[u64], out: &mut Vec<u64>) {
    if begin.len() <= MAX_REMEMBERED_WORDS {
        out.extend_from_slice(begin);
    } else if let Ok(Some(event)) = Event::decode(begin, &AnyRefs) {
        let name = event.name.cut(MAX_REMEMBERED_NAME_BYTES);
        Event { name, arguments: Arguments::NONE, ..event }.write(out);
    }
}

/// What is known of a thread between its runs.
#[derive(Default)]
pub(crate) struct ThreadSpans {
    pub begins: OpenSpans,
    serials: Vec<u32>,
    pub last_ns: u64,
    /// What out-of-order ends have cost, as a number of checked words that would cost the same.
    pub repair_work: usize,
}

impl ThreadSpans {
    /// Writes an end that is not the innermost span's. The spans inside it end too, and are continued
    /// after it. An end whose begin was never seen is left out.
    pub(super) fn end_out_of_order(&mut self, end: &[u64], out: &mut Vec<u64>) {
        let header = EventHeader::from_bits(end[0]);
        let serial = end_serial(header);
        self.repair_work += self.serials.len() + self.begins.len() / 8;
        let Some(depth) = self.serials.iter().rposition(|open| *open == serial) else { return };
        let begins = self.begins.clone();
        let spans: Vec<_> = decode_events(&begins).skip(depth).collect();
        let Some(((_, ended), inner)) = spans.split_first() else { return };
        inner.iter().rev().for_each(|(begin, _)| self.end_now(begin, &[], out));
        let open = Open::new(serial, EventHeader::from_bits(ended[0]), 0);
        out.push(open.end_header(header).into());
        out.extend_from_slice(&end[1..]);

        let mut begins = self.outermost(depth).to_vec();
        self.serials.remove(depth);
        if out.len() > MAX_REWRITTEN_WORDS {
            self.serials.truncate(depth);
        }
        for (begin, _) in &inner[..self.serials.len() - depth] {
            let (flag, start) = ([Argument::new(CONTINUED_ARGUMENT, Value::Bool(true))], out.len());
            Event { timestamp: self.last_ns, arguments: Arguments::new(&flag), ..*begin }
                .write(out);
            begins.extend_from_slice(&out[start..]);
        }
        self.begins = begins.into();
    }

    /// Ends every open span now, marked as having lost its real end.
    pub(super) fn abandon_all(&mut self, out: &mut Vec<u64>) {
        let begins = std::mem::take(&mut self.begins);
        for (begin, _) in decode_events(&begins).collect::<Vec<_>>().iter().rev() {
            self.end_now(begin, &[Argument::new(END_LOST_ARGUMENT, Value::Bool(true))], out);
        }
        self.serials.clear();
    }

    fn end_now(&self, begin: &Event, arguments: &[Argument], out: &mut Vec<u64>) {
        let end = Event::new(
            EventKind::End,
            self.last_ns,
            begin.thread,
            begin.category,
            StringRef::EMPTY,
        );
        Event { arguments: Arguments::new(arguments), ..end }.write(out);
    }

    fn outermost(&self, count: usize) -> &[u64] {
        &self.begins[..split_records(&self.begins).take(count).map(<[u64]>::len).sum()]
    }
}
