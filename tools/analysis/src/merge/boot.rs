//! Groups the inputs by the boot of the host that they were recorded in.

use super::part::{Extent, Part};
use crate::processes::ProcessTable;
use crate::timeline::Outline;
use fxtrace_format::conventions::{Missing, Origin};
use rustc_hash::FxHashSet;

/// Two traces of one boot give slightly different boot times if the wall clock was corrected between
/// them. A larger difference means another boot.
const SAME_BOOT_NS: u128 = 1_000_000_000;

/// When the host booted, since the Unix epoch.
pub(super) fn boot_ns(origin: &Origin) -> i128 {
    i128::from(origin.realtime_ns) - i128::from(origin.boottime_ns)
}

/// The inputs of one boot, and what they hold together. An input without an origin is alone.
#[derive(Default)]
pub(super) struct Boot {
    pub parts: Vec<Part>,
    pub process_table: ProcessTable,
    pub cpus: u32,
    pub scheduled_tids: FxHashSet<u64>,
    pub missing: FxHashSet<Missing>,
    pub last_ns: u64,
}

impl Boot {
    pub fn includes(&self, origin: Option<&Origin>) -> bool {
        self.process_table.origin.as_ref().zip(origin).is_some_and(|(own, other)| {
            own.host == other.host && boot_ns(own).abs_diff(boot_ns(other)) <= SAME_BOOT_NS
        })
    }

    pub fn add(&mut self, part: Part, extent: Extent, outline: Outline) {
        let mut other = outline.process_table;
        self.process_table.origin = self.process_table.origin.take().or(other.origin.take());
        // A process or thread may be renamed, and its latest name is the one to keep.
        self.process_table.absorb(other, part.last_ns >= self.last_ns);
        self.last_ns = self.last_ns.max(part.last_ns);
        self.cpus = self.cpus.max(extent.cpus);
        self.scheduled_tids.extend(extent.scheduled_tids);
        self.missing.extend(outline.missing.into_iter().chain(outline.scan.missing_from_copy()));
        self.parts.push(part);
    }
}
