//! The first pass of a report: totals, and the instances worth a closer look.

mod counters;
mod functions;
mod groups;
mod instances;
mod longest;
mod notes;
mod programs;
mod rows;
mod spans;
mod stretches;
mod threads;
mod waits;

pub(super) use groups::{Group, Groups};
pub(super) use instances::Cohorts;
pub(super) use longest::Longest;

use super::contents::{MissingData, Overview, Quality, Query, Report, Sampled, Trigger};
use super::explain::{StillWaiting, Subject};
use super::heap::HeapLog;
use crate::names::{Name, Names};

use crate::timeline::{Analysis, Ending, Outline, ResolvedEvent, Span, SpanKind};
use crate::waits::ThreadClocks;
use counters::Counters;
use functions::Functions;
use fxtrace_format::conventions::WAIT_SPAN;
use fxtrace_format::conventions::ids::is_notes_track;
use fxtrace_format::conventions::wakeups::{WAITED, WAITING, WAKE};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Thread};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Kind, Kinds, Sample};
use instances::Instances;
use notes::Notes;
use programs::Programs;
use rows::Rows;
use std::collections::BTreeSet;
use waits::Waits;

/// What the second pass should explain.
pub(super) struct Subjects {
    /// The instances that were asked for, slowest first.
    pub slowest: Vec<Subject>,
    /// The instances to set against each other.
    pub cohorts: Option<Cohorts>,
    /// What to look at for each of the report's triggers.
    pub fired: Vec<Subject>,
    /// The longest duration of each name, by [`Name::index`].
    pub longest_ns: Vec<u64>,
    /// Whether the trace has wake-ups of tasks, or notes of where they awaited.
    pub has_tasks_waking: bool,
}

#[derive(Default)]
pub(super) struct Sums<'a> {
    instances: Instances<'a>,
    call_rows: usize,
    programs: Programs,
    rows: Rows,
    groups: Groups<'a>,
    lost_ends: u64,
    counters: Counters,
    functions: Functions,
    notes: Notes,
    clocks: ThreadClocks,
    waits: Waits,
    pub heap: HeapLog,
    still_waiting: StillWaiting,
    has_tasks_waking: bool,
}

