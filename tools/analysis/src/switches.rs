//! One form for FXT's three scheduling records.

use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Argument, Arguments, Record, Scheduling, ThreadState, Value};

const OUTGOING_WEIGHT: &str = "outgoing_weight";
const INCOMING_WEIGHT: &str = "incoming_weight";

/// What changed on a CPU. Threads are tids, and a side that is idle or unknown is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Switch {
    pub time_ns: u64,
    pub cpu: u16,
    pub outgoing: Option<u64>,
    pub outgoing_state: u8,
    pub incoming: Option<u64>,
    pub woken: Option<u64>,
    /// Of the outgoing and the incoming thread. Perfetto shows them as priorities.
    pub weights: [i32; 2],
}

impl Switch {
    pub fn new(record: &Scheduling, tables: &Tables) -> Self {
        let (timestamp, cpu, state, sides, woken) = match *record {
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
                    (thread.pid != 0 || priority != 0).then_some((thread.tid, priority.into()))
                };
                let sides = [side(outgoing, outgoing_priority), side(incoming, incoming_priority)];
                (timestamp, cpu.into(), outgoing_state, sides, None)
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
                    Some(Value::I32(weight)) => Some((tid, weight)),
                    _ => Some((tid, 0)),
                };
                let sides =
                    [side(outgoing_tid, OUTGOING_WEIGHT), side(incoming_tid, INCOMING_WEIGHT)];
                (timestamp, cpu, outgoing_state, sides, None)
            }
            Scheduling::Wakeup { timestamp, cpu, tid, .. } => {
                (timestamp, cpu, ThreadState::NEW, [None, None], Some(tid))
            }
        };
        let [outgoing, incoming] = sides.map(|side| side.map(|(tid, _)| tid));
        let weights = sides.map(|side| side.map_or(0, |(_, weight)| weight));
        let time_ns = tables.nanos(timestamp);
        Self { time_ns, cpu, outgoing, outgoing_state: state.0, incoming, woken, weights }
    }

    /// Whether the outgoing thread could have gone on running.
    pub fn is_preemption(&self) -> bool {
        self.outgoing_state <= ThreadState::RUNNING.0
    }

    pub fn tids(&self) -> impl Iterator<Item = u64> + use<> {
        [self.outgoing, self.incoming, self.woken].into_iter().flatten()
    }

    /// The same change with each thread renumbered, or left out.
    pub fn map_tids(self, mut new_tid: impl FnMut(u64) -> Option<u64>) -> Self {
        let [outgoing, incoming, woken] =
            [self.outgoing, self.incoming, self.woken].map(|tid| tid.and_then(&mut new_tid));
        Self { outgoing, incoming, woken, ..self }
    }

    /// Hands `then` this change as a record with inline references, unless no thread is left in it.
    pub fn with_record(&self, then: impl FnOnce(Record)) {
        let (timestamp, cpu) = (self.time_ns, self.cpu);
        if let Some(tid) = self.woken {
            return then(Record::Scheduling(Scheduling::Wakeup {
                timestamp,
                cpu,
                tid,
                arguments: Arguments::NONE,
            }));
        }
        let sides = [(OUTGOING_WEIGHT, self.outgoing), (INCOMING_WEIGHT, self.incoming)];
        let weights = sides.into_iter().zip(self.weights).filter_map(|((name, tid), weight)| {
            let weight = tid.map_or(Scheduling::IDLE_WEIGHT, |_| weight);
            (weight != 0).then(|| Argument::new(name, Value::I32(weight)))
        });
        if self.tids().next().is_some() {
            then(Record::Scheduling(Scheduling::Switch {
                timestamp,
                cpu,
                outgoing_state: ThreadState(self.outgoing_state),
                outgoing_tid: self.outgoing.unwrap_or(0),
                incoming_tid: self.incoming.unwrap_or(0),
                arguments: Arguments::new(&weights.collect::<Vec<_>>()),
            }));
        }
    }
}
