//! Copies one machine's parts to the output, with that machine's times and ids.

use super::joiner::Joiner;
use super::machines::Machine;
use super::part::{FirstTimes, Part};
use crate::error::Result;
use crate::events;
use crate::rewriter::{Rewriter, time_and_thread};
use crate::scan::Visitor;
use crate::timeline::sorted;
use fxtrace_format::conventions::{self as own, Missing};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{
    Argument, Arguments, Event, EventKind, KernelObject, Record, StringRef, Value,
};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kinds, Sample};

/// Returns how many records were left out as repeats.
pub(super) fn copy_parts(
    mut parts: Vec<Part>,
    machine: &Machine,
    out: &mut Rewriter,
) -> Result<u64> {
    parts.sort_by_key(Part::order);
    let mut later_parts = vec![FirstTimes::default(); parts.len()];
    for at in (1..parts.len()).rev() {
        later_parts[at - 1] = later_parts[at].earliest(parts[at].first);
    }
    let mut copier = Copier { machine, joiner: (parts.len() > 1).then(Joiner::default), out };
    for (mut part, later_parts) in parts.into_iter().zip(later_parts) {
        if part.needs_sorting {
            let (copy, left_out) = sorted(&mut part.input)?;
            part.input = copy;
            copier.out.count_refused(left_out);
        }
        if let Some(joiner) = &mut copier.joiner {
            joiner.start_part(part.last_ns, later_parts);
        }
        part.input.scan(&mut copier)?;
        for free in copier.joiner.iter_mut().flat_map(|joiner| joiner.blocks.end_part()) {
            copier.out.sample(&machine.sample(free));
        }
    }
    let Some(joiner) = copier.joiner else { return Ok(0) };
    let repeats = joiner.repeats;
    joiner.finish(|end| write_lost_end(end, machine, out));
    Ok(repeats)
}

fn write_lost_end(end: Event, machine: &Machine, out: &mut Rewriter) {
    let flag = [Argument::new(own::END_LOST_ARGUMENT, Value::Bool(true))];
    write(&Event { arguments: Arguments::new(&flag), ..end }, &Tables::default(), machine, out);
}

fn write(event: &Event, tables: &Tables, machine: &Machine, out: &mut Rewriter) {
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
    out.event(&moved, &Tables::default());
}

struct Copier<'a> {
    machine: &'a Machine,
    /// `None` for a machine with one part.
    joiner: Option<Joiner>,
    out: &'a mut Rewriter,
}

impl Visitor for Copier<'_> {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        let Self { machine, joiner, out } = self;
        let end_lost = |end: Event| write_lost_end(end, machine, out);
        // Each file repeats the notes of missing data, which the machine has written once.
        if Missing::from_event(event, tables).is_none()
            && joiner.as_mut().is_none_or(|joiner| joiner.admit(event, tables, end_lost))
        {
            write(event, tables, machine, out);
        }
    }

    fn record(&mut self, entry: &Entry) {
        let (mut record, tables, machine) = (entry.record, entry.tables, self.machine);
        match record {
            Record::Scheduling(record) => {
                let event = ScheduleEvent::new(&record, tables);
                if self.joiner.as_mut().is_none_or(|joiner| joiner.admit_schedule(&event))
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
        let new = match &mut self.joiner {
            Some(joiner) => joiner.admit_sample(sample),
            None => Some(sample),
        };
        if let Some(sample) = new {
            self.out.sample(&self.machine.sample(sample));
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.out.drain()
    }
}
