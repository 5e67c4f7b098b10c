//! A trace's spans, samples, waits, heap blocks and counters as Parquet tables.

mod table;

use super::labels::FunctionFinder;
use crate::error::Result;
use crate::events;
use crate::functions::FunctionTable;
use crate::names::{Name, Names};
use crate::output::create_folder;
use crate::scan::Scan;
use crate::stacks::StackCache;
use crate::timeline::{Analysis, Ending, Outline, ResolvedEvent, Span, SpanKind, Timeline};
use crate::waits::WaitSite;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Thread};
use fxtrace_format::stacks::{Block, Kind, Kinds, LiveBlocks, Sample, Wait};
use parquet::data_type::ByteArray;
use rustc_hash::FxHashMap;
use std::path::Path;
use table::{Cell, Table};

/// Every table starts with these. Spark reads no timestamps finer than microseconds.
const COMMON: &str =
    "required binary host (STRING); required binary process (STRING); required int64 pid;
    required binary thread (STRING); required int64 tid;
    optional int64 time (TIMESTAMP(MICROS, true)); required int64 time_ns;
    required int64 upid; required int64 utid;";
const SPANS: &str = "required binary category (STRING); required binary name (STRING); required binary kind (STRING);
    required int64 duration_ns; optional int64 self_ns; required int64 depth; required boolean finished;
    optional int64 id; required binary arguments (STRING);";
const SAMPLES: &str =
    "required binary kind (STRING); required binary unit (STRING); required int64 weight;
    required int64 cpu; required binary function (STRING); required binary module (STRING);";
const STACK: &str =
    "required group stack (LIST) { repeated group list { required binary element (STRING); } }";
const WAITS: &str = "required int64 duration_ns; required int64 weight; required boolean continued; required boolean finished;
    required binary syscall (STRING); required binary class (STRING); required binary object (STRING);
    required boolean idle; optional int64 peer_upid; optional int64 holder_utid; required binary function (STRING);";
const HEAP: &str =
    "required int64 size; required int64 bytes; required double blocks; required boolean retained;
    required boolean live; optional int64 lifetime_ns; required binary function (STRING);";
const COUNTERS: &str = "required binary category (STRING); required binary name (STRING); required binary series (STRING);
    required int64 id; required double value;";

/// Shared texts are forgotten past this many.
const MAX_SHARED_TEXTS: usize = 100_000;

pub(super) fn write(mut timeline: Timeline, folder: &Path) -> Result<Scan> {
    let (functions, mut outline) = timeline.prepare(FunctionFinder::default)?;
    let names = std::mem::take(&mut outline.names);
    create_folder(folder)?;
    let table = |name: &str, columns: &str| {
        Table::create(&folder.join(name), &format!("{COMMON} {columns}"))
    };
    let writer = Writer {
        spans: table("spans.parquet", SPANS)?,
        samples: table("samples.parquet", &[SAMPLES, STACK].concat())?,
        waits: table("waits.parquet", &[WAITS, STACK].concat())?,
        heap: table("heap.parquet", &[HEAP, STACK].concat())?,
        live_blocks: LiveBlocks::default(),
        counters: table("counters.parquet", COUNTERS)?,
        outline,
        fallback_host: timeline.input().file_name().to_owned(),
        threads: FxHashMap::default(),
        texts: Texts::default(),
        functions: functions.table,
        stacks: StackCache::default(),
        sites: StackCache::default(),
    };
    let (mut writer, outline) = timeline.replay(writer, names)?;
    for sample in std::mem::take(&mut writer.live_blocks).iter() {
        writer.block(sample, None);
        writer.heap.drain()?;
    }
    let outputs = [
        writer.spans.close()?,
        writer.samples.close()?,
        writer.waits.close()?,
        writer.heap.close()?,
        writer.counters.close()?,
    ];
    outputs.into_iter().try_for_each(|output| output.finish())?;
    Ok(outline.scan)
}

/// Spares each row an allocation for text that most rows repeat.
#[derive(Default)]
struct Texts(FxHashMap<Box<[u8]>, ByteArray>);

