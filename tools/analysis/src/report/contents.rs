//! What a report says. Its JSON has the same fields.

use super::contrast::Contrast;
use super::explain::{BlockedThread, Explanation, OpenSpans, WaitingTask};
use super::heap::HeapSummary;
use super::profiles::{FunctionSummary, ProfileQuery, ProfileSummary};
use crate::error::{Error, nearest};
use crate::histogram::Histogram;
use crate::processes::Place;
use crate::scan::Scan;
use crate::waits::{ThreadTime, WaitDetail};
use serde::Serialize;
use std::collections::BTreeMap;

/// What to work out, beyond what every report has.
#[derive(Clone, Debug)]
pub struct Query {
    /// Which instances to explain.
    pub slowest: Option<Slowest>,
    /// The fields whose values get rows of their own.
    pub group_by: Vec<String>,
    /// The one profile to sum up, in place of those of the running threads' samples.
    pub profile: Option<ProfileQuery>,
    /// The most rows in a call tree.
    pub call_rows: usize,
    /// Whether the report is for a [`Comparison`](super::Comparison), which needs to know more of each tail.
    pub is_for_comparison: bool,
}

impl Default for Query {
    fn default() -> Self {
        Self {
            slowest: None,
            group_by: Vec::new(),
            profile: None,
            call_rows: 40,
            is_for_comparison: false,
        }
    }
}

/// Which instances to explain.
#[derive(Clone, Debug)]
pub struct Slowest {
    /// The span's name or `otel.name`. Without one, spans of every name compete.
    pub span: Option<String>,
    /// How many.
    pub count: usize,
}

/// All that a trace says.
#[derive(Debug, Serialize)]
pub struct Report {
    /// Why this snapshot was saved.
    pub triggers: Vec<Trigger>,
    /// What was recorded.
    pub trace: Overview,
    /// The instances that were asked for, slowest first.
    pub slowest: Vec<Explanation>,
    /// What sets the slow instances of that span apart, if some take twice the median.
    pub contrast: Option<Contrast>,
    /// Each span name of each program and group, by falling total time.
    pub spans: Vec<SpanSummary>,
    /// Each profile, by thread and as a call tree.
    pub profiles: Vec<ProfileSummary>,
    /// Each sampled function, by kind of sample and then by falling self weight.
    pub functions: Vec<FunctionSummary>,
    /// Each process whose threads' states are known, busiest first.
    pub processes: Vec<ProcessSummary>,
    /// Each of those threads, busiest first.
    pub threads: Vec<ThreadSummary>,
    /// Where threads were blocked, by falling time, with the idle waits after all others.
    pub waits: Vec<WaitSummary>,
    /// The waits that held up a worker of an async runtime for long.
    pub stalls: Vec<WaitSummary>,
    /// What the heap samples say, if there are any.
    pub heap: Option<HeapSummary>,
    /// The watched futures that had waited for a second or more when the trace ended, longest first.
    pub still_waiting: Vec<WaitingTask>,
    /// How many more were waiting, for a shorter time than those.
    pub more_waiting: u64,
    /// Each series of each counter.
    pub counters: Vec<CounterSummary>,
    /// What is missing or distorted.
    pub quality: Quality,
}

/// What was recorded.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Overview {
    pub hosts: Vec<String>,
    /// The part of the trace that the report is about, if that is not all of it.
    pub scope: Option<String>,
    /// The first timestamp, on the trace's own clock.
    pub start_ns: u64,
    /// The same moment since the Unix epoch.
    pub start_unix_ns: Option<u64>,
    pub duration_ns: u64,
    pub processes: usize,
    pub threads: usize,
    /// The samples of running threads.
    pub samples: u64,
    /// Each kind of sample that the trace has.
    pub sampled: Vec<Sampled>,
    #[serde(flatten)]
    pub scan: Scan,
}

/// The samples of one kind.
#[derive(Debug, Serialize)]
pub struct Sampled {
    /// What was sampled, such as `cpu-clock` or `page-faults`.
    pub kind: &'static str,
    /// What the weights count.
    pub unit: &'static str,
    /// How many there are.
    pub samples: u64,
    /// The sum of their weights.
    pub weight: u64,
}

/// Something that made the flight recorder save a snapshot.
#[derive(Debug, Serialize)]
pub struct Trigger {
    /// The trigger, as it was typed.
    pub cause: String,
    /// When it fired.
    pub at_ns: u64,
    /// The process that fired it.
    pub process: String,
    /// That process's id.
    pub pid: u64,
    /// The span that fired it.
    pub span: Option<Explanation>,
    /// For other causes, what the process's threads were in at that moment.
    pub open_spans: Vec<OpenSpans>,
    /// For those causes too, the threads that were blocked and not idle.
    pub blocked: Vec<BlockedThread>,
}

