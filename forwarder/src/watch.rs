//! Looks for alerts and slow spans as events pass.

use crate::async_spans::MAX_WAITING;
use crate::names::Names;
use fxtrace_format::async_pairs::{AsyncPairs, Pair};
use fxtrace_format::conventions::ids::kernel_id;
use fxtrace_format::conventions::is_alert;
use fxtrace_format::fields::{FieldFilter, FieldValue, Met, NAME_FIELD};
use fxtrace_format::record::{
    AnyRefs, Event, EventHeader, EventKind, StringRef, Value, has_string_argument, split_records,
};
use fxtrace_format::words::cut_text;
use fxtrace_format::writer::{Run, decode_events};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_NAME_BYTES: usize = 255;
const MAX_SEEN_NAMES: usize = 1024;

/// Fires for each span of this name and with these fields that lasts at least this long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpanTrigger {
    /// The span's name, or the `otel.name` that it begins with.
    pub name: String,
    /// The fields that it must have.
    pub fields: FieldFilter,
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

/// A span, as one trigger sees it.
#[derive(Clone, Copy)]
struct Watched {
    trigger: usize,
    begin_ns: u64,
    due_ns: u64,
    met: Met,
    /// The span has the trigger's fields, and has not fired yet.
    is_armed: bool,
}

impl Watched {
    /// Fires, once, if the span has lasted until `time_ns`.
    fn check(&mut self, pid: u64, time_ns: u64) -> Option<Notice> {
        (time_ns >= self.due_ns && std::mem::take(&mut self.is_armed)).then_some(Notice::SlowSpan {
            trigger: self.trigger,
            pid,
            begin_ns: self.begin_ns,
            time_ns: self.due_ns,
        })
    }
}

/// A bit for each of a recording's triggers, of which there are at most 64.
type TriggerSet = u64;

fn members(set: TriggerSet) -> impl Iterator<Item = usize> {
    let rest = |set: &TriggerSet| Some(set & (set - 1)).filter(|rest| *rest != 0);
    std::iter::successors(Some(set).filter(|set| *set != 0), rest)
        .map(|set| set.trailing_zeros() as usize)
}

/// A recording's span triggers, and what they have met.
#[derive(Default)]
pub(crate) struct SpanTriggers {
    /// Each with whether a span has had its name and fields.
    triggers: Vec<(SpanTrigger, bool)>,
    /// The triggers for which no other has the same spans and a lower threshold.
    earliest: TriggerSet,
    /// While a trigger has met no span, the names of the spans that there are.
    seen_names: FxHashSet<Box<[u8]>>,
}

