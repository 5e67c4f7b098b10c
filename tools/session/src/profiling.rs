//! Runs the profiler as a recording's feed.

use crate::heap;
use crate::periodic::Periodic;
use crate::plan::Plan;
use crate::provider_stacks::ProviderStacks;
use fxtrace_format::categories::CategoryFilter;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_ipc::procfs;
use fxtrace_manager::{Client, RawStacks, Recording};
use fxtrace_profiler::{Options, Profiler, SELF_CATEGORY, Target};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// A hung provider must not hold up the profiler.
const MAPS_TIMEOUT: Duration = Duration::from_secs(1);

/// What joins a profiler to its recording.
pub struct Channels {
    feed: UnixStream,
    /// `None` if the profile wants nothing of providers.
    raw_stacks: Option<RawStacks>,
}

impl Channels {
    /// The recording must not have started.
    pub async fn open(
        recording: &Recording,
        options: &Options,
    ) -> Result<Self, fxtrace_manager::Error> {
        let kinds = options.raw_stack_kinds();
        let raw_stacks = match &kinds.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => None,
            kinds => Some(recording.raw_stacks(kinds).await?),
        };
        Ok(Self { feed: recording.open_feed().await?, raw_stacks })
    }
}

#[derive(Default)]
pub struct Profiling {
    profiler: Option<Profiler>,
    provider_stacks: Option<ProviderStacks>,
    _heap_watch: Option<Periodic>,
    /// The profiler's lines for the summary.
    notes: Vec<String>,
}

impl Profiling {
    /// Starts the profiler. It follows a command only if this same thread launches that afterwards.
    pub fn start(
        mut options: Options,
        plan: &Plan,
        client: &Client,
        channels: Channels,
    ) -> Result<Self, fxtrace_profiler::Error> {
        let filter = plan.config.categories.parse::<CategoryFilter>();
        options.trace_self =
            filter.is_ok_and(|filter| filter.matches(b"trace", SELF_CATEGORY.as_bytes()));
        let client = client.clone();
        options.open_maps =
            Some(Arc::new(move |pid| client.maps(pid).wait_for(MAPS_TIMEOUT)?.ok()));
        // Signals must reach the session's own thread, which relies on their order.
        let _blocked = BlockedSignals::all();
        let has_heap = options.heap_interval.is_some();
        let profiler = Profiler::start(options, channels.feed)?;
        let no_thread = |cause| fxtrace_profiler::Error::System { action: "start a thread", cause };
        let pass_on = |stacks| ProviderStacks::start(stacks, profiler.inlet()).map_err(no_thread);
        let watch_heap = || heap::watch(plan, profiler.inlet()).map_err(no_thread);
        Ok(Self {
            provider_stacks: channels.raw_stacks.map(pass_on).transpose()?,
            _heap_watch: has_heap.then(watch_heap).transpose()?,
            profiler: Some(profiler),
            notes: Vec::new(),
        })
    }

    pub fn is_running(&self) -> bool {
        self.profiler.is_some()
    }

    /// Writes what the profiler holds, and stops it if `is_final`. Returns its lines for the summary.
    pub fn flush(&mut self, serial: u64, is_final: bool) -> Vec<String> {
        self.provider_stacks.iter().for_each(|stacks| stacks.await_flush(serial));
        let summary = match is_final {
            true => self.profiler.take().map(Profiler::stop),
            false => self.profiler.as_ref().inspect(|it| it.flush()).map(Profiler::summary),
        };
        if let Some(summary) = summary {
            self.notes = summary.to_string().lines().map(str::to_owned).collect();
        }
        self.notes.clone()
    }
}

/// Aims a second profiler at those processes of the first that are still running. `launched` lists
/// the command and its descendants.
pub fn retarget(options: &mut Options, launched: impl Iterator<Item = u32>) {
    match &mut options.target {
        Target::Children => options.target = Target::Pids(launched.filter(is_our_child).collect()),
        Target::Pids(pids) => pids.retain(|pid| procfs::has_program(*pid)),
        Target::All => {}
    }
}

fn is_our_child(pid: &u32) -> bool {
    procfs::parent(*pid) == Some(std::process::id())
}
