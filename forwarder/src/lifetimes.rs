//! Gives each process, program and thread of a recording an id of its own in the trace.
//!
//! A *lifetime* is the time for which a kernel id stands for one of them. Two sides tell of lifetimes.
//! A feed knows each `fork`, `exec` and exit exactly, but may be seconds behind. A provider is read at
//! once, but shows only that it was alive when it wrote. So each side adds its own entries to an id's
//! list, in time order, and a provider's entry shares the trace id of the entry before it if the two are
//! the same lifetime. Where the feed has not caught up, the kernel's name for the program decides.

use fxtrace_format::conventions::LifetimeChange;
use fxtrace_format::conventions::ids::{ID_STRIDE, MAX_LIFETIMES, MAX_PID, kernel_id};
use fxtrace_format::record::Thread;
use fxtrace_format::words::cut_text;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// The kernel keeps this much of a name.
const COMM_BYTES: usize = 15;
/// A thread's last destructors may write after the SDK has said that the thread ended.
const LATE_DESTRUCTOR_NS: u64 = 1_000_000;
/// No feed is further behind than this, so older lifetimes are forgotten.
const FORGET_AFTER_NS: u64 = 120_000_000_000;
/// A child that calls `exec` at once is one lifetime to a feed. Its provider writes within about this time.
const PROMPT_EXEC_NS: u64 = 200_000_000;
const MAX_KNOWN_NAMES: usize = 1 << 12;
const MAX_ENTRIES_PER_ID: usize = 256;
const FIRST_SWEEP: usize = 1 << 12;
/// In [`Lifetimes::uses`]: the trace has the kernel's own number. The other bits count raised ids.
const HAS_KERNEL_ID: u8 = 1 << 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Feed,
    Process,
    Thread,
}

#[derive(Clone, Copy)]
struct Entry {
    source: Source,
    from_ns: u64,
    until_ns: u64,
    name_hash: Option<u64>,
    /// Whether this is a forked child that still has its parent's name, and has had no sample.
    is_fresh_fork: bool,
    /// Given out when the first record needs it.
    trace_id: Option<u32>,
}

impl Entry {
    fn new(source: Source, from_ns: u64) -> Self {
        Self {
            source,
            from_ns,
            until_ns: u64::MAX,
            name_hash: None,
            is_fresh_fork: false,
            trace_id: None,
        }
    }

    /// Whether `next`, the entry after this one, is the same lifetime.
    fn goes_on_in(&self, next: &Self) -> bool {
        let is_alive = next.from_ns <= self.until_ns;
        let has_same_name = self.name_hash == next.name_hash;
        match (self.source, next.source) {
            (_, Source::Feed) => false,
            (Source::Feed, Source::Process) => {
                let may_be_renamed = self.name_hash.is_none()
                    || self.is_fresh_fork && next.from_ns - self.from_ns < PROMPT_EXEC_NS;
                is_alive && (has_same_name || may_be_renamed)
            }
            (Source::Thread, Source::Thread) if has_same_name => {
                next.from_ns <= self.until_ns.saturating_add(LATE_DESTRUCTOR_NS)
            }
            _ => is_alive,
        }
    }
}

#[derive(Default)]
pub(crate) struct Lifetimes {
    entries: FxHashMap<u32, Vec<Entry>>,
    /// By kernel id: which trace ids have been given out. This outlasts the entries.
    uses: Vec<u8>,
    /// The hashes of the names in the feeds, by which an inherited name is told from a new program's.
    known_names: FxHashSet<u64>,
    /// By the trace's pid: the names that providers gave their processes.
    provider_names: FxHashMap<u64, String>,
    sweep_at: usize,
}

impl Lifetimes {
    /// The trace's pid for a provider that wrote at `time_ns`. `comm` is the kernel's name for it.
    pub fn of_process(&mut self, pid: u64, time_ns: u64, comm: &[u8]) -> u64 {
        let name_hash = Some(hash_of_comm(comm));
        self.add_provider_entry(pid, Entry { name_hash, ..Entry::new(Source::Process, time_ns) })
    }

