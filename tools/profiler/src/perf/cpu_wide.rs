//! Events that cover every thread on a CPU.
//!
//! The kernel refuses such an event on a CPU that is offline, and stops it for good when its CPU goes
//! offline, as all but one do in a suspend. So the events are checked, and opened again.

use super::rings::{Slot, Totals};
use std::fs::File;
use std::io;

const CHECK_EVERY_NS: u64 = 250_000_000;

#[derive(Default)]
pub struct CpuWideEvents {
    /// Each slot, with its event and that event's running time at the last check.
    slots: Vec<(Slot, Option<(File, u64)>)>,
    /// What the events that were closed had lost.
    lost: u64,
    checked_ns: u64,
}

impl CpuWideEvents {
    pub fn open(slots: &[Slot], now_ns: u64) -> io::Result<Self> {
        let open = |slot: &Slot| match slot.open(-1) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok((*slot, None)),
            event => Ok((*slot, Some((event?, 0)))),
        };
        Ok(Self {
            slots: slots.iter().map(open).collect::<io::Result<_>>()?,
            lost: 0,
            checked_ns: now_ns,
        })
    }

    /// Opens events on the CPUs that have come online, if a check is due. Returns whether it opened any.
    pub fn follow_cpus(&mut self, now_ns: u64) -> bool {
        if now_ns < self.checked_ns + CHECK_EVERY_NS {
            return false;
        }
        self.checked_ns = now_ns;
        let mut has_opened = false;
        for (slot, open) in &mut self.slots {
            if let Some((event, running_ns)) = open {
                let totals = Totals::of(event);
                if std::mem::replace(running_ns, totals.running_ns) < totals.running_ns {
                    continue;
                }
                self.lost += totals.lost;
            }
            *open = slot.open(-1).ok().map(|event| (event, 0));
            has_opened |= open.is_some();
        }
        has_opened
    }

    /// Stops the events, and returns how many records they lost.
    pub fn close(&mut self) -> u64 {
        let events = self.slots.drain(..).filter_map(|(_, open)| open);
        std::mem::take(&mut self.lost)
            + events.map(|(event, _)| Totals::of(&event).lost).sum::<u64>()
    }
}
