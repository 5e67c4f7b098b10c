//! The watched futures that were in a long wait when the trace ended, from their processes' last lists.

use super::explanation::WaitingTask;
use super::wakeups::LooseStacks;
use crate::events;
use crate::timeline::{Outline, ResolvedEvent};
use fxtrace_format::conventions::wakeups::{
    AGE_ARGUMENT, NAME_ARGUMENT, WAITING, WAITING_ARGUMENT, WAITING_TASKS,
};
use fxtrace_format::conventions::{COUNT_ARGUMENT, TASK_ARGUMENT};
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Kind, Sample};
use serde_json::{Map, Value as Json};
use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

/// A shorter wait is no sign of a hang.
const MIN_WAIT_NS: u64 = 1_000_000_000;
/// More than a list and its stacks have.
const MAX_KEPT: usize = 256;
const MAX_RECENT: usize = 4096;

#[derive(Default)]
pub struct StillWaiting {
    /// By pid.
    lists: BTreeMap<u64, List>,
    stacks: LooseStacks,
}

struct List {
    thread: Thread,
    count: u64,
    /// The arguments of each.
    tasks: Vec<Map<String, Json>>,
    /// The task and the time of the latest entries of this list and those before it. The profiler may have
    /// ended before the last list, which then has no stacks.
    recent: VecDeque<(u64, u64)>,
}

impl StillWaiting {
    #[inline(always)]
    pub fn instant(&mut self, resolved: &ResolvedEvent) {
        let name = resolved.tables.bytes(resolved.event.name);
        if name == WAITING.as_bytes() || name == WAITING_TASKS.as_bytes() {
            self.add(resolved, name == WAITING_TASKS.as_bytes());
        }
    }

    #[cold]
    fn add(&mut self, resolved: &ResolvedEvent, begins_list: bool) {
        let (thread, mut arguments) = (resolved.thread, Map::new());
        events::add_as_json(resolved.event.arguments, resolved.tables, &mut arguments);
        if begins_list {
            let count = arguments.get(COUNT_ARGUMENT).and_then(Json::as_u64).unwrap_or(0);
            let recent = self.lists.remove(&thread.pid).map(|it| it.recent).unwrap_or_default();
            self.lists.insert(thread.pid, List { thread, count, tasks: Vec::new(), recent });
        } else if let Some(list) =
            self.lists.get_mut(&thread.pid).filter(|it| it.tasks.len() < MAX_KEPT)
        {
            let task = arguments.get(TASK_ARGUMENT).and_then(Json::as_u64).unwrap_or(0);
            list.recent.truncate(MAX_RECENT);
            list.recent.push_front((task, resolved.time));
            list.tasks.push(arguments);
        }
    }

    pub fn sample(&mut self, sample: &Sample) {
        let thread = sample.thread();
        if self.lists.get(&thread.pid).is_some_and(|list| list.thread == thread) {
            self.stacks.add(sample);
            self.stacks.keep_last(MAX_KEPT);
        }
    }

    /// The longest wait comes first. Also gives how many more futures were waiting, if all of a list's were
    /// for long.
    pub fn finish(self, outline: &Outline) -> (Vec<WaitingTask>, u64) {
        let (mut all, mut more) = (Vec::new(), 0u64);
        for List { thread, count, tasks, recent } in self.lists.into_values() {
            let (listed, before) = (tasks.len(), all.len());
            let tasks = tasks.into_iter().map(|mut arguments| {
                let mut take = |key| arguments.remove(key).unwrap_or_default();
                let [task, name, age, waiting] =
                    [TASK_ARGUMENT, NAME_ARGUMENT, AGE_ARGUMENT, WAITING_ARGUMENT].map(&mut take);
                let times = recent.iter().filter(|(id, _)| *id != 0 && task == *id).map(|it| it.1);
                let began =
                    times.clone().next().unwrap_or(0).saturating_sub(waiting.as_u64().unwrap_or(0));
                let mut stacks = times
                    .filter(|time| *time >= began)
                    .map(|time| self.stacks.of(Kind::Await, thread, time));
                let stacks = stacks.find(|stacks| !stacks.is_empty()).unwrap_or_default();
                let mut sites: Vec<_> = stacks.iter().filter_map(|stack| stack.site()).collect();
                sites.dedup();
                WaitingTask {
                    name: name.as_str().unwrap_or_default().to_owned(),
                    process: outline.process_table.process_label(thread.pid),
                    pid: outline.process_table.kernel_id(thread.pid),
                    age_ns: age.as_u64().unwrap_or(0),
                    waiting_ns: waiting.as_u64().unwrap_or(0),
                    arguments,
                    sites,
                }
            });
            all.extend(tasks.filter(|task| task.waiting_ns >= MIN_WAIT_NS));
            if listed > 0 && all.len() - before == listed {
                more = more.saturating_add(count.saturating_sub(listed as u64));
            }
        }
        all.sort_by_key(|task| Reverse(task.waiting_ns));
        (all, more)
    }
}
