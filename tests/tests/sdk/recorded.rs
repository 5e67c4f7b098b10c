//! Records a program, and reads its trace into something to assert on.

use fxtrace_format::Reader;
use fxtrace_format::conventions::{COUNT_ARGUMENT, DROPPED_EVENTS, PARENT_ARGUMENT, TASK_ARGUMENT};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Record, Thread, Value};
use fxtrace_tests::{Outcome, Perfetto, Running, Sandbox, program};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::process::{Command, Stdio};

pub const FILE: &str = "out.fxt";

/// An event, or a begin together with its end.
#[derive(Clone, Debug)]
pub struct Item {
    pub kind: EventKind,
    pub category: String,
    pub name: String,
    pub provider: u32,
    pub thread: Thread,
    pub begin_ns: u64,
    pub end_ns: Option<u64>,
    pub detail: u64,
    /// The name of the span around it.
    pub inside: Option<String>,
    /// Each value with its type, as in `I64(3)` and `"text"`.
    pub arguments: BTreeMap<String, String>,
}

impl Item {
    pub fn number(&self, key: &str) -> Option<u64> {
        self.arguments.get(key)?.split(['(', ')']).nth(1)?.parse().ok()
    }

    pub fn task(&self) -> Option<u64> {
        if self.kind.is_async() { Some(self.detail) } else { self.number(TASK_ARGUMENT) }
    }

    pub fn parent(&self) -> Option<u64> {
        self.number(PARENT_ARGUMENT)
    }

    /// The program's own arguments, as `key=value` in the order of their keys.
    pub fn fields(&self) -> String {
        let is_id = |key: &str| [TASK_ARGUMENT, PARENT_ARGUMENT].contains(&key);
        let own = self.arguments.iter().filter(|(key, _)| !is_id(key));
        own.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    pub fn covers(&self, other: &Self) -> bool {
        // The manager pins its clock anew between reads, so one tick may convert to two nearby times.
        self.begin_ns <= other.begin_ns + 1000
            && other.end_ns.is_some()
            && other.end_ns <= self.end_ns
    }

    fn add_arguments(&mut self, event: &Event, tables: &Tables) {
        self.arguments.extend(event.arguments.iter().map(|argument| {
            let value = match argument.value {
                Value::String(text) => format!("{:?}", tables.text(text)),
                Value::Blob(bytes) if bytes.len() > 16 => format!("Bytes({})", bytes.len()),
                value => format!("{value:?}"),
            };
            (tables.text(argument.name).into_owned(), value)
        }));
    }
}

pub struct Recorded {
    pub sandbox: Sandbox,
    /// What the program printed.
    pub stdout: String,
    pub items: Vec<Item>,
    /// The latest name of each process and thread, by the kind of its record and its id.
    names: HashMap<(u8, u64), String>,
}

/// One of the fixture's scenarios.
pub fn fixture(sandbox: &Sandbox, scenario: &str) -> Command {
    let mut command = sandbox.command(program("sdk-fixture"));
    command.arg(scenario).stdin(Stdio::piped());
    command
}

/// Starts to record the programs that are running.
pub fn attach(sandbox: &Sandbox, options: &str) -> Running {
    sandbox.spawn(&mut sandbox.trace(&format!("record -o {FILE} {options}")))
}

pub fn stop(recording: Running) -> Outcome {
    recording.signal("INT");
    recording.finish().succeeded()
}

impl Recorded {
    pub fn scenario(scenario: &str, options: &str) -> Self {
        let sandbox = Sandbox::default();
        let command = fixture(&sandbox, scenario);
        Self::command(sandbox, &command, options)
    }

    pub fn command(sandbox: Sandbox, command: &Command, options: &str) -> Self {
        let mut record = sandbox.trace(&format!("record -o {FILE} {options} --"));
        record.arg(command.get_program()).args(command.get_args());
        let outcome = sandbox.run(&mut record).succeeded();
        Self::read(sandbox, outcome.stdout)
    }

    /// Panics if the file is damaged, or if an end has no begin.
    pub fn read(sandbox: Sandbox, stdout: String) -> Self {
        let mut reader = Reader::new(File::open(sandbox.path(FILE)).unwrap());
        let (mut items, mut names) = (Vec::<Item>::new(), HashMap::new());
        let mut stacks = HashMap::<_, Vec<usize>>::new();
        let mut async_ends = Vec::new();
        while let Some(entry) = reader.next().unwrap() {
            let tables = entry.tables;
            if let Record::KernelObject(object) = entry.record {
                names.insert((object.kind, object.koid), tables.text(object.name).into_owned());
            }
            let Record::Event(event) = entry.record else { continue };
            let (thread, time) = (tables.thread(event.thread), tables.nanos(event.timestamp));
            let stack = stacks.entry((tables.provider(), thread)).or_default();
            if event.kind == EventKind::End {
                let begin = &mut items[stack.pop().expect("an end has a begin")];
                begin.end_ns = Some(time);
                begin.add_arguments(&event, tables);
                continue;
            }
            let mut item = Item {
                kind: event.kind,
                category: tables.text(event.category).into_owned(),
                name: tables.text(event.name).into_owned(),
                provider: tables.provider(),
                thread,
                begin_ns: time,
                end_ns: None,
                detail: event.detail,
                inside: stack.last().map(|at| items[*at].name.clone()),
                arguments: BTreeMap::new(),
            };
            item.add_arguments(&event, tables);
            stack.extend((event.kind == EventKind::Begin).then_some(items.len()));
            if event.kind == EventKind::AsyncEnd { &mut async_ends } else { &mut items }.push(item);
        }
        let begins = items.iter_mut().filter(|item| item.kind == EventKind::AsyncBegin);
        let mut begins: HashMap<_, _> =
            begins.map(|it| ((it.detail, it.name.clone()), it)).collect();
        for end in async_ends {
            let begin = begins.remove(&(end.detail, end.name)).expect("an async end has a begin");
            begin.end_ns = Some(end.begin_ns);
            begin.arguments.extend(end.arguments);
        }
        Self { sandbox, stdout, items, names }
    }

    /// Everything called `name` but async spans.
    pub fn all(&self, name: &str) -> Vec<&Item> {
        self.items.iter().filter(|it| it.name == name && it.kind != EventKind::AsyncBegin).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> &Item {
        only(self.all(name))
    }

    pub fn async_spans(&self, name: &str) -> Vec<&Item> {
        self.items.iter().filter(|it| it.name == name && it.kind == EventKind::AsyncBegin).collect()
    }

    #[track_caller]
    pub fn async_span(&self, name: &str) -> &Item {
        only(self.async_spans(name))
    }

    pub fn dropped(&self) -> usize {
        self.all(DROPPED_EVENTS).iter().map(|it| it.number(COUNT_ARGUMENT).unwrap() as usize).sum()
    }

    pub fn process_name(&self, item: &Item) -> &str {
        &self.names[&(1, item.thread.pid)]
    }

    pub fn thread_name(&self, item: &Item) -> &str {
        &self.names[&(2, item.thread.tid)]
    }

    /// The numbers that the program printed.
    pub fn printed<const N: usize>(&self) -> [usize; N] {
        let numbers = self.stdout.split_whitespace().map(|word| word.parse().unwrap());
        numbers.collect::<Vec<_>>().try_into().unwrap()
    }

    pub fn perfetto(&self) -> Perfetto {
        Perfetto::new(self.sandbox.path(FILE))
    }
}

#[track_caller]
fn only(items: Vec<&Item>) -> &Item {
    assert_eq!(items.len(), 1, "{items:#?}");
    items[0]
}
