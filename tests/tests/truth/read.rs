//! Records the fixture, and reads a trace into a list.

use fxtrace_format::Reader;
use fxtrace_format::async_pairs::AsyncPairs;
use fxtrace_format::conventions::{Completeness, Missing, UNFINISHED_ARGUMENT};
use fxtrace_format::record::{Blob, EventKind, Record, Thread};
use fxtrace_format::stacks::{Kinds, Sample, SampleDecoder};
use fxtrace_tests::{Sandbox, program};
use std::collections::HashMap;
use std::path::Path;

/// Runs a shell `script` under `trace record OPTIONS -o t.fxt`. In the script, `$0` is the fixture.
pub fn record(options: &str, script: &str) -> (Sandbox, Trace) {
    let sandbox = Sandbox::default();
    let line = format!("record --summary-json summary.json -o t.fxt {options} -- sh -c");
    sandbox.run(sandbox.trace(&line).arg(script).arg(program("truth-fixture"))).succeeded();
    let trace = Trace::read(sandbox.path("t.fxt"));
    (sandbox, trace)
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub kind: EventKind,
    pub name: String,
    pub thread: Thread,
    pub id: u64,
    pub time_ns: u64,
    pub end_ns: Option<u64>,
    pub is_unfinished: bool,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// Every event but the ends, which are part of their begins.
    pub events: Vec<Seen>,
    pub samples: Vec<Sample>,
    pub missing: Vec<Missing>,
    pub completeness: Option<Completeness>,
}

impl Trace {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let file = std::fs::File::open(&path).unwrap();
        let (_, input) = fxtrace_format::compression::decompress(file).unwrap();
        let (mut trace, mut reader) = (Self::default(), Reader::new(input));
        let (mut open, mut pairs) = (HashMap::<_, Vec<_>>::new(), AsyncPairs::default());
        let mut decoder = SampleDecoder::new(Kinds::CPU_TIME);
        while let Some(entry) = reader.next().unwrap() {
            let tables = entry.tables;
            trace.completeness =
                Completeness::from_record(&entry.record, tables).or(trace.completeness);
            if let Record::Blob(blob @ Blob { kind: Blob::PERFETTO, .. }) = entry.record {
                decoder.decode(&blob, |sample| trace.samples.push(sample)).unwrap();
            }
            let Record::Event(event) = entry.record else { continue };
            trace.missing.extend(Missing::from_event(&event, tables));
            let (kind, id, time_ns) = (event.kind, event.detail, event.timestamp);
            let (name, thread) =
                (tables.text(event.name).into_owned(), tables.thread(event.thread));
            let is_unfinished = tables.argument(event.arguments, UNFINISHED_ARGUMENT).is_some();
            let (open, at) = (open.entry(thread).or_default(), trace.events.len());
            let pair = match kind {
                EventKind::AsyncBegin => pairs.begin(id, name.clone(), time_ns, at),
                EventKind::AsyncEnd => pairs.end(id, name.clone(), time_ns, is_unfinished),
                _ => None,
            };
            let mut ended = pair.map(|pair| (pair.begin, pair.end_ns, pair.end));
            match kind {
                EventKind::End => ended = Some((open.pop().unwrap(), time_ns, is_unfinished)),
                EventKind::AsyncEnd => {}
                _ => {
                    open.extend((kind == EventKind::Begin).then_some(at));
                    trace.events.push(Seen {
                        kind,
                        name,
                        thread,
                        id,
                        time_ns,
                        end_ns: None,
                        is_unfinished,
                    });
                }
            }
            if let Some((at, end_ns, is_unfinished)) = ended {
                (trace.events[at].end_ns, trace.events[at].is_unfinished) =
                    (Some(end_ns), is_unfinished);
            }
        }
        trace
    }

    /// The events of this name, in time order.
    pub fn all(&self, name: &str) -> Vec<&Seen> {
        let mut named: Vec<_> = self.events.iter().filter(|event| event.name == name).collect();
        named.sort_by_key(|event| event.time_ns);
        named
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &Seen {
        let [one] = self.all(name)[..] else { panic!("not one {name} in {self:#?}") };
        one
    }
}
