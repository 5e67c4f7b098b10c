//! `trace dump`.

use super::terminal;
use crate::text::printable;
use anyhow::Result;
use fxtrace_analysis::blobs::BlobSaver;
use fxtrace_analysis::check::record_name;
use fxtrace_analysis::input::Visitor;
use fxtrace_analysis::output::Output;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{
    Arguments, Event, EventKind, Metadata, ProfilerData, Record, Scheduling, StringRef, ThreadRef,
    Value,
};
use fxtrace_format::stacks::Sample;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Each line has the record's byte offset and kind. Times are in seconds on \
the trace's clock, and threads are PID/TID.

Examples:
  trace dump out.fxt | less
  trace dump out.fxt --blobs shaders/")]
pub struct Dump {
    /// The trace, plain or gzipped, or - for standard input
    file: PathBuf,
    /// Save each blob as a numbered file in this folder, and list those in place of the records
    #[arg(long, value_name = "DIR")]
    blobs: Option<PathBuf>,
}

impl Dump {
    pub fn run(self) -> Result<ExitCode> {
        let scan = match &self.blobs {
            Some(folder) => {
                let mut saver = BlobSaver::new(folder)?;
                let scan = saver.save_all(&mut terminal::open(&self.file)?)?;
                list_blobs(saver)?;
                scan
            }
            None => {
                let mut printer =
                    Printer { lines: String::new(), output: Output::create(Path::new("-"))? };
                let scan = terminal::open_silently(&self.file)?.scan(&mut printer)?;
                printer.output.finish()?;
                scan
            }
        };
        terminal::warn_of_damage(&terminal::name_of(&self.file), &scan);
        Ok(ExitCode::SUCCESS)
    }
}

fn list_blobs(saver: BlobSaver) -> Result<()> {
    let saved = saver.finish();
    if saved.is_empty() {
        terminal::note("the trace has no blobs");
    }
    saved.iter().try_for_each(|blob| {
        let path = printable(&blob.path.to_string_lossy());
        terminal::print(&match blob.announced_bytes {
            whole if whole > blob.bytes => {
                format!("{path}  {} of {whole} bytes; the rest is not in the trace\n", blob.bytes)
            }
            _ => format!("{path}  {} bytes\n", blob.bytes),
        })
    })
}

struct Printer {
    lines: String,
    output: Output,
}

impl Visitor for Printer {
    const EVENTS_AS_RECORDS: bool = true;

    fn record(&mut self, entry: &Entry) {
        let fields = Fields(entry.tables).of(&entry.record);
        let line = format!("{:>10} {:<13} {fields}", entry.offset, record_name(&entry.record));
        self.lines.extend([line.trim_end(), "\n"]);
    }

    fn sample(&mut self, sample: Sample) {
        let Sample { pid, tid, cpu, .. } = sample;
        let stack: Vec<_> =
            sample.stack.iter().map(|frame| quoted(frame.function.as_bytes())).collect();
        let (time, stack) = (seconds(sample.time_ns), stack.join(" > "));
        self.lines +=
            &format!("{:>10} {:<13} {time} {pid}/{tid} cpu={cpu} {stack}\n", "", "sample");
    }

    fn drain(&mut self) -> fxtrace_analysis::Result<()> {
        self.output.with(|output| output.write_all(self.lines.as_bytes()))?;
        self.lines.clear();
        Ok(())
    }
}

fn seconds(nanos: u64) -> String {
    format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)
}

fn quoted(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text).replace('\\', r"\\").replace('"', "\\\"");
    format!("\"{}\"", printable(&text))
}

/// Spells out a record's fields, with its references resolved.
struct Fields<'a>(&'a Tables);

