//! Switches and wake-ups, in one form for FXT's three scheduling records.

use crate::reader::Tables;
use crate::record::{Argument, Arguments, Record, Scheduling, StringRef, ThreadState, Value};
use arrayvec::ArrayVec;

const OUTGOING_WEIGHT: &str = Scheduling::ARGUMENT_NAMES[0];
const INCOMING_WEIGHT: &str = Scheduling::ARGUMENT_NAMES[1];
const WAKER: &str = Scheduling::ARGUMENT_NAMES[2];
/// How a record gives a side that is idle or unknown.
const IDLE: Side = Side { tid: 0, priority: Scheduling::IDLE_WEIGHT };

/// Something that the scheduler did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScheduleEvent {
    /// When, on the trace's clock.
    pub time_ns: u64,
    /// The CPU that switched, or that the woken thread is meant for.
    pub cpu: u16,
    /// What.
    pub change: Change,
}

/// What a [`ScheduleEvent`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// A CPU went from one thread to another. A side that is idle or unknown is `None`.
    Switch {
        /// The thread that left the CPU.
        outgoing: Option<Side>,
        /// What that thread does next.
        outgoing_state: ThreadState,
        /// The thread that got the CPU.
        incoming: Option<Side>,
    },
    /// A blocked thread became runnable. It waits for a CPU from here to its next switch.
    Wakeup {
        /// The woken thread.
        tid: u64,
        /// The thread that woke it. `None` for an interrupt, or if it is not known.
        waker: Option<u64>,
    },
}

/// One of the two threads in a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Side {
    /// The thread.
    pub tid: u64,
    /// FXT's weight, which Perfetto shows as the priority. 0 if the record has none.
    pub priority: i32,
}

impl ScheduleEvent {
    /// What `record` says.
    pub fn new(record: &Scheduling, tables: &Tables) -> Self {
        let (timestamp, cpu, change) = match *record {
            Scheduling::LegacySwitch {
                timestamp,
                cpu,
                outgoing_state,
                outgoing,
                incoming,
                outgoing_priority,
                incoming_priority,
            } => {
                let side = |thread, priority: u8| {
                    let thread = tables.thread(thread);
                    let is_idle = thread.pid == 0 && priority == 0;
                    (!is_idle).then_some(Side { tid: thread.tid, priority: priority.into() })
                };
                let outgoing = side(outgoing, outgoing_priority);
                let incoming = side(incoming, incoming_priority);
                (timestamp, cpu.into(), Change::Switch { outgoing, outgoing_state, incoming })
            }
            Scheduling::Switch {
                timestamp,
                cpu,
                outgoing_state,
                outgoing_tid,
                incoming_tid,
                arguments,
            } => {
                let side = |tid, weight| match tables.argument(arguments, weight) {
                    Some(Value::I32(Scheduling::IDLE_WEIGHT)) => None,
                    Some(Value::I32(priority)) => Some(Side { tid, priority }),
                    _ => Some(Side { tid, priority: 0 }),
                };
                let outgoing = side(outgoing_tid, OUTGOING_WEIGHT);
                let incoming = side(incoming_tid, INCOMING_WEIGHT);
                (timestamp, cpu, Change::Switch { outgoing, outgoing_state, incoming })
            }
            Scheduling::Wakeup { timestamp, cpu, tid, arguments } => {
                let waker = match tables.argument(arguments, WAKER) {
                    Some(Value::Koid(waker @ 1..)) => Some(waker),
                    _ => None,
                };
                (timestamp, cpu, Change::Wakeup { tid, waker })
            }
        };
        Self { time_ns: tables.nanos(timestamp), cpu, change }
    }

    /// Every thread that the event names.
    pub fn tids(&self) -> impl Iterator<Item = u64> + use<> {
        let tids = match self.change {
            Change::Switch { outgoing, incoming, .. } => {
                [outgoing, incoming].map(|side| Some(side?.tid))
            }
            Change::Wakeup { tid, waker } => [Some(tid), waker],
        };
        tids.into_iter().flatten()
    }

    /// The same event with each thread renumbered or left out. `None` if it then says nothing.
    pub fn map_tids(self, mut new_tid: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        let change = match self.change {
            Change::Switch { outgoing, outgoing_state, incoming } => {
                let [outgoing, incoming] = [outgoing, incoming].map(|side| {
                    side.and_then(|side| Some(Side { tid: new_tid(side.tid)?, ..side }))
                });
                outgoing.or(incoming)?;
                Change::Switch { outgoing, outgoing_state, incoming }
            }
            Change::Wakeup { tid, waker } => {
                Change::Wakeup { tid: new_tid(tid)?, waker: waker.and_then(new_tid) }
            }
        };
        Some(Self { change, ..self })
    }

    /// Hands `then` the event as a record whose references are inline.
    pub fn with_record<T>(&self, then: impl FnOnce(Record) -> T) -> T {
        let [outgoing_weight, incoming_weight, waker_name] =
            Scheduling::ARGUMENT_NAMES.map(StringRef::from);
        let (timestamp, cpu) = (self.time_ns, self.cpu);
        let mut list = ArrayVec::<_, 2>::new();
        then(Record::Scheduling(match self.change {
            Change::Switch { outgoing, outgoing_state, incoming } => {
                for (name, side) in [(outgoing_weight, outgoing), (incoming_weight, incoming)] {
                    let weight = side.map_or(Scheduling::IDLE_WEIGHT, |side| side.priority);
                    if weight != 0 {
                        list.push(Argument { name, value: Value::I32(weight) });
                    }
                }
                Scheduling::Switch {
                    timestamp,
                    cpu,
                    outgoing_state,
                    outgoing_tid: outgoing.map_or(0, |side| side.tid),
                    incoming_tid: incoming.map_or(0, |side| side.tid),
                    arguments: Arguments::new(&list),
                }
            }
            Change::Wakeup { tid, waker } => {
                list.extend(
                    waker.map(|waker| Argument { name: waker_name, value: Value::Koid(waker) }),
                );
                Scheduling::Wakeup { timestamp, cpu, tid, arguments: Arguments::new(&list) }
            }
        }))
    }
}

