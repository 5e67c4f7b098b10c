//! A buffer's contents on their way to an output.

use crate::item::Item;
use crate::output::OutputError;
use crate::share::Stored;
use fxtrace_format::TraceWriter;
use fxtrace_format::conventions::Completeness;
use fxtrace_format::record::Argument;

const BATCH_BYTES: usize = 1 << 20;

/// The contents of a [`crate::Ring`] at one moment, to be unpacked and written on a sink's thread.
pub struct Snapshot {
    pub(crate) writer: TraceWriter,
    pub(crate) contents: Vec<Stored>,
}

impl Snapshot {
    /// Adds an instant from tracing itself, such as the trigger that asked for the snapshot.
    pub fn note(&mut self, pid: u64, time_ns: u64, name: &str, arguments: &[Argument]) {
        // Only an absurdly long argument can fail, and then the snapshot is still worth having.
        let _ = self.writer.write_note(pid, time_ns, name, arguments);
    }

    /// Gives `put` each batch, with the latest time so far.
    pub(crate) fn write(
        mut self,
        mut put: impl FnMut(&[u64], u64) -> Result<(), OutputError>,
    ) -> Result<(), OutputError> {
        let (mut batch, mut last_ns) = (self.writer.take(Vec::new()), 0);
        put(&batch, last_ns)?;
        for stored in self.contents {
            let mut write = |item: &Item| {
                item.write(&mut self.writer);
                last_ns = last_ns.max(item.last_ns());
            };
            match stored {
                Stored::Item(item) => write(&item),
                Stored::Block(block) => block.unpack(write),
            }
            if self.writer.pending_bytes() >= BATCH_BYTES {
                batch = self.writer.take(batch);
                put(&batch, last_ns)?;
            }
        }
        self.writer.write_completeness(Completeness::Complete);
        put(&self.writer.take(batch), last_ns)
    }
}