    /// The trace's tid for a provider's thread, other than the main one, that wrote at `time_ns`.
    pub fn of_thread(&mut self, trace_pid: u64, tid: u64, time_ns: u64, name: &[u8]) -> u64 {
        let name_hash = Some(FxBuildHasher.hash_one((trace_pid, name)));
        self.add_provider_entry(tid, Entry { name_hash, ..Entry::new(Source::Thread, time_ns) })
    }

    /// A provider's process or thread has ended, and wrote nothing after `time_ns`.
    pub fn end_for_provider(&mut self, id: u64, time_ns: u64) {
        let entries = kernel_task(id).and_then(|id| self.entries.get_mut(&id));
        let mut own = entries.into_iter().flatten().filter(|it| it.source != Source::Feed);
        if let Some(entry) = own.next_back() {
            entry.until_ns = entry.until_ns.min(time_ns.max(entry.from_ns));
        }
    }

    /// Notes a start or an end that a feed reports.
    pub fn change(&mut self, LifetimeChange { id, time_ns, starts }: LifetimeChange) {
        let Some(id) = kernel_task(id.into()) else { return };
        if starts {
            self.insert(id, Entry::new(Source::Feed, time_ns));
        } else {
            let (entries, at) = self.find(id, time_ns);
            entries[at].until_ns = entries[at].until_ns.min(time_ns);
        }
    }

    /// Notes a feed's name for a thread, as of `time_ns`. The main thread's is the program's.
    pub fn name(&mut self, thread: Thread, time_ns: u64, comm: &[u8]) {
        if self.known_names.len() >= MAX_KNOWN_NAMES {
            self.known_names.clear();
        }
        let is_known = !self.known_names.insert(hash_of_comm(comm));
        if let Some(pid) = kernel_task(thread.pid).filter(|_| thread.pid == thread.tid) {
            let (entries, at) = self.find(pid, time_ns);
            let follows_exec =
                entries[..at].last().is_some_and(|it| it.until_ns > entries[at].from_ns);
            let is_first = entries[at].name_hash.replace(hash_of_comm(comm)).is_none();
            entries[at].is_fresh_fork = is_first && is_known && !follows_exec;
        }
    }

    /// Notes a provider's own name for its process, which holds over a feed's.
    pub fn set_provider_name(&mut self, trace_pid: u64, name: &str) {
        self.provider_names.insert(trace_pid, name.to_owned());
    }

    pub fn provider_name(&self, trace_pid: u64) -> Option<&str> {
        self.provider_names.get(&trace_pid).map(String::as_str)
    }

    /// The trace's id for what the kernel called `id` at `time_ns`.
    #[inline]
    pub fn at(&mut self, id: u64, time_ns: u64) -> u64 {
        self.look_up(id, time_ns, false)
    }

    /// [`Self::at`] for a flood of switches among few threads.
    pub fn cached_at(&mut self) -> impl FnMut(u64, u64) -> u64 {
        // Each is an id, a time from which its last lifetime holds, and its trace id.
        let mut recent = [(0, 0, 0); 16];
        move |id, time_ns| {
            let slot = &mut recent[id as usize % 16];
            if slot.0 == id && slot.1 <= time_ns {
                return slot.2;
            }
            let trace_id = self.at(id, time_ns);
            let last = kernel_task(id).and_then(|id| self.entries.get(&id)?.last());
            if last.is_some_and(|last| last.from_ns <= time_ns) {
                *slot = (id, time_ns, trace_id);
            }
            trace_id
        }
    }

    /// The same for the process or thread of a sample.
    #[inline]
    pub fn sampled_at(&mut self, id: u64, time_ns: u64) -> u64 {
        self.look_up(id, time_ns, true)
    }

    #[inline]
    fn look_up(&mut self, id: u64, time_ns: u64, is_sampled: bool) -> u64 {
        let Some(id) = kernel_task(id) else { return id };
        let (entries, at) = self.find(id, time_ns);
        entries[at].is_fresh_fork &= !is_sampled;
        match entries[at].trace_id {
            Some(trace_id) => trace_id.into(),
            None => self.give_to_feed_entry(id, at),
        }
    }

    #[cold]
    fn give_to_feed_entry(&mut self, id: u32, at: usize) -> u64 {
        let entries = self.entries.entry(id).or_default();
        let next = entries.get(at + 1);
        let shared = next.filter(|next| entries[at].goes_on_in(next)).and_then(|it| it.trace_id);
        // What runs between a `fork` and an `exec` leaves the kernel's number to the real program.
        let trace_id = shared.unwrap_or_else(|| give_out(&mut self.uses, id, next.is_none()));
        entries[at].trace_id = Some(trace_id);
        trace_id.into()
    }

