//! A track in a provider's process that the manager writes itself.

use super::drained::Drained;
use super::writer::{TidResolver, Writer};
use crate::names::Names;
use fxtrace_format::conventions::{OWN_CATEGORY_INDEX, WRITER};
use fxtrace_format::record::{Argument, Arguments, Event, EventKind, StringRef, ThreadRef};
use fxtrace_format::writer::{Run, RunSummary};
use fxtrace_ipc::buffer::handover::Owner;

/// A track of counters for one recording.
pub struct OwnTrack(Writer);

impl OwnTrack {
    /// A track called `name`, for this recording alone.
    pub fn new(name: &str, recording: u32) -> Self {
        let mut no_thread: TidResolver = Box::new(|_| None);
        let mut writer = Writer::new(Owner { recording, ..Owner::default() }, &mut no_thread);
        writer.name = name.as_bytes().into();
        Self(writer)
    }

    /// Delivers one sample of the counter called `name`.
    pub fn count(
        &self,
        names: &Names,
        time_ns: u64,
        name: &str,
        values: &[Argument],
        deliver: impl FnOnce(Drained),
    ) {
        let (thread, category) = (ThreadRef::Index(WRITER), StringRef::Index(OWN_CATEGORY_INDEX));
        let event =
            Event::new(EventKind::Counter, time_ns, thread, category, StringRef::from(name));
        let mut records: Vec<u64> = Vec::new();
        event.with_arguments(Arguments::new(values)).write(&mut records);
        let summary = RunSummary { events: 1, last_ns: time_ns, ..RunSummary::default() };
        let run = &Run { records: records.into(), summary, ..self.0.empty_run(names) };
        let (addressee, categories) = (self.0.addressee, &[OWN_CATEGORY_INDEX]);
        deliver(Drained::Run { run, addressee, categories, waits: 0, has_alerts: false });
    }
}
