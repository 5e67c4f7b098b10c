//! Sums waits by their process, function and object.

use crate::functions::FunctionTable;
use crate::report::contents::WaitSummary;
use crate::stacks::StackCache;
use crate::timeline::Outline;
use crate::waits::WaitSite;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Sample, Wait, WaitCause};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// Past this many groups, new groups no longer tell objects or processes apart.
const MAX_GROUPS: usize = 50_000;
const OTHER_OBJECTS: &str = "(other objects)";
/// A task that blocks for this long stalls its worker. Shorter waits are common, as for a log's lock.
const MIN_STALL_NS: u64 = 10_000_000;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The number of the wait's own function.
    function: Option<usize>,
    cause: Arc<WaitCause>,
    is_idle: bool,
    is_in_task: bool,
}

/// One wait, or the sum of several with the details of the longest.
struct Group {
    /// A short wait that was sampled stands for several.
    count: f64,
    unfinished: u64,
    total_ns: u64,
    max_ns: u64,
    start_ns: u64,
    thread: Thread,
    site: WaitSite,
}

impl Group {
    fn add(&mut self, mut other: Self) {
        if other.max_ns > self.max_ns {
            std::mem::swap(self, &mut other);
        }
        self.count += other.count;
        self.unfinished += other.unfinished;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
    }

    fn add_to<K>(self, entry: Entry<K, Self>) {
        match entry {
            Entry::Occupied(mut group) => group.get_mut().add(self),
            Entry::Vacant(group) => _ = group.insert(self),
        }
    }
}

#[derive(Default)]
pub(super) struct Waits {
    functions: FunctionTable,
    sites: StackCache<(WaitSite, Option<usize>)>,
    /// By tid: a wait whose next piece may follow.
    ongoing: FxHashMap<u64, (Key, Group)>,
    /// By pid, which is 0 for all processes once the groups are too many.
    groups: FxHashMap<(u64, Key), Group>,
}

impl Waits {
    /// Returns whether the wait is idle.
    pub fn add(&mut self, sample: &Sample, wait: &Wait) -> bool {
        let (site, function) = self.sites.get(&sample.stack, |stack| {
            let site = WaitSite::of(stack);
            let function = site.own_frame().map(|frame| self.functions.number(frame));
            (site, function)
        });
        let (is_idle, is_in_task) = (site.is_idle(&wait.cause), site.is_in_task);
        let key = Key { function: *function, cause: wait.cause.clone(), is_idle, is_in_task };
        let mut new = Group {
            count: (sample.weight as f64 / wait.length_ns.max(1) as f64).max(1.0),
            unfinished: wait.unfinished.into(),
            total_ns: sample.weight,
            max_ns: wait.length_ns,
            start_ns: sample.time_ns,
            thread: sample.thread(),
            site: site.clone(),
        };
        match self.ongoing.remove(&new.thread.tid) {
            Some((earlier_key, earlier)) if wait.continued && earlier_key == key => {
                new.total_ns = new.total_ns.saturating_add(earlier.total_ns);
                new.max_ns = new.max_ns.saturating_add(earlier.max_ns);
                (new.start_ns, new.count) = (earlier.start_ns, earlier.count);
            }
            Some((key, earlier)) => self.close(key, Group { unfinished: 0, ..earlier }),
            None => {}
        }
        match wait.unfinished {
            true => _ = self.ongoing.insert(new.thread.tid, (key, new)),
            false => self.close(key, new),
        }
        is_idle
    }

    /// All waits, and the stalls among them.
    pub fn finish(mut self, outline: &Outline) -> (Vec<WaitSummary>, Vec<WaitSummary>) {
        for (key, wait) in std::mem::take(&mut self.ongoing).into_values() {
            self.close(key, wait);
        }
        let (table, mut by_name) = (&outline.process_table, FxHashMap::default());
        for ((_, key), group) in self.groups {
            let process = table.process_label(group.thread.pid);
            group.add_to(by_name.entry((process, key)));
        }
        let summaries = by_name.into_iter().map(|((_, key), group)| {
            let mut wait = group.site.detail(&key.cause);
            wait.function = key.function.map(|function| self.functions.label(function));
            let summary = WaitSummary {
                wait,
                count: group.count.round() as u64,
                unfinished: group.unfinished,
                total_ns: group.total_ns,
                max_ns: group.max_ns,
                at_ns: group.start_ns.saturating_sub(outline.time.start),
                place: table.place(group.thread),
            };
            (summary, key.is_in_task && group.max_ns >= MIN_STALL_NS)
        });
        let mut summaries: Vec<_> = summaries.collect();
        summaries
            .sort_by_key(|(it, _)| (it.wait.idle, Reverse(it.total_ns), it.at_ns, it.place.tid));
        let stalls =
            summaries.iter().filter(|(_, is_stall)| *is_stall).map(|(it, _)| it.clone()).collect();
        (summaries.into_iter().map(|(summary, _)| summary).collect(), stalls)
    }

    fn close(&mut self, key: Key, wait: Group) {
        let mut key = (wait.thread.pid, key);
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            let cause =
                WaitCause { object: OTHER_OBJECTS.to_owned(), ..WaitCause::clone(&key.1.cause) };
            key = (0, Key { cause: Arc::new(cause), ..key.1 });
        }
        wait.add_to(self.groups.entry(key));
    }
}
