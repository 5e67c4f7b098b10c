//! The fields of records and samples, as text.

use crate::text::printable;
use fxtrace_analysis::function_of;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{
    Arguments, Event, EventKind, Metadata, ProfilerData, Record, Scheduling, StringRef, ThreadRef,
    Value,
};
use fxtrace_format::stacks::{Block, Frame, Sample, Wait};

pub fn of_record(record: &Record, tables: &Tables) -> String {
    Fields(tables).of(record)
}

pub fn of_sample(sample: &Sample) -> String {
    let Sample { time_ns, pid, tid, cpu, kind, weight, stack, wait, block } = sample;
    let frames: Vec<_> = stack.iter().map(|one| frame(one)).collect();
    let (time, wait) = (seconds(*time_ns), wait.as_ref().map(of_wait).unwrap_or_default());
    let block = block.as_deref().map(of_block).unwrap_or_default();
    format!("{time} {pid}/{tid} {kind}={weight}{wait}{block} cpu={cpu} {}", frames.join(" > "))
}

fn of_block(Block { id, size, age_ns, is_unknown }: &Block) -> String {
    format!(" block={id} size={size} age={age_ns}{}", if *is_unknown { " unknown" } else { "" })
}

fn of_wait(wait: &Wait) -> String {
    let Wait { length_ns, continued, unfinished, cause, peer_pid, lock, holder_tid } = wait;
    let details = [
        continued.then(|| " continued".to_owned()),
        unfinished.then(|| " unfinished".to_owned()),
        peer_pid.map(|pid| format!(" peer={pid}")),
        lock.map(|address| format!(" lock={address:#x}")),
        holder_tid.map(|tid| format!(" holder={tid}")),
    ];
    let details: String = details.into_iter().flatten().collect();
    format!(" length={length_ns} {}{details}", quoted(cause.to_string().as_bytes()))
}

fn frame(frame: &Frame) -> String {
    let function = quoted(function_of(frame).as_bytes());
    match (frame.file.as_str(), frame.line) {
        ("", _) => function,
        (file, 0) => format!("{function} ({})", printable(file)),
        (file, line) => format!("{function} ({}:{line})", printable(file)),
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