/// A busy program switches a million times a second, so the records of our own writer are made and
/// read word by word. `names` are the indexes of [`Scheduling::ARGUMENT_NAMES`] in the string table.
impl ScheduleEvent {
    /// Appends the record of [`Self::with_record`].
    #[inline(always)]
    pub(crate) fn encode(&self, names: [u16; 3], out: &mut Vec<u64>) {
        let header =
            |state, arguments, words| Scheduling::header(self.cpu, state, arguments, words);
        match self.change {
            Change::Switch { outgoing, outgoing_state, incoming } => {
                let sides = [outgoing, incoming].map(|side| side.unwrap_or(IDLE));
                let arguments = sides.iter().filter(|side| side.priority != 0).count();
                let header = header(Some(outgoing_state), arguments, 4 + arguments);
                out.extend_from_slice(&[header, self.time_ns, sides[0].tid, sides[1].tid]);
                for (name, side) in names.into_iter().zip(sides).filter(|it| it.1.priority != 0) {
                    out.push(Scheduling::weight_word(name, side.priority));
                }
            }
            Change::Wakeup { tid, waker: None } => {
                out.extend_from_slice(&[header(None, 0, 3), self.time_ns, tid])
            }
            Change::Wakeup { tid, waker: Some(waker) } => {
                let name = Scheduling::waker_word(names[2]);
                out.extend_from_slice(&[header(None, 1, 5), self.time_ns, tid, name, waker])
            }
        }
    }

    /// `None` unless `words` are a record that [`Self::encode`] could have made.
    #[inline(always)]
    pub(crate) fn decode(words: &[u64], tables: &Tables) -> Option<Self> {
        let (&[header, timestamp, tid], rest) = words.split_first_chunk()?;
        let ((cpu, state), names) = (Scheduling::cpu_and_state(header), tables.schedule_names());
        let is =
            |state, arguments| header == Scheduling::header(cpu, state, arguments, words.len());
        let change = match *rest {
            [incoming_tid, ref weights @ ..]
                if weights.len() <= 2 && is(Some(state), weights.len()) =>
            {
                let mut weights = weights;
                let mut side = |tid, name: Option<u16>| {
                    let priority = weights.first().map_or(0, |word| (word >> 32) as i32);
                    let word = name.map(|name| Scheduling::weight_word(name, priority));
                    let is_named = word.is_some() && weights.first().copied() == word;
                    weights = &weights[usize::from(is_named)..];
                    let priority = if is_named { priority } else { 0 };
                    (priority != IDLE.priority).then_some(Side { tid, priority })
                };
                let (outgoing, incoming) = (side(tid, names[0]), side(incoming_tid, names[1]));
                weights.is_empty().then_some(Change::Switch {
                    outgoing,
                    outgoing_state: state,
                    incoming,
                })?
            }
            [] if is(None, 0) => Change::Wakeup { tid, waker: None },
            [name, waker @ (1..)] if is(None, 1) && name == Scheduling::waker_word(names[2]?) => {
                Change::Wakeup { tid, waker: Some(waker) }
            }
            _ => return None,
        };
        Some(Self { time_ns: tables.nanos(timestamp), cpu, change })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_being_records() {
        let side = |tid, priority| Some(Side { tid, priority });
        let outgoing_state = ThreadState::BLOCKED;
        for change in [
            Change::Switch { outgoing: side(1, 0), outgoing_state, incoming: side(2, 120) },
            Change::Switch { outgoing: None, outgoing_state, incoming: side(2, 0) },
            Change::Wakeup { tid: 2, waker: Some(1) },
            Change::Wakeup { tid: 2, waker: None },
        ] {
            let event = ScheduleEvent { time_ns: 9, cpu: 3, change };
            event.with_record(|record| {
                let Record::Scheduling(record) = record else { panic!("{record:?}") };
                assert_eq!(ScheduleEvent::new(&record, &Tables::default()), event);
            });
            let (mut writer, mut file, mut read) =
                (crate::TraceWriter::new(None), Vec::new(), Vec::new());
            (0..2).for_each(|_| writer.write_schedule(&event).unwrap());
            writer.flush_to(&mut file).unwrap();
            let mut reader = crate::Reader::new(&file[..]);
            while let Some(entry) = reader.next().unwrap() {
                if let Record::Scheduling(record) = entry.record {
                    read.push(ScheduleEvent::new(&record, entry.tables));
                    assert_eq!(reader.buffered_schedule(9, |event| read.push(event)), 1);
                }
            }
            assert_eq!(read, [event, event]);
            let only_two = event.map_tids(|tid| (tid == 2).then_some(7)).unwrap();
            assert_eq!(only_two.tids().collect::<Vec<_>>(), [7]);
            assert_eq!(event.map_tids(|_| None), None);
        }
    }
}
