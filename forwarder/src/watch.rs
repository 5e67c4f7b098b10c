//! Looks for alerts and slow spans as events pass.

use crate::async_spans::MAX_WAITING;
use crate::names::Names;
use fxtrace_format::async_pairs::AsyncPairs;
use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_format::conventions::is_alert;
use fxtrace_format::record::{Event, EventKind, StringRef, split_records};
use fxtrace_format::words::cut_text;
use fxtrace_format::writer::{Run, decode_events};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_NAME_BYTES: usize = 255;
const MAX_SEEN_NAMES: usize = 1024;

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
        name: String::from_utf8_lossy(cut_text(names.bytes(alert.name), MAX_NAME_BYTES))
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

/// A recording's span triggers, and what they have met.
#[derive(Default)]
pub(crate) struct SpanTriggers {
    /// Each with whether a span has had its name.
    triggers: Vec<(SpanTrigger, bool)>,
    /// While a trigger has met no span, the names of the spans that there are.
    seen_names: FxHashSet<Box<[u8]>>,
}

impl SpanTriggers {
    pub fn new(triggers: &[SpanTrigger]) -> Self {
        Self {
            triggers: triggers.iter().map(|it| (it.clone(), false)).collect(),
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty()
    }

    pub fn has_matched(&self, name: &str) -> bool {
        self.triggers.iter().any(|(trigger, has_matched)| *has_matched && trigger.name == name)
    }

    pub fn seen_names(&self) -> impl Iterator<Item = String> {
        self.seen_names.iter().map(|name| String::from_utf8_lossy(name).into_owned())
    }

    /// The index and threshold of the first trigger to fire for a span of this name.
    fn find(&mut self, name: &[u8]) -> Option<(usize, u64)> {
        let may_note = self.seen_names.len() < MAX_SEEN_NAMES && name.len() <= MAX_NAME_BYTES;
        if may_note && self.triggers.iter().any(|it| !it.1) && !self.seen_names.contains(name) {
            self.seen_names.insert(name.into());
        }
        let named =
            self.triggers.iter_mut().enumerate().filter(|(_, it)| it.0.name.as_bytes() == name);
        let thresholds = named.map(|(index, (trigger, has_matched))| {
            *has_matched = true;
            (index, trigger.threshold_ns)
        });
        thresholds.min_by_key(|(_, threshold_ns)| *threshold_ns)
    }
}

/// One provider's open spans that have a trigger.
#[derive(Default)]
pub(crate) struct SpanWatch {
    /// By tid, each with its depth.
    threads: FxHashMap<u64, Vec<(usize, Watched)>>,
    async_spans: AsyncPairs<u64, Watched>,
    /// By string index: whether a span has had that name, and no trigger has.
    is_unwatched: Vec<bool>,
}

impl SpanWatch {
    pub fn observe(
        &mut self,
        run: &Run,
        names: &Names,
        triggers: &mut SpanTriggers,
        notices: &mut Vec<Notice>,
    ) {
        self.is_unwatched.resize(usize::from(names.count()) + 1, false);
        let mut watch = |begin: &Event| {
            let is_unwatched = match begin.name {
                StringRef::Index(index) => self.is_unwatched.get_mut(usize::from(index)),
                StringRef::Inline(_) => None,
            };
            if is_unwatched == Some(&mut true) {
                return None;
            }
            let found = triggers.find(names.bytes(begin.name));
            is_unwatched.into_iter().for_each(|it| *it = found.is_none());
            found.map(|(trigger, threshold_ns)| Watched {
                trigger,
                begin_ns: begin.timestamp,
                due_ns: begin.timestamp.saturating_add(threshold_ns),
                has_fired: false,
            })
        };
        let mut open = self.threads.remove(&run.tid).unwrap_or_else(|| {
            let earlier = decode_events(&run.open_before).enumerate();
            earlier.filter_map(|(depth, (begin, _))| Some((depth, watch(&begin)?))).collect()
        });
        let (pid, mut depth) =
            (kernel_id(run.provider.pid), split_records(&run.open_before).count());
        let strings = run.provider.strings();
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
                EventKind::AsyncBegin | EventKind::AsyncEnd => watch(&event).and_then(|watched| {
                    let (id, name, time_ns) =
                        (event.detail, strings.hash(event.name), event.timestamp);
                    self.async_spans.limit_to(MAX_WAITING);
                    let pair = match event.kind {
                        EventKind::AsyncBegin => self.async_spans.begin(id, name, time_ns, watched),
                        _ => self.async_spans.end(id, name, time_ns, ()),
                    };
                    pair.map(|pair| (pair.begin, pair.end_ns))
                }),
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
