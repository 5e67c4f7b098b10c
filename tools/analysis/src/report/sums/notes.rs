//! The instants that tracing itself wrote: losses, the profiler's totals, and triggers.

use crate::names::Name;
use crate::timeline::ResolvedEvent;
use fxtrace_format::conventions as own;
use fxtrace_format::record::Value;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const MAX_TRIGGERS: usize = 1000;

pub(super) struct TriggerNote {
    pub time: u64,
    pub pid: u64,
    pub cause: String,
    /// The name and start of the span that fired the trigger.
    pub span: Option<(Name, u64)>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// By cause.
    pub dropped_events: BTreeMap<String, u64>,
    pub lost_samples: BTreeMap<String, u64>,
    pub fired: Vec<TriggerNote>,
    pub is_polled: bool,

    /// Each profiler's latest CPU time and sampled time.
    coverage: FxHashMap<u64, (u64, u64)>,
}

impl Notes {
    #[cold]
    pub fn add(&mut self, resolved: ResolvedEvent) {
        let ResolvedEvent { event, tables, names, time, thread } = resolved;
        let number = |name| tables.argument(event.arguments, name).and_then(Value::as_u64);
        let text = |name| tables.text_argument(event.arguments, name);
        let cause = text(own::CAUSE_ARGUMENT).unwrap_or_else(|| "unknown".to_owned());
        let losses = match &*tables.text(event.name) {
            own::DROPPED_EVENTS => &mut self.dropped_events,
            own::LOST_SAMPLES => &mut self.lost_samples,
            own::SAMPLING_COVERAGE => {
                let polled = tables.argument(event.arguments, own::coverage::POLLED);
                self.is_polled |= polled == Some(Value::Bool(true));

                let latest = self.coverage.entry(thread.pid).or_default();
                *latest = number(own::coverage::CPU_NS)
                    .zip(number(own::coverage::SAMPLED_NS))
                    .unwrap_or_default()
                    .max(*latest);
                return;
            }
            own::TRIGGER if self.fired.len() < MAX_TRIGGERS => {
                let name =
                    text(own::TRIGGER_SPAN_ARGUMENT).map(|name| names.of_text(name.as_bytes()));
                let span = name.zip(number(own::TRIGGER_BEGIN_ARGUMENT));
                return self.fired.push(TriggerNote { time, pid: thread.pid, cause, span });
            }
            _ => return,
        };
        let lost = losses.entry(cause).or_default();
        *lost = lost.saturating_add(number(own::COUNT_ARGUMENT).unwrap_or(0));
    }

    /// The CPU time that the sampled threads used, and how much of it the samples stand for.
    pub fn coverage_ns(&self) -> (u64, u64) {
        self.coverage.values().fold((0, 0), |(all_cpu, all_sampled), (cpu, sampled)| {
            (cpu.saturating_add(all_cpu), sampled.saturating_add(all_sampled))
        })
    }
}