impl Fields<'_> {
    fn of(&self, record: &Record) -> String {
        match *record {
            Record::Metadata(Metadata::Magic) => String::new(),
            Record::Metadata(Metadata::ProviderInfo { provider, name }) => {
                format!("{provider} {}", quoted(name))
            }
            Record::Metadata(
                Metadata::ProviderSection { provider } | Metadata::BufferOverflow { provider },
            ) => provider.to_string(),
            Record::Initialization { ticks_per_second } => format!("{ticks_per_second}/s"),
            Record::String { index, text } => format!("{index} {}", quoted(text)),
            Record::Thread { index, thread } => format!("{index} {}", self.thread(thread.into())),
            Record::Event(event) => self.event(&event),
            Record::Blob(blob) => {
                format!("{} kind={} bytes={}", self.text(blob.name), blob.kind, blob.payload.len())
            }
            Record::UserspaceObject(object) => {
                let (process, name) = (self.thread(object.process), self.text(object.name));
                format!(
                    "{process} {:#x} {name}{}",
                    object.pointer,
                    self.arguments(object.arguments)
                )
            }
            Record::KernelObject(object) => {
                let (name, arguments) = (self.text(object.name), self.arguments(object.arguments));
                format!("kind={} id={} {name}{arguments}", object.kind, object.koid)
            }
            Record::Scheduling(scheduling) => self.scheduling(scheduling),
            Record::Log(log) => {
                format!("{} {}", self.moment(log.timestamp, log.thread), quoted(log.message))
            }
            Record::Profiler(record) => {
                format!(
                    "{} {}",
                    self.moment(record.timestamp, record.thread),
                    profiler(record.data)
                )
            }
            Record::LargeBlob(blob) => {
                let (moment, arguments) = blob.metadata.map_or_else(Default::default, |about| {
                    (
                        self.moment(about.timestamp, about.thread) + " ",
                        self.arguments(about.arguments),
                    )
                });
                let (category, name) = (self.text(blob.category), self.text(blob.name));
                format!("{moment}{category} {name} bytes={}{arguments}", blob.payload.len())
            }
            Record::Unknown(words) => format!("header={:#018x} words={}", words[0], words.len()),
        }
    }

    fn event(&self, event: &Event) -> String {
        let detail = match (event.kind, event.detail) {
            (EventKind::Begin | EventKind::End, _) | (EventKind::Instant, 0) => String::new(),
            (EventKind::Instant, scope) => format!(" scope={scope}"),
            (EventKind::Complete, end) => format!(" end={}", self.time(end)),
            (_, id) => format!(" id={id:#x}"),
        };
        let (category, name) = (self.text(event.category), self.text(event.name));
        let moment = self.moment(event.timestamp, event.thread);
        format!("{moment} {category} {name}{detail}{}", self.arguments(event.arguments))
    }

    fn scheduling(&self, record: Scheduling) -> String {
        match record {
            Scheduling::LegacySwitch {
                timestamp, cpu, outgoing_state, outgoing, incoming, ..
            } => {
                let (time, state) = (self.time(timestamp), outgoing_state.0);
                let (from, to) = (self.thread(outgoing), self.thread(incoming));
                format!("{time} cpu={cpu} switch from={from} state={state} to={to}")
            }
            Scheduling::Switch {
                timestamp,
                cpu,
                outgoing_state,
                outgoing_tid,
                incoming_tid,
                arguments,
            } => {
                let (time, state, rest) =
                    (self.time(timestamp), outgoing_state.0, self.arguments(arguments));
                format!(
                    "{time} cpu={cpu} switch from={outgoing_tid} state={state} to={incoming_tid}{rest}"
                )
            }
            Scheduling::Wakeup { timestamp, cpu, tid, arguments } => {
                format!(
                    "{} cpu={cpu} wakeup tid={tid}{}",
                    self.time(timestamp),
                    self.arguments(arguments)
                )
            }
        }
    }

    fn arguments(&self, arguments: Arguments) -> String {
        let pairs = arguments.iter().map(|argument| {
            format!(" {}={}", printable(&self.0.text(argument.name)), self.value(argument.value))
        });
        pairs.collect()
    }

    fn value(&self, value: Value) -> String {
        match value {
            Value::Null => "null".to_owned(),
            Value::I32(number) => number.to_string(),
            Value::U32(number) => number.to_string(),
            Value::I64(number) => number.to_string(),
            Value::U64(number) | Value::Koid(number) => number.to_string(),
            Value::Double(number) => format!("{number:?}"),
            Value::String(text) => self.text(text),
            Value::Pointer(address) => format!("{address:#x}"),
            Value::Bool(value) => value.to_string(),
            Value::Blob(bytes) => format!("({} bytes)", bytes.len()),
            Value::Unknown => "(unknown type)".to_owned(),
        }
    }

    fn moment(&self, ticks: u64, thread: ThreadRef) -> String {
        format!("{} {}", self.time(ticks), self.thread(thread))
    }

    fn time(&self, ticks: u64) -> String {
        seconds(self.0.nanos(ticks))
    }

    fn thread(&self, thread: ThreadRef) -> String {
        let thread = self.0.thread(thread);
        format!("{}/{}", thread.pid, thread.tid)
    }

    fn text(&self, text: StringRef) -> String {
        quoted(self.0.bytes(text))
    }
}

fn profiler(data: ProfilerData) -> String {
    match data {
        ProfilerData::Module { id, name, build_id } => {
            let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("module {id} {} build_id={build_id}", quoted(name))
        }
        ProfilerData::Mapping { module, flags, start, length, module_address } => format!(
            "mapping module={module} flags={flags} start={start:#x} length={length:#x} \
             module_address={module_address:#x}"
        ),
        ProfilerData::Backtrace(frames) => format!("backtrace {frames:x?}"),
    }
}