impl Texts {
    fn of(&mut self, text: impl AsRef<[u8]>) -> ByteArray {
        let text = text.as_ref();
        if let Some(shared) = self.0.get(text) {
            return shared.clone();
        }
        if self.0.len() == MAX_SHARED_TEXTS {
            self.0.clear();
        }
        self.0
            .entry(text.into())
            .or_insert_with(|| String::from_utf8_lossy(text).as_ref().into())
            .clone()
    }
}

#[derive(Default)]
struct Opened {
    /// The category and the name. A [`Name`] would not do, since their number is limited.
    texts: Option<[ByteArray; 2]>,
    depth: u64,
    /// Its begin and its end, if they have arguments, as [`events::hold`] writes them.
    events: Vec<u64>,
}

struct Writer {
    spans: Table,
    samples: Table,
    waits: Table,
    heap: Table,
    /// A block's row is written when its fate is known.
    live_blocks: LiveBlocks,
    counters: Table,
    outline: Outline,
    fallback_host: String,
    /// The names of each thread's host, its process and itself.
    threads: FxHashMap<Thread, [ByteArray; 3]>,
    texts: Texts,
    functions: FunctionTable,
    /// The labels of each stack's functions.
    stacks: StackCache<Vec<ByteArray>>,
    sites: StackCache<WaitSite>,
}

impl Writer {
    fn labels(&mut self, sample: &Sample) -> Vec<ByteArray> {
        let labels = self.stacks.get(&sample.stack, |stack| {
            stack.iter().map(|frame| self.texts.of(self.functions.label_of(frame))).collect()
        });
        labels.clone()
    }

    fn block(&mut self, allocation: &Sample, free: Option<&Block>) {
        let stack = self.labels(allocation);
        let own = [
            Cell::Integer(allocation.block.as_ref().map_or(0, |block| block.size)),
            Cell::Integer(allocation.weight),
            Cell::Double(allocation.blocks()),
            Cell::Bool(allocation.kind == Kind::Retained),
            Cell::Bool(free.is_none()),
            Cell::MaybeInteger(free.filter(|free| !free.is_unknown).map(|free| free.age_ns)),
            Cell::Text(stack.last().cloned().unwrap_or_else(|| self.texts.of(""))),
            Cell::TextList(stack),
        ];
        let row = self.common(allocation.thread(), allocation.allocated_ns()).chain(own);
        self.heap.push(row);
    }

    fn wait(&mut self, sample: &Sample, wait: &Wait, stack: Vec<ByteArray>) {
        let (site, cause) = (self.sites.get(&sample.stack, WaitSite::of), &*wait.cause);
        let function =
            site.own_frame().map(|frame| self.functions.label_of(frame)).unwrap_or_default();
        let own = [
            Cell::Integer(wait.length_ns),
            Cell::Integer(sample.weight),
            Cell::Bool(wait.continued),
            Cell::Bool(!wait.unfinished),
            Cell::Text(self.texts.of(&cause.syscall)),
            Cell::Text(self.texts.of(cause.class.name())),
            Cell::Text(self.texts.of(site.object(cause))),
            Cell::Bool(site.is_idle(cause)),
            Cell::MaybeInteger(wait.peer_pid.map(u64::from)),
            Cell::MaybeInteger(wait.holder_tid.map(u64::from)),
            Cell::Text(self.texts.of(function)),
            Cell::TextList(stack),
        ];
        let row = self.common(sample.thread(), sample.time_ns).chain(own);
        self.waits.push(row);
    }

    fn common(&mut self, thread: Thread, time: u64) -> impl Iterator<Item = Cell> + use<> {
        let process_table = &self.outline.process_table;
        let names = self.threads.entry(thread).or_insert_with(|| {
            let host = process_table.host(thread.pid).unwrap_or(&self.fallback_host);
            [host, process_table.process_name(thread.pid), process_table.thread_name(thread)]
                .map(ByteArray::from)
        });
        let [host, process, thread_name] = names.clone().map(Cell::Text);
        let wall_clock = Cell::MaybeInteger(self.outline.unix_ns(time).map(|nanos| nanos / 1000));
        [
            host,
            process,
            Cell::Integer(process_table.kernel_id(thread.pid)),
            thread_name,
            Cell::Integer(process_table.kernel_id(thread.tid)),
            wall_clock,
            Cell::Integer(time),
            Cell::Integer(thread.pid),
            Cell::Integer(thread.tid),
        ]
        .into_iter()
    }
}