impl<'a> Sums<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self {
            instances: Instances::new(query.slowest.as_ref()),
            call_rows: query.call_rows,
            rows: Rows::new(query),
            groups: Groups::new(&query.group_by),
            ..Self::default()
        }
    }

    /// A field to group by that no span had.
    pub fn absent_field(&self) -> Option<&'a str> {
        self.groups.absent_key()
    }

    /// The report without its explanations, and where to look for those.
    pub fn finish(mut self, outline: &Outline) -> (Report, Subjects) {
        self.notes.fired.sort_by_key(|fired| fired.time);
        let (subjects, caveats) = (self.subjects(), self.caveats(outline));
        let spans = self.rows.summaries(&outline.names, &self.programs, &self.groups);
        let (profiles, functions) =
            self.functions.finish(self.call_rows, &outline.process_table, &self.programs);
        let (cpu_ns, sampled_ns) = self.notes.coverage_ns();
        let (processes, threads) = threads::summaries(&self.clocks, outline);
        let (waits, stalls) = self.waits.finish(outline);
        let unexplained =
            processes.iter().map(|it| it.time.blocked_ns.saturating_sub(it.time.waited_ns));
        let blocked_without_stack_ns =
            unexplained.filter(|_| !waits.is_empty()).fold(0, u64::saturating_add);
        let own_waits = spans.iter().filter(|span| span.name == WAIT_SPAN);
        let quality = Quality {
            missing: missing(outline),
            dropped_events: self.notes.dropped_events,
            buffer_overflows: outline.scan.buffer_overflows,
            lost_samples: self.notes.lost_samples,
            cut_stacks: self.functions.cut_stacks,
            cpu_ns,
            sampled_ns,
            blocked_without_stack_ns,
            polled: self.notes.is_polled,
            has_wakeups: self.clocks.has_wakeups,
            unfinished_spans: spans.iter().map(|span| span.unfinished).sum(),
            lost_ends: self.lost_ends,
            ends_without_begin: outline.ends_without_begin,
            tracing_waits: own_waits.clone().map(|waits| waits.count).sum(),
            tracing_wait_ns: own_waits.map(|waits| waits.total_ns).fold(0, u64::saturating_add),
            caveats,
        };
        let triggers = self.notes.fired.into_iter().map(|fired| Trigger {
            cause: fired.cause,
            at_ns: fired.time - outline.time.start,
            process: outline.process_table.process_label(fired.pid),
            pid: outline.process_table.kernel_id(fired.pid),
            span: None,
            open_spans: Vec::new(),
            blocked: Vec::new(),
        });
        let (still_waiting, more_waiting) = self.still_waiting.finish(outline);
        let report = Report {
            triggers: triggers.collect(),
            trace: overview(outline, &self.clocks),
            slowest: Vec::new(),
            contrast: None,
            spans,
            profiles,
            functions,
            processes,
            threads,
            waits,
            stalls,
            heap: None,
            still_waiting,
            more_waiting,
            counters: self.counters.summaries(outline),
            quality,
        };
        (report, subjects)
    }

    fn subjects(&self) -> Subjects {
        let longest_ns = self.rows.longest_ns();
        let fired = self.notes.fired.iter().map(|fired| match fired.span {
            Some((label, start)) => {
                let name = self.rows.declared_name(label);
                let of_name = longest_ns.get(name.index()).copied().unwrap_or(0);
                let longest_ns = of_name.max(fired.time.saturating_sub(start));
                Subject::Begun { name, pid: fired.pid, time: fired.time, start, longest_ns }
            }
            None => Subject::Moment { pid: fired.pid, time: fired.time },
        });
        let slowest = self.instances.slowest().map(Subject::Span).collect();
        Subjects {
            slowest,
            cohorts: self.instances.cohorts(),
            fired: fired.collect(),
            longest_ns,
            has_tasks_waking: self.has_tasks_waking,
        }
    }

    fn caveats(&self, outline: &Outline) -> Vec<String> {
        let caveats = [
            (
                self.rows.has(Name::OTHER),
                "past 200,000 distinct names, the rest count as `(other names)`",
            ),
            (self.rows.is_full(), "past 200,000 rows, further spans are told apart by name alone"),
            (self.groups.is_full(), "past 50,000 groups, the rest count as `(other values)`"),
            (self.counters.is_full(), "only the first 100,000 counter series are listed"),
            (
                outline.is_approximate,
                "events are out of order, which takes a second pass; save this stream to a file for exact figures",
            ),
        ];
        caveats.iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_string()).collect()
    }
}

fn missing(outline: &Outline) -> Vec<MissingData> {
    let (table, cut_short) = (&outline.process_table, outline.scan.missing_end());
    let offset =
        |time: Option<u64>| time.map(|time| time.wrapping_sub(outline.time.start).cast_signed());
    let listed = outline.missing.iter().chain(&cut_short).map(|missing| MissingData {
        what: missing.what.clone(),
        cause: missing.cause.clone(),
        pid: (missing.pid != 0).then(|| table.kernel_id(missing.pid)),
        from_ns: offset(missing.from_ns),
        until_ns: offset(missing.until_ns),
    });
    listed.collect()
}

