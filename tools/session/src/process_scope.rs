//! The processes that a recording is about, for the threads that watch their memory.

use crate::plan::Plan;
use fxtrace_ipc::procfs;
use fxtrace_manager::Connected;
use fxtrace_profiler::Target;
use std::time::{Duration, Instant};

/// Finding processes costs more than looking at those that are known, so it takes at most this share of
/// the time.
const SEARCH_SHARE: u32 = 500;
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
    next_search: Instant,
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
        Self { roots, found: Vec::new(), next_search: Instant::now() }
    }

    /// Whether the user has named these processes, or their ancestors.
    pub fn is_named(&self) -> bool {
        matches!(self.roots, Roots::Command | Roots::Pids(_))
    }

    /// Some of them may have ended.
    pub fn pids(&mut self) -> &[u32] {
        let started = Instant::now();
        if started >= self.next_search {
            self.found = self.search();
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
