//! Chrome's trace event format, an event for an event.

use crate::error::Result;
use crate::events;
use crate::json::without_controls;
use crate::output::Output;
use crate::processes::ProcessTable;
use crate::scan::{Scan, Visitor};
use crate::selecting::Selected;
use crate::timeline::Timeline;
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, Record, StringRef, Value};
use fxtrace_format::stacks::{Kinds, Sample};
use serde::Serialize;
use serde_json::{Map, Value as Json, json, value::RawValue};
use std::borrow::Cow;
use std::io::Write;

/// Also gives the number of samples, for which the format has no place.
pub(super) fn write(mut timeline: Timeline, output: Output) -> Result<(Scan, u64)> {
    let whole = (!timeline.input().scope().is_whole()).then(|| timeline.select()).transpose()?;
    let text = String::from("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    let mut writer = Writer {
        output,
        text,
        separator: "\n",
        process_table: ProcessTable::default(),
        samples: 0,
        selected: timeline.widen().unwrap_or_default(),
    };
    let scan = timeline.input().scan(&mut writer)?;
    let scan = whole.map_or(scan, |outline| outline.scan);
    let mut process_table = std::mem::take(&mut writer.process_table);
    process_table.processes.retain(|pid, _| writer.selected.has_pid(*pid));
    process_table.threads.retain(|thread, _| writer.selected.has_tid(thread.tid));
    for (pid, _) in process_table.processes.iter().filter(|(_, process)| !process.name.is_empty()) {
        let name = process_table.process_label(*pid);
        writer
            .push(&json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
    }
    for (thread, name) in &process_table.threads {
        writer.push(&json!({"ph": "M", "name": "thread_name", "pid": thread.pid, "tid": thread.tid, "args": {"name": name}}));
    }
    writer.text += "\n]}\n";
    writer.drain()?;
    writer.output.finish()?;
    Ok((scan, writer.samples))
}

#[derive(Default, Serialize)]
struct ChromeEvent<'a> {
    ph: &'static str,
    ts: Option<Box<RawValue>>,
    pid: u64,
    tid: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cat: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id2: Option<Json>,
    /// What a flow binds to.
    #[serde(skip_serializing_if = "Option::is_none")]
    bp: Option<&'static str>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    args: Map<String, Json>,
}

/// Written as a decimal, since a float loses nanoseconds after some weeks of uptime.
fn micros(nanos: u64) -> Option<Box<RawValue>> {
    RawValue::from_string(format!("{}.{:03}", nanos / 1000, nanos % 1000)).ok()
}

struct Writer {
    output: Output,
    text: String,
    separator: &'static str,
    process_table: ProcessTable,
    samples: u64,
    selected: Selected,
}

impl Writer {
    fn push(&mut self, event: &impl Serialize) {
        let event = serde_json::to_string(event).expect("every key is a string");
        self.text
            .extend([std::mem::replace(&mut self.separator, ",\n"), &without_controls(&event)]);
    }

    fn write(&mut self, event: &Event, tables: &Tables) {
        let (time, thread) = (tables.nanos(event.timestamp), tables.thread(event.thread));
        let mut chrome = ChromeEvent {
            ph: ["i", "C", "B", "E", "X", "b", "n", "e", "s", "t", "f"][event.kind as usize],
            ts: micros(time),
            pid: thread.pid,
            tid: thread.tid,
            cat: Some(tables.text(event.category)),
            name: Some(tables.text(event.name)),
            ..ChromeEvent::default()
        };
        events::add_as_json(event.arguments, tables, &mut chrome.args);
        let id = || format!("{:#x}", event.detail);
        match event.kind {
            // In FXT an end closes the innermost span whatever it is called; here a name must match.
            EventKind::End => (chrome.cat, chrome.name) = (None, None),
            EventKind::Complete => match tables.nanos(event.detail).checked_sub(time) {
                Some(duration) => chrome.dur = micros(duration),
                None => return,
            },
            EventKind::Counter => {
                chrome.args.retain(|_, value| value.is_number());
                chrome.id = (event.detail != 0).then(id);
            }
            kind if kind.is_async() => chrome.id2 = Some(json!({"global": id()})),
            // In FXT the id alone joins a flow's events; here their names and categories must match.
            kind if kind.is_flow() => {
                chrome.args.insert("name".to_owned(), chrome.name.replace("flow".into()).into());
                (chrome.cat, chrome.id, chrome.bp) = (Some("flow".into()), Some(id()), Some("e"));
            }
            _ => {}
        }
        self.push(&chrome);
    }
}

impl Visitor for Writer {
    fn kinds(&self) -> Kinds {
        Kinds::ALL
    }

    fn event(&mut self, event: &Event, tables: &Tables) {
        if self.selected.takes_event(event, tables) {
            self.write(event, tables);
        }
    }

    fn record(&mut self, entry: &Entry) {
        self.process_table.learn(entry);
        if let Record::Log(log) = entry.record
            && self
                .selected
                .takes_moment(entry.tables.thread(log.thread), entry.tables.nanos(log.timestamp))
        {
            let message = [Argument::new("message", Value::String(StringRef::Inline(log.message)))];
            let instant = Event::new(EventKind::Instant, log.timestamp, log.thread, "log", "log");
            self.write(&Event { arguments: Arguments::new(&message), ..instant }, entry.tables);
        }
    }

    fn sample(&mut self, sample: Sample) {
        self.samples += u64::from(self.selected.takes_sample(&sample));
    }

    fn drain(&mut self) -> Result<()> {
        self.selected.check()?;
        self.output.with(|output| output.write_all(self.text.as_bytes()))?;
        self.text.clear();
        Ok(())
    }
}
