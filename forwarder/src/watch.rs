//! Looks for alerts and slow spans as events pass.

use crate::async_spans::AsyncSpans;
use crate::names::Names;
use fxtrace_format::conventions::is_alert;
use fxtrace_format::record::{Event, EventKind, split_records};
use fxtrace_format::words::cut_text;
use fxtrace_format::writer::{Run, decode_events};
use rustc_hash::FxHashMap;

const MAX_ALERT_NAME_BYTES: usize = 255;

/// Fires for each span of this name that lasts at least this long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanTrigger {
    /// The span's name.
    pub name: String,
    /// The duration.
    pub threshold_ns: u64,
}

/// Something that may fire a trigger.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Notice {
    /// An `alert!` of this name.
    Alert { name: String, pid: u64, time_ns: u64 },
    /// A span that began at `begin_ns` has reached the threshold of the trigger with this index.
    SlowSpan { trigger: usize, pid: u64, begin_ns: u64, time_ns: u64 },
}

/// The alerts in `run`.
pub(crate) fn alerts<'a>(run: &'a Run, names: &'a Names) -> impl Iterator<Item = Notice> + 'a {
    run.events().filter(|(event, _)| is_alert(event)).map(|(alert, _)| Notice::Alert {
        name: String::from_utf8_lossy(cut_text(names.bytes(alert.name), MAX_ALERT_NAME_BYTES))
            .into_owned(),
        pid: run.provider.pid,
        time_ns: alert.timestamp,
    })
}

#[derive(Clone, Copy)]
struct Watched {
    trigger: usize,
    begin_ns: u64,
    due_ns: u64,
    has_fired: bool,
}

impl Watched {
    /// Fires, once, if the span has lasted until `time_ns`.
    fn check(&mut self, pid: u64, time_ns: u64) -> Option<Notice> {
        (time_ns >= self.due_ns && !std::mem::replace(&mut self.has_fired, true)).then_some(
            Notice::SlowSpan {
                trigger: self.trigger,
                pid,
                begin_ns: self.begin_ns,
                time_ns: self.due_ns,
            },
        )
    }
}

/// One provider's open spans that have a trigger.
#[derive(Default)]
pub(crate) struct SpanWatch {
    /// By tid, each with its depth.
    threads: FxHashMap<u64, Vec<(usize, Watched)>>,
    async_spans: AsyncSpans<Watched>,
}

impl SpanWatch {
    pub fn observe(
        &mut self,
        run: &Run,
        names: &Names,
        triggers: &[SpanTrigger],
        notices: &mut Vec<Notice>,
    ) {
        let watch = |begin: &Event| {
            let named = triggers
                .iter()
                .enumerate()
                .filter(|(_, it)| it.name.as_bytes() == names.bytes(begin.name));
            named.min_by_key(|(_, it)| it.threshold_ns).map(|(trigger, it)| Watched {
                trigger,
                begin_ns: begin.timestamp,
                due_ns: begin.timestamp.saturating_add(it.threshold_ns),
                has_fired: false,
            })
        };
        let mut open = self.threads.remove(&run.tid).unwrap_or_else(|| {
            let earlier = decode_events(&run.open_before).enumerate();
            earlier.filter_map(|(depth, (begin, _))| Some((depth, watch(&begin)?))).collect()
        });
        let (pid, mut depth) = (run.provider.pid, split_records(&run.open_before).count());
        for (event, _) in run.events() {
            let ended = match event.kind {
                EventKind::Begin => {
                    open.extend(watch(&event).map(|watched| (depth, watched)));
                    depth += 1;
                    None
                }
                EventKind::End => {
                    depth = depth.saturating_sub(1);
                    open.pop_if(|(at, _)| *at >= depth)
                        .map(|(_, watched)| (watched, event.timestamp))
                }
                EventKind::AsyncBegin => watch(&event).and_then(|watched| {
                    Some((watched, self.async_spans.begin(event.detail, || watched)?))
                }),
                EventKind::AsyncEnd if watch(&event).is_some() => self
                    .async_spans
                    .end(event.detail, event.timestamp)
                    .map(|watched| (watched, event.timestamp)),
                _ => None,
            };
            notices.extend(ended.and_then(|(mut watched, end_ns)| watched.check(pid, end_ns)));
        }
        if !open.is_empty() && !run.is_last {
            self.threads.insert(run.tid, open);
        }
    }

    /// Fires for the spans that were still open at `time_ns`, up to which every event has been observed.
    pub fn check_open(&mut self, pid: u64, time_ns: u64, notices: &mut Vec<Notice>) {
        let on_threads = self.threads.values_mut().flatten().map(|(_, watched)| watched);
        notices.extend(
            on_threads.chain(self.async_spans.open_mut()).filter_map(|it| it.check(pid, time_ns)),
        );
    }
}
