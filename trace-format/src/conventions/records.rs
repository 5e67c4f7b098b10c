//! The records in which a trace describes itself: its origin, and what it lacks.
//!
//! All but [`Missing`] are kernel objects of kind 0, which viewers skip.

use super::names::{
    CAUSE_ARGUMENT, FORMAT_VERSION, FROM_ARGUMENT, MISSING, OWN_CATEGORY, UNTIL_ARGUMENT,
    WHAT_ARGUMENT,
};
use crate::reader::Tables;
use crate::record::{
    Argument, Arguments, Event, EventKind, KernelObject, Record, StringRef, Value,
};
use std::fmt;

const ORIGIN: &str = "fxtrace.origin";
const GROWING: &str = "fxtrace.growing";
const COMPLETE: &str = "fxtrace.complete";
const LIFETIME: &str = "fxtrace.lifetime";
/// The texts of a [`Missing`] are cut to this length.
const MAX_TEXT_BYTES: usize = 1024;

fn own_object<'a>(name: &'a str, koid: u64, arguments: &'a [Argument]) -> Record<'a> {
    let (name, arguments) = (name.into(), Arguments::new(arguments));
    Record::KernelObject(KernelObject { kind: 0, koid, name, arguments })
}

fn as_own_object<'a>(record: &Record<'a>, tables: &Tables, name: &str) -> Option<KernelObject<'a>> {
    let Record::KernelObject(object) = *record else { return None };
    (object.kind == 0 && tables.bytes(object.name) == name.as_bytes()).then_some(object)
}

/// Where and when a trace was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The host's name.
    pub host: String,
    /// A moment on the trace's clock.
    pub boottime_ns: u64,
    /// The same moment since the Unix epoch.
    pub realtime_ns: u64,
}

impl Origin {
    /// The origin that `record` holds, if it holds one.
    pub fn from_record(record: &Record, tables: &Tables) -> Option<Self> {
        let arguments = as_own_object(record, tables, ORIGIN)?.arguments;
        Some(Self {
            host: tables.text_argument(arguments, "host")?,
            boottime_ns: tables.argument(arguments, "boottime_ns")?.as_u64()?,
            realtime_ns: tables.argument(arguments, "realtime_ns")?.as_u64()?,
        })
    }

    pub(crate) fn with_record<T>(&self, then: impl FnOnce(Record) -> T) -> T {
        let arguments = [
            Argument::new("version", Value::U32(FORMAT_VERSION)),
            Argument::new("host", Value::String(self.host.as_str().into())),
            Argument::new("boottime_ns", Value::U64(self.boottime_ns)),
            Argument::new("realtime_ns", Value::U64(self.realtime_ns)),
        ];
        then(own_object(ORIGIN, 0, &arguments))
    }
}

/// Whether a file ends where its recorder meant it to. The last of these records holds, and a file
/// without any says nothing about its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    /// More records were to follow: the file is still being written, or its writer was killed.
    Growing,
    /// The recorder had written everything so far.
    Complete,
}

impl Completeness {
    /// What `record` says, if it is such a record.
    pub fn from_record(record: &Record, tables: &Tables) -> Option<Self> {
        let is_it = |it: &Self| as_own_object(record, tables, it.name()).is_some();
        [Self::Growing, Self::Complete].into_iter().find(is_it)
    }

    pub(crate) fn record(self) -> Record<'static> {
        own_object(self.name(), 0, &[])
    }

    fn name(self) -> &'static str {
        match self {
            Self::Growing => GROWING,
            Self::Complete => COMPLETE,
        }
    }
}

/// In a feed: a pid or tid starts or stops standing for one process, program or thread.
///
/// The manager uses this record to raise [`ids`](super::ids), and does not pass it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifetimeChange {
    /// The kernel's pid or tid.
    pub id: u32,
    /// When.
    pub time_ns: u64,
    /// True at a `fork`, `clone` or `exec`, and false at an exit.
    pub starts: bool,
}

impl LifetimeChange {
    /// The change that `record` holds, if it holds one.
    pub fn from_record(record: &Record, tables: &Tables) -> Option<Self> {
        let KernelObject { koid, arguments, .. } = as_own_object(record, tables, LIFETIME)?;
        Some(Self {
            id: koid.try_into().ok()?,
            time_ns: tables.argument(arguments, "time_ns")?.as_u64()?,
            starts: tables.argument(arguments, "starts")? == Value::Bool(true),
        })
    }

    pub(crate) fn with_record<T>(self, then: impl FnOnce(Record) -> T) -> T {
        let arguments = [
            Argument::new("time_ns", Value::U64(self.time_ns)),
            Argument::new("starts", Value::Bool(self.starts)),
        ];
        then(own_object(LIFETIME, self.id.into(), &arguments))
    }
}

/// Something that a trace should hold and does not, in an amount that nobody could count.
///
/// It is stored as an instant called [`MISSING`] on a notes track. Each file of a recording repeats
/// it, so the instant's own time says only where it was written.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Missing {
    /// What is missing, such as `CPU samples`.
    pub what: String,
    /// Why, such as `the kernel denies perf events to this user`.
    pub cause: String,
    /// The process that it is missing from, or 0 for all.
    pub pid: u64,
    /// From when, if not from the start.
    pub from_ns: Option<u64>,
    /// Until when, if not to the end.
    pub until_ns: Option<u64>,
}

impl Missing {
    /// Says that `what` is missing from every process, for the whole recording.
    pub fn new(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { what: what.into(), cause: cause.into(), ..Self::default() }
    }

    /// What `event` says is missing, if it is such an instant.
    pub fn from_event(event: &Event, tables: &Tables) -> Option<Self> {
        let is_it = event.kind == EventKind::Instant
            && tables.bytes(event.name) == MISSING.as_bytes()
            && tables.bytes(event.category) == OWN_CATEGORY.as_bytes();
        let arguments = is_it.then_some(event.arguments)?;
        let time = |name| tables.argument(arguments, name).and_then(Value::as_u64);
        Some(Self {
            what: tables.text_argument(arguments, WHAT_ARGUMENT)?,
            cause: tables.text_argument(arguments, CAUSE_ARGUMENT)?,
            pid: tables.thread(event.thread).pid,
            from_ns: time(FROM_ARGUMENT),
            until_ns: time(UNTIL_ARGUMENT),
        })
    }

    pub(crate) fn arguments(&self) -> Vec<Argument<'_>> {
        let texts =
            [(WHAT_ARGUMENT, &self.what), (CAUSE_ARGUMENT, &self.cause)].map(|(name, text)| {
                Argument::new(
                    name,
                    Value::String(StringRef::from(text.as_str()).cut(MAX_TEXT_BYTES)),
                )
            });
        let times = [(FROM_ARGUMENT, self.from_ns), (UNTIL_ARGUMENT, self.until_ns)];
        let times = times.map(|(name, time)| Some(Argument::new(name, Value::U64(time?))));
        texts.into_iter().chain(times.into_iter().flatten()).collect()
    }
}

/// A sentence without its capital and full stop: `the trace lacks CPU samples: perf is denied`.
impl fmt::Display for Missing {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the trace lacks {}: {}", self.what, self.cause)
    }
}
