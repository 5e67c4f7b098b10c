//! The writer's fast path: whole runs of checked events, in their provider's own string table.

use super::nesting::Nesting;
use super::run::{OpenSpans, Provider, Run, decode_events, shared_span_words};
use super::trace_writer::{TraceWriter, WrittenProvider, WrittenThread};
use crate::conventions::WRITER;
use crate::conventions::{CAUSE_ARGUMENT, COUNT_ARGUMENT, DROPPED_EVENTS, END_LOST_ARGUMENT};
use crate::record::{
    AnyRefs, Argument, Arguments, Event, EventHeader, EventKind, Metadata, Record, StringRef,
    ThreadRef, Value, split_records,
};
use crate::words::WORD_BYTES;

/// More than the records that introduce a provider and a thread.
const INTRODUCTION_WORDS: usize = 128;
/// The size of an end with [`END_LOST_ARGUMENT`].
const LOST_END_WORDS: usize = 5;

impl TraceWriter {
    /// Writes a run, after any definitions that it needs. If the spans open before it are not those
    /// that the trace left open, the ones that ended meanwhile are closed and the new ones opened.
    pub fn write_run(&mut self, run: &Run) {
        let provider = self.written_provider(&run.provider);
        let known = provider.threads.remove(&run.tid);
        if known.is_none() && run.records.is_empty() && run.open_before.is_empty() {
            return;
        }
        let mut thread = known.unwrap_or_default();
        let strings = run.provider.strings();
        let defined = std::mem::replace(&mut provider.string_words, strings.records.len());
        let is_current = provider.current_tid.replace(run.tid) == Some(run.tid);

        self.enter(run.provider.id);
        self.out.extend_from_slice(strings.records.get(defined..).unwrap_or_default());
        drop(strings);
        if !is_current {
            self.put(Record::Thread { index: WRITER, thread: run.thread() });
        }
        if thread.name.replace(run.thread_name.clone()).as_ref() != Some(&run.thread_name) {
            self.name_thread(run.thread(), &run.thread_name);
        }
        self.reopen(&mut thread, &run.open_before);
        if run.summary.has_loose_flows || (run.summary.starts_with_flow && thread.instant_on_top) {
            self.write_arranged(run, &mut thread);
        } else {
            self.out.extend_from_slice(&run.records);
            if let Some(kind) = run.summary.last_slice {
                thread.instant_on_top = kind == EventKind::Instant;
            }
        }
        thread.open = run.open_after.clone();
        thread.last_ns = thread.last_ns.max(run.summary.last_ns);
        if !run.is_last {
            self.written_provider(&run.provider).threads.insert(run.tid, thread);
        }
    }

    /// The most bytes that [`Self::write_run`] would add, apart from the run's records, and the most
    /// for each word of those.
    pub fn bytes_needed(&self, run: &Run) -> (u64, u64) {
        let written = self.providers.get(&run.provider.id);
        let strings = run
            .provider
            .strings()
            .records
            .len()
            .saturating_sub(written.map_or(0, |it| it.string_words));
        let open = written.and_then(|it| it.threads.get(&run.tid)).map_or(0, |it| it.open.len());
        let words = INTRODUCTION_WORDS + strings + open * LOST_END_WORDS + run.open_before.len();
        let growth =
            if run.summary.has_loose_flows || run.summary.starts_with_flow { 3 } else { 1 };
        ((words * WORD_BYTES) as u64, growth * WORD_BYTES as u64)
    }

    /// Says that `count` events of `provider` are missing: in FXT's way, and in one that Perfetto shows.
    pub fn write_loss(&mut self, provider: &Provider, time_ns: u64, count: u64, cause: &str) {
        self.written_provider(provider);
        self.put(Record::Metadata(Metadata::BufferOverflow { provider: provider.id }));
        let arguments = [
            Argument::new(COUNT_ARGUMENT, Value::U64(count)),
            Argument::new(CAUSE_ARGUMENT, Value::String(cause.into())),
        ];
        let written = self.write_note(provider.pid, time_ns, DROPPED_EVENTS, &arguments);
        debug_assert!(written.is_ok(), "the cause is too long");
    }

    /// Frees what is known of a provider that will write no more.
    pub fn forget(&mut self, provider: &Provider) {
        self.providers.remove(&provider.id);
        self.named_notes_tracks.remove(&provider.pid);
    }

    /// Frees what is known of a thread whose last run will not be written.
    pub fn forget_thread(&mut self, provider: &Provider, tid: u64) {
        self.providers.entry(provider.id).and_modify(|it| _ = it.threads.remove(&tid));
    }

    fn written_provider(&mut self, provider: &Provider) -> &mut WrittenProvider {
        if !self.providers.contains_key(&provider.id) {
            self.introduce(provider.id, provider.name.as_bytes());
            self.name_process(provider.pid, provider.name.as_bytes());
        }
        self.providers.entry(provider.id).or_default()
    }

    fn reopen(&mut self, thread: &mut WrittenThread, wanted: &OpenSpans) {
        if thread.open == *wanted {
            return;
        }
        let shared = shared_span_words(&thread.open, wanted);
        let ended: Vec<_> = decode_events(&thread.open[shared..]).map(|(begin, _)| begin).collect();
        let last_ns = ended.iter().map(|begin| begin.timestamp).fold(thread.last_ns, u64::max);
        for begin in ended.iter().rev() {
            let flag = [Argument::new(END_LOST_ARGUMENT, Value::Bool(true))];
            let (writer, empty) = (ThreadRef::Index(WRITER), StringRef::EMPTY);
            let end = Event::new(EventKind::End, last_ns, writer, begin.category, empty);
            Event { arguments: Arguments::new(&flag), ..end }.write(&mut self.out);
        }
        self.out.extend_from_slice(&wanted[shared..]);
        thread.instant_on_top = false;
    }

    fn write_arranged(&mut self, run: &Run, thread: &mut WrittenThread) {
        let mut nesting =
            Nesting::new(split_records(&run.open_before).count(), thread.instant_on_top);
        let (mut copied, mut at) = (0, 0);
        for words in split_records(&run.records) {
            let before =
                EventHeader::from_bits(words[0]).kind().and_then(|kind| nesting.step(kind));
            if let Some(kinds @ [_, ..]) = before
                && let Ok(Some(flow)) = Event::decode(words, &AnyRefs)
            {
                self.out.extend_from_slice(&run.records[std::mem::replace(&mut copied, at)..at]);
                kinds.iter().for_each(|kind| Nesting::helper(*kind, flow).write(&mut self.out));
            }
            at += words.len();
        }
        self.out.extend_from_slice(&run.records[copied..at]);
        thread.instant_on_top = nesting.instant_on_top;
    }
}
