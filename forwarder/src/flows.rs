//! Keeps apart the async and flow ids that programs choose themselves, such as 1, 2 and 3.
//!
//! Each process that chooses ids gets a number, which is mixed into them. A flow may cross processes, so
//! its steps and its end take the number of the process that began it. Providers are read in turn, and
//! an end is often read before its begin. So runs with such flows wait in a queue until every provider
//! has been read up to their time, and the flows are then matched in time order.
//!
//! Ids from the SDK's `new_id` are unique, and never wait.

use crate::async_spans::id_events;
use fxtrace_format::conventions::ids::{in_process, is_unique};
use fxtrace_format::record::EventKind;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_format::writer::{Provider, Run, RunSummary};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

/// Past this size, the queue waits no longer for a provider that is far behind.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// Past this many, the older half of the open flows is forgotten.
const MAX_OPEN_FLOWS: usize = 1 << 17;

/// Something for the recording's store, in its provider's order.
pub(crate) enum Delivery<'a> {
    Run {
        run: Run<'a>,
        may_drop: bool,
    },
    /// The provider will write no more.
    Departure(Arc<Provider>),
}

impl Delivery<'_> {
    fn provider(&self) -> u32 {
        match self {
            Self::Run { run: Run { provider, .. }, .. } | Self::Departure(provider) => provider.id,
        }
    }

    fn bytes(&self) -> usize {
        let words = if let Self::Run { run, .. } = self { run.records.len() } else { 0 };
        size_of::<Self>() + words * WORD_BYTES
    }
}

/// A flow event whose id is not settled. The order of the fields is the order of matching.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowEvent {
    time_ns: u64,
    /// Which of all the deliveries ever queued holds the event, and where in its records the id is.
    delivery: u64,
    id_at: usize,
    kind: u8,
    process: u16,
}

#[derive(Clone, Copy)]
struct OpenFlow {
    /// The numbers of the process that began the flow, and of the one that it reached last.
    origin: u16,
    latest: u16,
    time_ns: u64,
}

/// By the id that the programs chose.
#[derive(Default)]
struct OpenFlows(FxHashMap<u64, Vec<OpenFlow>>);

impl OpenFlows {
    /// The number of the process that began the flow of `event`.
    fn origin(&mut self, id: u64, event: FlowEvent) -> u16 {
        let FlowEvent { process, time_ns, kind, .. } = event;
        if self.0.len() >= MAX_OPEN_FLOWS {
            let latest_ns = |flows: &Vec<OpenFlow>| flows.last().map_or(0, |flow| flow.time_ns);
            let mut times: Vec<_> = self.0.values().map(latest_ns).collect();
            let median_ns = *times.select_nth_unstable(MAX_OPEN_FLOWS / 2).1;
            self.0.retain(|_, flows| latest_ns(flows) > median_ns);
        }
        let flows = self.0.entry(id).or_default();
        if kind == EventKind::FlowBegin as u8 {
            flows.retain(|flow| flow.origin != process);
            flows.push(OpenFlow { origin: process, latest: process, time_ns });
            return process;
        }
        // If several other processes have the id open, any choice would be a guess.
        let own = flows.iter().rposition(|flow| flow.origin == process || flow.latest == process);
        let found = own.or((flows.len() == 1).then_some(0));
        let origin = found.map_or(process, |at| flows[at].origin);
        match (found, kind == EventKind::FlowEnd as u8) {
            (Some(at), false) => flows[at].latest = process,
            (Some(at), true) => _ = flows.remove(at),
            (None, true) => flows.clear(),
            (None, false) => {}
        }
        if flows.is_empty() {
            self.0.remove(&id);
        }
        origin
    }

    fn settle(&mut self, event: FlowEvent, run: &mut Run) {
        let id = run.records[event.id_at];
        if let origin @ 1.. = self.origin(id, event) {
            run.records.to_mut()[event.id_at] = in_process(id, origin);
        }
    }
}

