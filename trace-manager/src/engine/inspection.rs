//! What the engine checks of each provider from time to time, since a provider cannot say it.

use super::connection::ConnectionId;
use super::provider::Presence;
use super::state::Engine;
use fxtrace_ipc::procfs;
use std::time::{Duration, Instant};

/// A process that still has a program this long after it let go of its page has called `exec`.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// Programs enter their sandboxes early, so a provider is inspected less often as it ages, up to this.
const LONGEST_PERIOD: Duration = Duration::from_secs(2);
/// While there is no recording and no consumer, a provider is inspected only this often.
const UNWATCHED_PERIOD: Duration = Duration::from_secs(15);
/// A regular inspection looks at this many threads. The start of a recording looks at all.
const INSPECTED_THREADS: usize = 16;
/// During a recording, free chunks go back to the kernel once a period this long has used few.
const IDLE_PERIOD: Duration = Duration::from_secs(5);
const FEW_CHUNKS: u64 = 16;

impl Engine {
    /// Runs at each tick.
    pub(super) fn inspect(&mut self, id: ConnectionId, is_recorded: bool) {
        let is_unwatched = self.recordings.is_empty() && self.consumers.is_empty();
        let (Some(provider), now) = (self.providers.get_mut(&id), Instant::now()) else { return };
        let unseen_ns = self.calibration.now_ns().saturating_sub(provider.last_seen_ns);
        let may_skip = is_unwatched && Duration::from_nanos(unseen_ns) < UNWATCHED_PERIOD;
        match provider.presence {
            Presence::Running if may_skip => {}
            Presence::Running
                if provider
                    .page
                    .as_ref()
                    .is_some_and(|page| page.has_program(&provider.process))
                    && (provider.connection.is_some() || !provider.process.has_exited()) =>
            {
                provider.last_seen_ns = self.calibration.now_ns();
            }
            Presence::Running => return self.note_ending(id),
            // A large process can take long to give back its memory.
            Presence::Ending(since) => {
                let has_execed =
                    || now - since >= EXIT_GRACE && procfs::has_program(provider.process.pid);
                if provider.process.pidfd.is_none() || provider.process.has_exited() || has_execed()
                {
                    self.note_gone(id);
                }
                return;
            }
            Presence::Gone(_) => return,
        }
        provider.finish_shrinking(now);
        // A young program may yet start the SDK's thread, which waits to be told to connect.
        let is_young = now - provider.found_at < UNWATCHED_PERIOD;
        if now < provider.next_inspection || (may_skip && !is_young) {
            return;
        }
        provider.next_inspection = now + ((now - provider.found_at) / 8).min(LONGEST_PERIOD);
        if now - provider.idle_check.1 >= IDLE_PERIOD {
            let opened = provider.drain.mark();
            if is_recorded && opened.wrapping_sub(provider.idle_check.0) < FEW_CHUNKS {
                provider.drain.buffer().free_memory(FEW_CHUNKS as usize);
            }
            provider.idle_check = (opened, now);
        }
        // The SDK's thread may have started after the page was found.
        let has_new_thread = provider.connection.is_none()
            && !provider.filters.on_sdk_thread
            && provider.page.as_ref().is_some_and(|page| page.has_sleeper());
        if has_new_thread {
            provider.look_for_filters(usize::MAX);
        }
        if has_new_thread || (is_recorded && provider.look_for_filters(INSPECTED_THREADS)) {
            self.instruct(id);
        }
    }
}
