//! The processes that a recording is about, for the threads that watch their memory.

use crate::plan::Plan;
use fxtrace_ipc::procfs::{self, Load};
use fxtrace_manager::Connected;
use fxtrace_profiler::Target;
use std::time::{Duration, Instant};

/// Finding processes costs more than looking at those that are known, so it takes at most this share of
/// the time.
const SEARCH_SHARE: u32 = 500;
/// After a process starts, it may take this long to call `exec` or to become a provider. Once none has
/// started for so long, searches are this far apart.
const SETTLING: Duration = Duration::from_secs(1);
const LISTING_TIMEOUT: Duration = Duration::from_secs(1);

enum Roots {
    Command,
    Pids(Vec<u32>),
    Providers,
    Machine,
}

pub struct ProcessScope {
    roots: Roots,
    found: Vec<u32>,
    searched: Instant,
    next_search: Instant,
    load: Option<Load>,
    /// The machine's newest process or thread, and since when it has been that.
    newest: (Option<usize>, Instant),
}

impl ProcessScope {
    pub fn of(plan: &Plan) -> Self {
        let profiles_machine = plan.profiler.as_ref().is_some_and(|options| {
            options.target == Target::All && (options.sampling.is_some() || options.thread_states)
        });
        let roots = match (&plan.command[..], &plan.config.pids[..]) {
            ([_, ..], _) => Roots::Command,
            ([], []) if profiles_machine => Roots::Machine,
            ([], []) => Roots::Providers,
            ([], pids) => Roots::Pids(pids.to_vec()),
        };
        let (now, found, load) = (Instant::now(), Vec::new(), Load::open());
        Self { roots, found, searched: now, next_search: now, load, newest: (None, now) }
    }

    /// Whether the user has named these processes, or their ancestors.
    pub fn is_named(&self) -> bool {
        matches!(self.roots, Roots::Command | Roots::Pids(_))
    }

    /// Some of them may have ended.
    pub fn pids(&mut self) -> &[u32] {
        let started = Instant::now();
        let newest = self.load.as_ref().and_then(Load::newest_id);
        if newest.is_none() || newest != self.newest.0 {
            self.newest = (newest, started);
        }
        let may_differ = started < self.newest.1 + SETTLING || started >= self.searched + SETTLING;
        if may_differ && started >= self.next_search {
            (self.found, self.searched) = (self.search(), started);
            self.next_search =
                started + (started.elapsed() * SEARCH_SHARE).min(Duration::from_secs(2));
        }
        &self.found
    }

    fn search(&self) -> Vec<u32> {
        let mut pids = match &self.roots {
            Roots::Command => procfs::descendants(std::process::id()),
            Roots::Pids(pids) => pids
                .iter()
                .flat_map(|pid| procfs::descendants(*pid))
                .chain(pids.iter().copied())
                .collect(),
            Roots::Providers => providers().unwrap_or_default(),
            Roots::Machine => procfs::processes(),
        };
        // The manager and the session's helper are among our descendants.
        let program = |pid: u32| std::fs::read_link(format!("/proc/{pid}/exe")).ok();
        let ours = program(std::process::id());
        pids.retain(|pid| program(*pid) != ours);
        pids.sort_unstable();
        pids.dedup();
        pids
    }
}

fn providers() -> Option<Vec<u32>> {
    let listing = Connected::to_running().ok()?.client.list().wait_for(LISTING_TIMEOUT)?.ok()?;
    Some(listing.providers.iter().filter_map(|provider| provider.pid.try_into().ok()).collect())
}