#[derive(Default)]
pub(crate) struct FlowQueue {
    /// By the trace's pid.
    numbers: FxHashMap<u64, u16>,
    next_number: u16,
    open: OpenFlows,
    /// Each with the number of its flow events that are not settled.
    queue: VecDeque<(Delivery<'static>, usize)>,
    /// How many deliveries have left the queue.
    delivered: u64,
    queued_bytes: usize,
    queued_by_provider: FxHashMap<u32, usize>,
    unsettled: BinaryHeap<Reverse<FlowEvent>>,
}

impl FlowQueue {
    /// Mixes the process's number into the async ids that its program chose, and lists such flow events.
    pub fn separate(&mut self, run: &mut Run) -> Vec<FlowEvent> {
        let (mut flows, mut changes, mut number) = (Vec::new(), Vec::new(), None);
        let RunSummary { has_async, has_flows, has_only_unique_ids, .. } = run.summary;
        let may_have_chosen_ids = (has_async || has_flows) && !has_only_unique_ids;
        let records = if may_have_chosen_ids { &*run.records } else { &[] };
        for (event, kind, id_at) in id_events(records).filter(|(event, ..)| !is_unique(event.id()))
        {
            let process = *number.get_or_insert_with(|| self.number_of(run.provider.pid));
            if kind.is_flow() {
                let (time_ns, kind) = (event.time_ns(), kind as u8);
                flows.push(FlowEvent { time_ns, delivery: 0, id_at, kind, process });
            } else if process != 0 {
                changes.push((id_at, in_process(event.id(), process)));
            }
        }
        changes.into_iter().for_each(|(at, id)| run.records.to_mut()[at] = id);
        flows
    }

    fn number_of(&mut self, pid: u64) -> u16 {
        *self.numbers.entry(pid).or_insert_with(|| {
            let next = self.next_number.wrapping_add(1);
            std::mem::replace(&mut self.next_number, next)
        })
    }

    /// Gives `delivery` back if it need not wait. `is_alone` says that there is no other provider.
    pub fn add<'a>(
        &mut self,
        mut delivery: Delivery<'a>,
        flows: Vec<FlowEvent>,
        is_alone: bool,
    ) -> Option<Delivery<'a>> {
        if let Delivery::Departure(provider) = &delivery {
            self.numbers.remove(&provider.pid);
        }
        let may_pass = match flows.is_empty() {
            true => !self.queued_by_provider.contains_key(&delivery.provider()),
            false => is_alone && self.queue.is_empty(),
        };
        if may_pass {
            if let Delivery::Run { run, .. } = &mut delivery {
                flows.into_iter().for_each(|event| self.open.settle(event, run));
            }
            return Some(delivery);
        }
        let number = self.delivered + self.queue.len() as u64;
        self.unsettled
            .extend(flows.iter().map(|it| Reverse(FlowEvent { delivery: number, ..*it })));
        *self.queued_by_provider.entry(delivery.provider()).or_default() += 1;
        self.queued_bytes += delivery.bytes();
        let stored = match delivery {
            Delivery::Run { run, may_drop } => Delivery::Run { run: run.to_stored(), may_drop },
            Delivery::Departure(provider) => Delivery::Departure(provider),
        };
        self.queue.push_back((stored, flows.len()));
        None
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.queued_bytes > MAX_QUEUED_BYTES
    }

    /// The next delivery that is ready, given that every provider has been read up to `read_until_ns`.
    pub fn next(&mut self, read_until_ns: u64) -> Option<Delivery<'static>> {
        while self.queue.front()?.1 > 0 {
            let Reverse(event) =
                *self.unsettled.peek().filter(|it| it.0.time_ns <= read_until_ns)?;
            self.unsettled.pop();
            let (delivery, unsettled) = &mut self.queue[(event.delivery - self.delivered) as usize];
            if let Delivery::Run { run, .. } = delivery {
                self.open.settle(event, run);
            }
            *unsettled -= 1;
        }
        let (delivery, _) = self.queue.pop_front()?;
        self.delivered += 1;
        self.queued_bytes -= delivery.bytes();
        if let Some(count @ 2..) = self.queued_by_provider.remove(&delivery.provider()) {
            self.queued_by_provider.insert(delivery.provider(), count - 1);
        }
        Some(delivery)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use EventKind::{FlowBegin as Begin, FlowEnd as End, FlowStep as Step};

    /// The origin that each event gets. All have one id.
    fn origins<const N: usize>(events: [(EventKind, u16); N]) -> [u16; N] {
        let mut open = OpenFlows::default();
        events.map(|(kind, process)| {
            open.origin(
                1,
                FlowEvent { time_ns: 0, delivery: 0, id_at: 0, kind: kind as u8, process },
            )
        })
    }

    #[test]
    fn a_process_s_own_flow_comes_before_another_s() {
        assert_eq!(origins([(Begin, 1), (Begin, 2), (End, 1), (End, 2)]), [1, 2, 1, 2]);
        assert_eq!(
            origins([(Begin, 1), (Step, 2), (Begin, 3), (End, 2), (End, 2)]),
            [1, 1, 3, 1, 3]
        );
    }

    #[test]
    fn an_end_that_could_be_either_of_two_processes_joins_neither() {
        assert_eq!(
            origins([(Begin, 1), (Begin, 2), (End, 3), (Begin, 2), (End, 3)]),
            [1, 2, 3, 2, 2]
        );
    }
}