/// The spans of one name, program and group. Only `unfinished` counts those that never ended.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct SpanSummary {
    /// Their `otel.name`, or else their name.
    pub name: String,
    /// The name in the program, if `otel.name` replaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declared_name: Option<String>,
    /// The name of their processes, if the trace gives one.
    pub program: Option<String>,
    /// Their values of the fields that the report is grouped by.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub group: BTreeMap<String, String>,
    pub count: u64,
    pub unfinished: u64,
    pub total_ns: u64,
    /// Without the spans inside it, and for a task without the time between its polls.
    pub self_ns: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    #[serde(skip)]
    pub(super) durations: Histogram,
    /// In a report for a comparison, the 99th percentile in a bad stretch of the trace, if it has several.
    #[serde(skip)]
    pub(super) worst_stretch_p99_ns: Option<u64>,
}

impl SpanSummary {
    /// Whether `name` is the name or the `otel.name` of these spans.
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.declared_name.as_deref() == Some(name)
    }

    /// The name and the group, such as `request{method=GET}`.
    pub fn title(&self) -> String {
        let fields: Vec<_> =
            self.group.iter().map(|(key, value)| format!("{key}={value}")).collect();
        match fields.is_empty() {
            true => self.name.clone(),
            false => format!("{}{{{}}}", self.name, fields.join(",")),
        }
    }

    /// What tells this row from the others of its report. The program comes last.
    pub(super) fn identity(&self) -> (RowName<'_>, Option<&str>) {
        ((&self.name, &self.group, self.declared_name.as_deref()), self.program.as_deref())
    }
}

/// The name, the group and the declared name of a [`SpanSummary`].
pub(super) type RowName<'a> = (&'a str, &'a BTreeMap<String, String>, Option<&'a str>);

/// The time of one process's threads together.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ProcessSummary {
    pub process: String,
    pub pid: u64,
    pub threads: u64,
    #[serde(flatten)]
    pub time: ThreadTime,
}

/// The time of one thread.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ThreadSummary {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub time: ThreadTime,
}

/// The waits in one function on one object, in the processes of one name.
#[derive(Clone, Debug, Serialize)]
pub struct WaitSummary {
    /// Where and on what. The stack is that of the longest wait.
    #[serde(flatten)]
    pub wait: WaitDetail,
    /// How many. It is an estimate if some of them were short.
    pub count: u64,
    /// How many were still going on when the trace ended.
    pub unfinished: u64,
    /// Their time together.
    pub total_ns: u64,
    /// The longest wait's length.
    pub max_ns: u64,
    /// When the longest wait began.
    pub at_ns: u64,
    /// The thread of the longest wait.
    pub place: Place,
}

/// One series of a counter.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct CounterSummary {
    pub name: String,
    pub series: String,
    pub id: u64,
    pub process: String,
    pub pid: u64,
    pub count: u64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub last: f64,
}

/// Something that the recorder knew to be missing from a trace.
#[derive(Debug, Serialize)]
pub struct MissingData {
    /// What, such as `CPU samples`.
    pub what: String,
    /// Why.
    pub cause: String,
    /// From which process, if not from all.
    pub pid: Option<u64>,
    /// From when, if not from the start. A time before the trace's first timestamp is negative.
    pub from_ns: Option<i64>,
    /// Until when, if not to the end.
    pub until_ns: Option<i64>,
}

/// What is missing from a trace, or distorted by tracing.
#[derive(Debug, Serialize)]
pub struct Quality {
    /// What is missing in an amount that nobody could count.
    pub missing: Vec<MissingData>,
    /// By cause.
    pub dropped_events: BTreeMap<String, u64>,
    /// FXT's own notices of loss, which give no count.
    pub buffer_overflows: u64,
    /// By cause.
    pub lost_samples: BTreeMap<String, u64>,
    /// Samples whose stack does not reach its root, by cause.
    pub cut_stacks: BTreeMap<String, u64>,
    /// The CPU time that the sampled threads used, if the profiler said.
    pub cpu_ns: u64,
    /// How much of that the samples stand for.
    pub sampled_ns: u64,
    /// Samples and thread states came from polling, which misses short states.
    pub polled: bool,
    /// Without wake-ups, the time that a woken thread waits for a CPU counts as blocked.
    pub has_wakeups: bool,
    /// In a trace with waits, the blocked time that none of them stands for.
    pub blocked_without_stack_ns: u64,
    /// Spans that were open when the trace, their process or their thread ended.
    pub unfinished_spans: u64,
    /// Spans whose real end fell in a gap.
    pub lost_ends: u64,
    /// Ends whose begin is not in the trace.
    pub ends_without_begin: u64,
    /// How often a thread waited for room in its trace buffer.
    pub tracing_waits: u64,
    /// For how long in all.
    pub tracing_wait_ns: u64,
    /// Limits of the report itself that this trace met.
    pub caveats: Vec<String>,
}

/// The error for a `name` that is not among the `spans` of `trace`.
pub(super) fn no_such_span(name: &str, trace: &str, spans: &[SpanSummary]) -> Error {
    let names = spans.iter().flat_map(|span| span.declared_name.iter().chain([&span.name]));
    let nearest = nearest(name, names.map(String::as_str));
    Error::Refused(match nearest.is_empty() {
        true => format!("{trace} has no spans"),
        false => {
            format!("{trace} has no span called `{name}`; the nearest are {nearest}")
        }
    })
}