    fn add_provider_entry(&mut self, id: u64, entry: Entry) -> u64 {
        let Some(id) = kernel_task(id) else { return id };
        let at = self.insert(id, entry);
        let entries = self.entries.entry(id).or_default();
        let before = entries[..at].last().filter(|before| before.goes_on_in(&entry));
        // Two copies of the SDK in one program may be read in either order.
        let is_other_copy =
            |next: &&Entry| next.source == entry.source && next.name_hash == entry.name_hash;
        let next = entries.get(at + 1).filter(is_other_copy);
        let shared = before.into_iter().chain(next).find_map(|same| same.trace_id);
        (*entries[at].trace_id.insert(shared.unwrap_or_else(|| give_out(&mut self.uses, id, true))))
            .into()
    }

    /// The entry that holds `time_ns`. If there is none, the lifetime began before the recording.
    #[inline]
    fn find(&mut self, id: u32, time_ns: u64) -> (&mut [Entry], usize) {
        let entries = self.entries.entry(id).or_default();
        let at = entries.iter().rposition(|entry| entry.from_ns <= time_ns).unwrap_or_else(|| {
            entries.insert(0, Entry::new(Source::Feed, 0));
            0
        });
        (entries, at)
    }

    fn insert(&mut self, id: u32, entry: Entry) -> usize {
        if self.entries.len() >= self.sweep_at {
            let oldest_ns = entry.from_ns.saturating_sub(FORGET_AFTER_NS);
            self.entries
                .retain(|_, entries| entries.last().is_some_and(|it| it.until_ns >= oldest_ns));
            self.provider_names
                .retain(|pid, _| self.entries.contains_key(&(kernel_id(*pid) as u32)));
            self.sweep_at = FIRST_SWEEP.max(2 * self.entries.len());
        }
        let entries = self.entries.entry(id).or_default();
        let is_old = |next: &Entry| next.from_ns.saturating_add(FORGET_AFTER_NS) < entry.from_ns;
        if entries.len() >= MAX_ENTRIES_PER_ID || entries.get(1).is_some_and(is_old) {
            entries.remove(0);
        }
        let at = entries.partition_point(|it| it.from_ns <= entry.from_ns);
        entries.reserve_exact(1);
        entries.insert(at, entry);
        at
    }
}

/// `None` for 0 and for tracks, whose ids are never used again.
#[inline]
fn kernel_task(id: u64) -> Option<u32> {
    (1..=MAX_PID.into()).contains(&id).then_some(id as u32)
}

fn hash_of_comm(name: &[u8]) -> u64 {
    FxBuildHasher.hash_one(cut_text(name, COMM_BYTES))
}