impl SpanTriggers {
    pub fn new(triggers: &[SpanTrigger]) -> Self {
        let mut earliest = 0;
        for (index, trigger) in triggers.iter().enumerate().take(TriggerSet::BITS as usize) {
            let alike = triggers.iter().enumerate();
            let alike =
                alike.filter(|(_, it)| it.name == trigger.name && it.fields == trigger.fields);
            let first = alike.min_by_key(|(_, it)| it.threshold_ns);
            earliest |= TriggerSet::from(first.is_some_and(|(first, _)| first == index)) << index;
        }
        let triggers = triggers.iter().map(|it| (it.clone(), false)).collect();
        Self { triggers, earliest, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty()
    }

    pub fn has_matched(&self, name: &str, fields: &FieldFilter) -> bool {
        let mut matched = self.triggers.iter().filter(|(_, has_matched)| *has_matched);
        matched.any(|(trigger, _)| trigger.name == name && trigger.fields == *fields)
    }

    pub fn seen_names(&self) -> impl Iterator<Item = String> {
        self.seen_names.iter().map(|name| String::from_utf8_lossy(name).into_owned())
    }

    /// The triggers for spans of this name.
    fn find(&mut self, name: &[u8]) -> TriggerSet {
        let may_note = self.seen_names.len() < MAX_SEEN_NAMES && name.len() <= MAX_NAME_BYTES;
        let is_any_unmatched = members(self.earliest).any(|index| !self.triggers[index].1);
        if may_note && is_any_unmatched && !self.seen_names.contains(name) {
            self.seen_names.insert(name.into());
        }
        let named =
            members(self.earliest).filter(|at| self.triggers[*at].0.name.as_bytes() == name);
        named.fold(0, |set, index| set | 1 << index)
    }

    fn met(&self, trigger: usize, event: &Event, names: &Names) -> Met {
        self.triggers[trigger].0.fields.met(event.arguments, |string| names.bytes(string))
    }

    /// Adds conditions that a span has `met`, and arms it if it now meets them all.
    fn add_met(&mut self, watched: &mut Watched, met: Met) {
        let (SpanTrigger { fields, .. }, has_matched) = &mut self.triggers[watched.trigger];
        let had_fields = fields.is_satisfied(watched.met);
        watched.met |= met;
        watched.is_armed |= fields.is_satisfied(watched.met) && !had_fields;
        *has_matched |= watched.is_armed;
    }

    fn watch(&mut self, trigger: usize, begin: &Event, names: &Names) -> Watched {
        let SpanTrigger { fields, threshold_ns, .. } = &self.triggers[trigger].0;
        let (begin_ns, is_armed) = (begin.timestamp, fields.is_empty());
        let due_ns = begin_ns.saturating_add(*threshold_ns);
        let mut watched = Watched { trigger, begin_ns, due_ns, met: Met::default(), is_armed };
        self.add_met(&mut watched, self.met(trigger, begin, names));
        watched
    }
}

/// What is known of the spans whose name has some string index.
#[derive(Clone, Copy)]
struct Known {
    /// The triggers that have this name.
    by_name: TriggerSet,
    /// The triggers that have had the `otel.name` of such a span. Its end does not repeat that field.
    by_field: TriggerSet,
}

/// One provider's open spans that have a trigger.
#[derive(Default)]
pub(crate) struct SpanWatch {
    /// By tid, each with its depth.
    threads: FxHashMap<u64, Vec<(usize, Watched)>>,
    /// By the name's hash and the trigger.
    async_spans: AsyncPairs<(u64, usize), Option<Watched>, Met>,
    /// By string index.
    known: Vec<Option<Known>>,
}

impl SpanWatch {
    pub fn observe(
        &mut self,
        run: &Run,
        names: &Names,
        triggers: &mut SpanTriggers,
        notices: &mut Vec<Notice>,
    ) {
        self.known.resize(usize::from(names.count()) + 1, None);
        let mut open = self.threads.remove(&run.tid).unwrap_or_else(|| {
            let mut open = Vec::new();
            for (depth, (begin, _)) in decode_events(&run.open_before).enumerate() {
                let own = members(self.triggers_of(&begin, names, triggers).0);
                open.extend(own.map(|trigger| (depth, triggers.watch(trigger, &begin, names))));
            }
            open
        });
        let (pid, mut depth) =
            (kernel_id(run.provider.pid), split_records(&run.open_before).count());
        for record in split_records(&run.records) {
            // Decoding is most of the cost, and few events concern a trigger.
            let decode = || Event::decode(record, &AnyRefs).ok().flatten();
            match EventHeader::from_bits(record[0]).kind() {
                Some(EventKind::Begin) => {
                    if !self.is_unwatched(record)
                        && let Some(event) = decode()
                    {
                        let own = members(self.triggers_of(&event, names, triggers).0);
                        open.extend(
                            own.map(|trigger| (depth, triggers.watch(trigger, &event, names))),
                        );
                    }
                    depth += 1;
                }
                Some(EventKind::End) => {
                    depth = depth.saturating_sub(1);
                    while let Some((_, mut watched)) = open.pop_if(|(at, _)| *at >= depth)
                        && let Some(event) = decode()
                    {
                        let met = triggers.met(watched.trigger, &event, names);
                        triggers.add_met(&mut watched, met);
                        notices.extend(watched.check(pid, event.timestamp));
                    }
                }
                Some(EventKind::AsyncBegin | EventKind::AsyncEnd) if !self.is_unwatched(record) => {
                    let Some(event) = decode() else { continue };
                    let (own, of_name) = self.triggers_of(&event, names, triggers);
                    for trigger in members(of_name) {
                        let key = (run.provider.strings().hash(event.name), trigger);
                        let (id, time_ns) = (event.detail, event.timestamp);
                        self.async_spans.limit_to(MAX_WAITING);
                        let pair = if event.kind == EventKind::AsyncEnd {
                            self.async_spans.end(
                                id,
                                key,
                                time_ns,
                                triggers.met(trigger, &event, names),
                            )
                        } else {
                            // A begin with another `otel.name` is kept too, or its end would wait in vain.
                            let watched = (own & 1 << trigger != 0)
                                .then(|| triggers.watch(trigger, &event, names));
                            self.async_spans.begin(id, key, time_ns, watched)
                        };
                        if let Some(Pair { begin: Some(mut watched), end, end_ns, .. }) = pair {
                            triggers.add_met(&mut watched, end);
                            notices.extend(watched.check(pid, end_ns));
                        }
                    }
                }
                _ => {}
            }
        }
        if !open.is_empty() && !run.is_last {
            self.threads.insert(run.tid, open);
        }
    }

    /// Whether no trigger has had the name of the span in `record`, which has no `otel.name` either.
    #[inline]
    fn is_unwatched(&self, record: &[u64]) -> bool {
        let known = self.known.get(usize::from(EventHeader::from_bits(record[0]).name()));
        matches!(known, Some(Some(Known { by_name: 0, by_field: 0 })))
            && !has_string_argument(record)
    }

    /// The triggers that watch the span of `event`, and those that watch any span of its name.
    #[inline]
    fn triggers_of(
        &mut self,
        event: &Event,
        names: &Names,
        triggers: &mut SpanTriggers,
    ) -> (TriggerSet, TriggerSet) {
        let mut of_inline_name = None;
        let slot = match event.name {
            StringRef::Index(index) => self.known.get_mut(usize::from(index)),
            StringRef::Inline(_) => None,
        };
        let known = slot.unwrap_or(&mut of_inline_name).get_or_insert_with(|| Known {
            by_name: triggers.find(names.bytes(event.name)),
            by_field: 0,
        });
        let mut by_field = 0;
        // Only a begin with an interned name will do, since nothing else could be paired with its end.
        if event.kind != EventKind::AsyncEnd && matches!(event.name, StringRef::Index(_)) {
            event.arguments.iter().for_each(|argument| {
                if let Value::String(text) = argument.value
                    && names.bytes(argument.name) == NAME_FIELD.as_bytes()
                    && let FieldValue::Text(name) = FieldValue::of_text(names.bytes(text))
                {
                    by_field = triggers.find(name);
                }
            });
        }
        known.by_field |= by_field;
        (known.by_name | by_field, known.by_name | known.by_field)
    }

    /// Fires for the spans that were still open at `time_ns`, up to which every event has been observed.
    pub fn check_open(&mut self, pid: u64, time_ns: u64, notices: &mut Vec<Notice>) {
        let on_threads = self.threads.values_mut().flatten().map(|(_, watched)| watched);
        notices.extend(
            on_threads
                .chain(self.async_spans.open_mut().flatten())
                .filter_map(|it| it.check(pid, time_ns)),
        );
    }
}