impl Analysis for Writer {
    type Extra = Opened;

    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn begin(&mut self, resolved: ResolvedEvent, _: Name, parent: Option<&Opened>) -> Opened {
        let texts = Some(
            [resolved.event.category, resolved.event.name]
                .map(|text| self.texts.of(resolved.tables.bytes(text))),
        );
        let mut opened = Opened {
            texts,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            events: Vec::new(),
        };
        events::hold_if_arguments(resolved.event, resolved.tables, &mut opened.events);
        opened
    }

    fn end(&mut self, opened: &mut Opened, event: &Event, tables: &Tables) {
        events::hold(event, tables, &mut opened.events);
    }

    fn span(&mut self, span: &Span, opened: Opened, names: &Names) {
        let arguments = events::held_arguments([&opened.events[..]]);
        let arguments = match arguments.is_empty() {
            true => self.texts.of("{}"),
            false => serde_json::Value::Object(arguments).to_string().into_bytes().into(),
        };
        let [category, name] = opened
            .texts
            .unwrap_or_else(|| [&[], names.bytes(span.name)].map(|text| self.texts.of(text)));
        let kind = match span.kind {
            SpanKind::Thread => "thread",
            SpanKind::Poll => "poll",
            SpanKind::Async => "async",
        };
        let row = self.common(span.thread, span.start).chain([
            Cell::Text(category),
            Cell::Text(name),
            Cell::Text(self.texts.of(kind)),
            Cell::Integer(span.duration()),
            Cell::MaybeInteger((span.kind != SpanKind::Async).then(|| span.self_ns())),
            Cell::Integer(opened.depth),
            Cell::Bool(span.ending == Ending::Seen),
            Cell::MaybeInteger((span.id != 0 || span.kind == SpanKind::Async).then_some(span.id)),
            Cell::Text(arguments),
        ]);
        self.spans.push(row);
    }

    fn moment(&mut self, resolved: ResolvedEvent, _: Option<&Opened>) {
        let ResolvedEvent { event, tables, time, thread, .. } = resolved;
        for argument in event.arguments.iter().filter(|_| event.kind == EventKind::Counter) {
            let Some(value) = argument.value.as_number() else { continue };
            let texts = [event.category, event.name, argument.name]
                .map(|text| Cell::Text(self.texts.of(tables.bytes(text))));
            let row = self
                .common(thread, time)
                .chain(texts)
                .chain([Cell::Integer(event.detail), Cell::Double(value)]);
            self.counters.push(row);
        }
    }

    fn sample(&mut self, sample: Sample) {
        if sample.block.is_some() {
            let allocation = self.live_blocks.apply(&sample);
            return allocation.iter().for_each(|it| self.block(it, sample.block.as_deref()));
        }
        let stack = self.labels(&sample);
        if let Some(wait) = &sample.wait {
            return self.wait(&sample, wait, stack);
        }
        let function = stack.last().cloned().unwrap_or_else(|| self.texts.of(""));
        let module = self.texts.of(sample.stack.last().map_or("", |leaf| &leaf.module.path));
        let own = [
            Cell::Text(self.texts.of(sample.kind.name())),
            Cell::Text(self.texts.of(sample.kind.unit().name())),
            Cell::Integer(sample.weight),
            Cell::Integer(sample.cpu.into()),
            Cell::Text(function),
            Cell::Text(module),
            Cell::TextList(stack),
        ];
        let row = self.common(sample.thread(), sample.time_ns).chain(own);
        self.samples.push(row);
    }

    fn drain(&mut self) -> Result<()> {
        [&mut self.spans, &mut self.samples, &mut self.waits, &mut self.heap, &mut self.counters]
            .into_iter()
            .try_for_each(Table::drain)
    }
}