/// A trace id that `id` has not had, until it has had them all.
fn give_out(uses: &mut Vec<u8>, id: u32, may_be_kernel_id: bool) -> u32 {
    uses.resize(uses.len().max(id as usize + 1), 0);
    let uses = &mut uses[id as usize];
    if may_be_kernel_id && *uses & HAS_KERNEL_ID == 0 {
        *uses |= HAS_KERNEL_ID;
        return id;
    }
    let raised = (*uses & !HAS_KERNEL_ID) % (MAX_LIFETIMES as u8 - 1) + 1;
    *uses = *uses & HAS_KERNEL_ID | raised;
    id + u32::from(raised) * ID_STRIDE as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;
    const MAIN: Thread = Thread { pid: 500, tid: 500 };
    const SECOND: u64 = 10_000_500;

    fn start(lifetimes: &mut Lifetimes, time_ns: u64, comm: &str) {
        lifetimes.change(LifetimeChange { id: 500, time_ns, starts: true });
        lifetimes.name(MAIN, time_ns, comm.as_bytes());
    }

    #[test]
    fn a_pid_is_raised_once_its_provider_has_left_but_not_for_a_plugin() {
        let mut lifetimes = Lifetimes::default();
        assert_eq!([1, 2].map(|time_ns| lifetimes.of_process(500, time_ns, b"a")), [500, 500]);
        lifetimes.end_for_provider(500, 3);
        assert_eq!(lifetimes.of_process(500, 4, b"a"), SECOND);
        assert_eq!([0, 3, 4].map(|time_ns| lifetimes.at(500, time_ns)), [500, 500, SECOND]);
    }

    #[test]
    fn a_copy_of_the_sdk_that_wrote_first_but_is_read_last_has_the_same_ids() {
        let mut lifetimes = Lifetimes::default();
        for time_ns in [9 * MS, 5 * MS] {
            assert_eq!(lifetimes.of_process(499, time_ns, b"a"), 499);
            assert_eq!(lifetimes.of_thread(499, 500, time_ns, b"worker"), 500);
        }
        assert_eq!(lifetimes.of_thread(498, 500, MS, b"worker"), SECOND);
    }

    #[test]
    fn a_late_destructor_does_not_start_another_thread() {
        let mut lifetimes = Lifetimes::default();
        let ids = [(1, "a"), (2, "a"), (3, "b"), (2 * MS, "b")].map(|(time_ns, name)| {
            let id = lifetimes.of_thread(499, 500, time_ns, name.as_bytes());
            lifetimes.end_for_provider(500, time_ns);
            id
        });
        assert_eq!(ids, [500, 500, SECOND, 20_000_500]);
    }

    #[test]
    fn a_feed_that_lags_agrees_with_the_provider() {
        let mut lifetimes = Lifetimes::default();
        assert_eq!(lifetimes.of_process(500, 9 * MS, b"server"), 500);
        start(&mut lifetimes, MS, "sh");
        // The feed has yet to tell of the `exec`.
        assert_eq!(lifetimes.at(500, 2 * MS), SECOND);
        start(&mut lifetimes, 5 * MS, "server");
        assert_eq!([3, 6, 10].map(|ms| lifetimes.at(500, ms * MS)), [SECOND, 500, 500]);
    }

    #[test]
    fn a_provider_joins_its_own_samples_but_not_those_of_the_program_before_it() {
        for (comm, expected) in [("script", 500), ("server", SECOND)] {
            let mut lifetimes = Lifetimes::default();
            start(&mut lifetimes, MS, "script");
            assert_eq!(lifetimes.at(500, 2 * MS), 500);
            assert_eq!(lifetimes.of_process(500, 9 * MS, comm.as_bytes()), expected);
            start(&mut lifetimes, 5 * MS, comm);
            assert_eq!([3, 6].map(|ms| lifetimes.at(500, ms * MS)), [500, expected]);
        }
    }

    #[test]
    fn a_provider_joins_a_fork_whose_prompt_exec_the_feed_has_yet_to_report() {
        for (is_sampled, expected) in [(false, 500), (true, SECOND)] {
            let mut lifetimes = Lifetimes::default();
            lifetimes.name(Thread { pid: 499, tid: 499 }, 0, b"sh");
            start(&mut lifetimes, MS, "sh");
            assert_eq!(lifetimes.look_up(500, MS, is_sampled), 500);
            assert_eq!(lifetimes.of_process(500, 9 * MS, b"server"), expected);
        }
    }

    #[test]
    fn the_program_after_a_fork_and_an_exec_keeps_the_kernel_s_number() {
        let mut lifetimes = Lifetimes::default();
        start(&mut lifetimes, MS, "sh");
        start(&mut lifetimes, 2 * MS, "cc");
        assert_eq!([1, 2].map(|ms| lifetimes.at(500, ms * MS)), [SECOND, 500]);
        let mut at = lifetimes.cached_at();
        assert_eq!([1, 2, 3, 1].map(|ms| at(500, ms * MS)), [SECOND, 500, 500, SECOND]);
    }

    #[test]
    fn old_lifetimes_are_forgotten_but_their_ids_stay_taken() {
        let mut lifetimes = Lifetimes::default();
        for number in 0..100_000 {
            let (tid, time_ns) = (1 + number % 30_000, number * 100 * MS);
            assert_eq!(
                lifetimes.of_thread(40_000, tid, time_ns, b""),
                tid + number / 30_000 * ID_STRIDE
            );
            lifetimes.end_for_provider(tid, time_ns);
        }
        assert!(lifetimes.entries.len() <= FIRST_SWEEP);
    }
}