fn overview(outline: &Outline, clocks: &ThreadClocks) -> Overview {
    let (process_table, start_ns) = (&outline.process_table, outline.time.start);
    let hosts: BTreeSet<_> =
        process_table.processes.keys().filter_map(|pid| process_table.host(*pid)).collect();
    // The trace also names the threads outside the recording that woke a recorded thread.
    let is_outsider = |thread: &&Thread| {
        clocks.is_only_waker(thread.tid) && !outline.threads_with_events.contains(*thread)
    };
    let threads = process_table.threads.keys().filter(|thread| !is_notes_track(**thread));
    let (outsiders, threads): (Vec<&Thread>, Vec<_>) = threads.partition(is_outsider);
    let mut outside_pids: BTreeSet<_> = outsiders.iter().map(|thread| thread.pid).collect();
    threads.iter().for_each(|thread| _ = outside_pids.remove(&thread.pid));
    // The same goes for the peer of a wait, which has a name but no thread.
    if outline.samples.contains_key(&Kind::Wait) {
        let with_threads: BTreeSet<_> =
            process_table.threads.keys().map(|thread| thread.pid).collect();
        outside_pids
            .extend(process_table.processes.keys().filter(|pid| !with_threads.contains(pid)));
    }
    let sampled = outline.samples.iter().map(|(kind, all)| Sampled {
        kind: kind.name(),
        unit: kind.unit().name(),
        samples: all.samples,
        weight: all.weight,
    });
    Overview {
        hosts: hosts.into_iter().map(str::to_owned).collect(),
        scope: None,
        start_ns,
        start_unix_ns: outline.unix_ns(start_ns).filter(|_| !outline.is_empty),
        duration_ns: outline.time.end - start_ns,
        processes: process_table.processes.len() - outside_pids.len(),
        threads: threads.len(),
        samples: outline.samples_of(Kinds::ON_CPU),
        sampled: sampled.collect(),
        scan: outline.scan.clone(),
    }
}

impl Analysis for Sums<'_> {
    type Extra = Group;

    fn kinds(&self) -> Kinds {
        // Each kind is summed by itself.
        Kinds::ALL
    }

    #[inline(always)]
    fn begin(&mut self, resolved: ResolvedEvent, _: Name, _: Option<&Group>) -> Group {
        let mut group = Group::default();
        self.end(&mut group, resolved.event, resolved.tables);
        group
    }

    #[inline(always)]
    fn end(&mut self, group: &mut Group, event: &Event, tables: &Tables) {
        if self.groups.are_wanted() {
            *group = self.groups.after(*group, event, tables);
        }
    }

    #[inline(always)]
    fn span(&mut self, span: &Span, group: Group, names: &Names) {
        let program = self.programs.of(span.thread.pid);
        self.rows.add(span, program, group);
        if span.kind != SpanKind::Poll {
            self.lost_ends += u64::from(span.ending == Ending::Lost);
            self.instances.add(span, program, names);
        }
    }

    #[inline(always)]
    fn moment(&mut self, resolved: ResolvedEvent, _: Option<&Group>) {
        match resolved.event.kind {
            EventKind::Counter if self.heap.add_counter(&resolved) => {}
            EventKind::Counter => self.counters.add(resolved),
            EventKind::Instant
                if resolved.names.of(resolved.event.category, resolved.tables)
                    == Name::OWN_CATEGORY =>
            {
                self.notes.add(resolved);
            }
            EventKind::Instant => {
                let name = resolved.tables.bytes(resolved.event.name);
                self.has_tasks_waking |=
                    [WAKE, WAITED, WAITING].iter().any(|it| it.as_bytes() == name);
                self.still_waiting.instant(&resolved);
            }
            _ => {}
        }
    }

    fn process(&mut self, pid: u64, name: &str) {
        if !name.is_empty() {
            self.programs.name_process(pid, name);
        }
    }

    fn schedule(&mut self, event: ScheduleEvent) {
        self.clocks.schedule(event);
    }

    fn sample(&mut self, sample: Sample) {
        if Kinds::HEAP.contains(sample.kind) {
            return self.heap.add(&sample);
        }
        if let Some(wait) = &sample.wait {
            let is_idle = self.waits.add(&sample, wait);
            return self.clocks.sample(&sample, is_idle);
        }
        if Kinds::OF_TASKS.contains(sample.kind) {
            return self.still_waiting.sample(&sample);
        }
        if Kinds::ON_CPU.contains(sample.kind) {
            self.clocks.sample(&sample, false);
        }
        let program = self.programs.of(sample.pid.into());
        self.functions.add(sample, program);
    }
}
