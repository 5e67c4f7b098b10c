//! What fxtrace's traces say beyond plain FXT. All of it is made of ordinary records.
//!
//! Times are `CLOCK_BOOTTIME` nanoseconds.

mod samples;
mod tasks;

pub use samples::*;
pub use tasks::*;

use crate::record::{Event, EventKind};

/// The version of these conventions, written in each trace's [`Origin`].
pub const FORMAT_VERSION: u32 = 1;

/// The category of the events that tracing itself adds. Every recording takes it.
pub const OWN_CATEGORY: &str = "fxtrace";

/// The string index of [`OWN_CATEGORY`] in every provider. Its events are not the program's events.
pub const OWN_CATEGORY_INDEX: u16 = 1;

/// The thread reference by which a provider's events name the thread that wrote them.
pub const WRITER: u8 = 1;

/// An instant that marks a gap, with [`COUNT_ARGUMENT`] and [`CAUSE_ARGUMENT`].
pub const DROPPED_EVENTS: &str = "events dropped";
/// How many were lost.
pub const COUNT_ARGUMENT: &str = "count";
/// Why something was lost, or what fired a trigger.
pub const CAUSE_ARGUMENT: &str = "cause";

/// A span during which a thread waited for room in its buffer.
pub const WAIT_SPAN: &str = "waiting for the trace buffer";

/// An instant that says why a snapshot was saved. [`CAUSE_ARGUMENT`] is the trigger as typed, such
/// as `span:request:250ms`. The instant is in the process that fired it.
pub const TRIGGER: &str = "trigger";
/// On a [`TRIGGER`] fired by a span: the span's name.
pub const TRIGGER_SPAN_ARGUMENT: &str = "span";
/// On a [`TRIGGER`] fired by a span: the time at which the span began.
pub const TRIGGER_BEGIN_ARGUMENT: &str = "begin_ns";

/// True on a span's end if its real end fell in a gap, or was cut off: it lasted at least this long.
pub const END_LOST_ARGUMENT: &str = "fxtrace.end_lost";
/// True on a span that continues another, which was split because a span around it ended first.
pub const CONTINUED_ARGUMENT: &str = "fxtrace.continued";

/// A blob is one or more instants that carry, in order, its pieces in this blob argument.
pub const BLOB_DATA_ARGUMENT: &str = "data";
/// On a blob's piece: where the piece starts in the blob.
pub const BLOB_OFFSET_ARGUMENT: &str = "offset";
/// On a blob's piece: the size of the whole blob.
pub const BLOB_SIZE_ARGUMENT: &str = "size";

/// The [`Event::detail`] of an instant that is an alert: FXT's global scope.
pub const ALERT_SCOPE: u64 = 2;

/// Whether `event` was written by `alert!`.
#[inline]
pub fn is_alert(event: &Event) -> bool {
    event.kind == EventKind::Instant && event.detail == ALERT_SCOPE
}

/// The highest id that Linux gives a process or thread: its `PID_MAX_LIMIT`.
pub const MAX_TASK_ID: u32 = 1 << 22;

/// The highest CPU number that a trace may hold. Perfetto aborts on one past it.
pub const MAX_CPU: u16 = 4095;

/// Thread ids from here up name tracks that are not threads.
pub const FIRST_MADE_UP_TID: u64 = 1 << 30;

/// The track, called [`OWN_CATEGORY`], that holds a process's loss and trigger instants.
pub const fn notes_track(pid: u64) -> crate::record::Thread {
    crate::record::Thread { pid, tid: FIRST_MADE_UP_TID + pid }
}

/// Where and when a trace was recorded. It is stored as a kernel object of kind 0, which viewers skip.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The host's name.
    pub host: String,
    /// A moment on the trace's clock.
    pub boottime_ns: u64,
    /// The same moment since the Unix epoch.
    pub realtime_ns: u64,
}

#[cfg(feature = "files")]
mod origin_record {
    use super::{FORMAT_VERSION, Origin};
    use crate::reader::Tables;
    use crate::record::{Argument, Arguments, KernelObject, Record, Value};

    const NAME: &str = "fxtrace.origin";

    impl Origin {
        /// The origin that `record` holds, if it holds one.
        pub fn from_record(record: &Record, tables: &Tables) -> Option<Self> {
            let Record::KernelObject(object) = record else { return None };
            if object.kind != 0 || tables.bytes(object.name) != NAME.as_bytes() {
                return None;
            }
            let argument = |name| tables.argument(object.arguments, name);
            let Value::String(host) = argument("host")? else { return None };
            Some(Self {
                host: tables.text(host).into_owned(),
                boottime_ns: argument("boottime_ns")?.as_u64()?,
                realtime_ns: argument("realtime_ns")?.as_u64()?,
            })
        }

        pub(crate) fn with_record<T>(&self, then: impl FnOnce(Record) -> T) -> T {
            let arguments = [
                Argument::new("version", Value::U32(FORMAT_VERSION)),
                Argument::new("host", Value::String(self.host.as_str().into())),
                Argument::new("boottime_ns", Value::U64(self.boottime_ns)),
                Argument::new("realtime_ns", Value::U64(self.realtime_ns)),
            ];
            let (name, arguments) = (NAME.into(), Arguments::new(&arguments));
            then(Record::KernelObject(KernelObject { kind: 0, koid: 0, name, arguments }))
        }
    }
}
