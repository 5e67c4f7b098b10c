//! Several traces as one.
//!
//! Traces from one boot of one host, a *machine*, share a clock and ids, and may repeat each other.
//! Different machines are aligned by wall clock, and their ids are kept apart.

mod machines;
mod part;
mod repeats;

use crate::error::Result;
use crate::events;
use crate::input::{Input, Scan, Visitor};
use crate::output::Output;
use crate::rewriter::{Rewriter, Written, time_and_thread};
use crate::timeline::Timeline;
use fxtrace_format::conventions as own;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, KernelObject, Record, StringRef, Value,
};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};
use machines::Machine;
use part::{Extent, Part};
use repeats::Repeats;

/// What a merge did.
#[derive(Debug, Default)]
pub struct Merged {
    /// The result.
    pub written: Written,
    /// How many events, samples and switches stood in several inputs, and were written once.
    pub repeated: u64,
    /// How many pids and tids were changed.
    pub renumbered: usize,
    /// The inputs that give no wall-clock time, and so keep their own timestamps.
    pub unaligned: Vec<String>,
    /// What was read of each input.
    pub scans: Vec<Scan>,
}

/// Writes all of `inputs`, which may be in any order.
pub fn merge(inputs: Vec<Input>, output: Output) -> Result<Merged> {
    let (mut merged, mut parts) = (Merged::default(), Vec::new());
    let mut has_uncounted_loss = false;
    for mut input in inputs {
        input.spool(u64::MAX)?;

        let mut timeline = Timeline::new(input);
        let (extent, outline) = timeline.analyse(Extent::default)?;
        merged
            .unaligned
            .extend(outline.process_table.origin.is_none().then(|| outline.scan.name.clone()));
        has_uncounted_loss |= outline.has_uncounted_loss();
        merged.scans.push(outline.scan);
        parts.push(Part { timeline, process_table: outline.process_table, extent });
    }
    let (origin, machines) = machines::arrange(parts);
    let mut out = Rewriter::new(origin.as_ref(), output);
    if has_uncounted_loss {
        out.writer.write_uncounted_loss();
    }
    for (machine, mut parts) in machines {
        merged.renumbered += machine.renumbered();
        parts.iter_mut().for_each(|part| machine.write_names(part, &mut out));
        let mut repeats = (parts.len() > 1).then(Repeats::default);
        let mut parts = parts.into_iter().peekable();
        while let Some(mut part) = parts.next() {
            out.count_refused(part.timeline.left_out());
            let next_time = parts.peek().and_then(|next| next.extent.first_time);
            if let Some(repeats) = &mut repeats {
                repeats.start_part(next_time);
            }
            part.timeline.input().scan(&mut Copier {
                machine: &machine,
                repeats: &mut repeats,
                out: &mut out,
            })?;
        }
        merged.repeated += repeats.map_or(0, |repeats| repeats.count);
    }
    Ok(Merged { written: out.finish()?, ..merged })
}

struct Copier<'a> {
    machine: &'a Machine,
    repeats: &'a mut Option<Repeats>,
    out: &'a mut Rewriter,
}

impl Copier<'_> {
    fn is_repeat(&mut self, time: u64, what: impl std::hash::Hash) -> bool {
        self.repeats.as_mut().is_some_and(|repeats| repeats.has(time, what))
    }

    fn write(&mut self, event: &Event, tables: &Tables) {
        let machine = self.machine;
        let mut storage = events::NO_ARGUMENTS;
        let is_trigger =
            event.kind == EventKind::Instant && tables.bytes(event.name) == own::TRIGGER.as_bytes();
        let mut moved = events::detached(event, tables, &mut storage, |argument| {
            let (StringRef::Inline(name), Some(number)) = (argument.name, argument.value.as_u64())
            else {
                return;
            };
            if [own::TASK_ARGUMENT, own::PARENT_ARGUMENT, own::FOLLOWS_FROM]
                .map(str::as_bytes)
                .contains(&name)
            {
                argument.value = Value::U64(machine.id(number));
            } else if is_trigger && name == own::TRIGGER_BEGIN_ARGUMENT.as_bytes() {
                argument.value = Value::U64(machine.time(number));
            }
        });
        moved.timestamp = machine.time(moved.timestamp);
        moved.thread = machine.thread(tables.thread(event.thread)).into();
        moved.detail = match event.kind {
            EventKind::Complete => machine.time(moved.detail),
            kind if kind.is_async() || kind.is_flow() => machine.id(moved.detail),
            _ => moved.detail,
        };
        self.out.event(&moved, &Tables::default());
    }
}

impl Visitor for Copier<'_> {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        if let Some(repeats) = self.repeats {
            let Some(lost) = repeats.admit(event, tables) else { return };
            let flag = [Argument::new(own::END_LOST_ARGUMENT, Value::Bool(true))];
            let end = Event::new(EventKind::End, lost.time, tables.thread(event.thread), "", "");
            for _ in 0..lost.count {
                self.write(&Event { arguments: Arguments::new(&flag), ..end }, &Tables::default());
            }
        }
        self.write(event, tables);
    }

    fn record(&mut self, entry: &Entry) {
        let (mut record, tables, machine) = (entry.record, entry.tables, self.machine);
        match record {
            Record::Scheduling(record) => {
                let event = ScheduleEvent::new(&record, tables);
                if !self.is_repeat(event.time_ns, event)
                    && let Some(event) = machine.schedule(event)
                {
                    self.out.schedule(event);
                }
            }
            Record::KernelObject(KernelObject {
                kind: 0 | KernelObject::PROCESS | KernelObject::THREAD,
                ..
            }) => {}
            _ => {
                let (time, thread) = time_and_thread(&mut record);
                if let Some(time) = time {
                    *time = machine.ticks(*time, tables);
                }
                if let Some(thread) = thread {
                    *thread = machine.thread(tables.thread(*thread)).into();
                }
                self.out.record(&record, tables);
            }
        }
    }

    fn sample(&mut self, sample: Sample) {
        if !self.is_repeat(sample.time_ns, (sample.pid, sample.tid, sample.kind)) {
            self.out.sample(&self.machine.sample(sample));
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.out.drain()
    }
}
