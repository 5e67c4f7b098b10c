//! Which tasks are selected: those that match, and their descendants.

use super::id_set::IdSet;

/// The links that are remembered, in case their parent turns out to be selected.
const MAX_LINKS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct TaskTree {
    selected: IdSet,
    /// The tasks that this pass has treated as not selected.
    passed_over: IdSet,
    /// The recent parents and children of which neither was selected.
    links: Vec<(u64, u64)>,
    /// This pass has selected a task that it had passed over.
    is_outdated: bool,
}

impl TaskTree {
    /// Whether `task` is selected, now that an event with its `parent`, or 0, has been read.
    #[inline]
    pub fn decide(&mut self, task: u64, parent: u64) -> bool {
        if self.selected.contains(task) {
            return true;
        }
        if parent != 0 && self.selected.contains(parent) {
            self.select(task);
            return true;
        }
        self.passed_over.insert(task);
        if parent != 0 {
            self.passed_over.insert(parent);
            self.links.push((parent, task));
            if self.links.len() == MAX_LINKS {
                self.follow_links();
                self.links.drain(..MAX_LINKS / 2);
            }
        }
        false
    }

    pub fn contains(&self, task: u64) -> bool {
        self.selected.contains(task)
    }

    #[inline]
    pub fn select(&mut self, task: u64) {
        self.is_outdated |= self.selected.insert(task) && self.passed_over.contains(task);
    }

    /// Ends a pass, and returns whether it passed over something that is selected.
    pub fn finish_pass(&mut self) -> bool {
        self.follow_links();
        self.links.clear();
        self.passed_over.clear();
        std::mem::take(&mut self.is_outdated)
    }

    /// Selects the descendants that stood before their ancestors. Otherwise each would take a pass.
    fn follow_links(&mut self) {
        if !self.is_outdated {
            return;
        }
        let parents = self.links.iter().map(|(parent, _)| *parent);
        let mut pending: Vec<_> = parents.filter(|it| self.selected.contains(*it)).collect();
        let mut by_parent = self.links.clone();
        by_parent.sort_unstable();
        pending.sort_unstable();
        pending.dedup();
        while let Some(parent) = pending.pop() {
            let from_first = &by_parent[by_parent.partition_point(|link| link.0 < parent)..];
            let children = from_first.iter().take_while(|link| link.0 == parent);
            pending.extend(children.map(|link| link.1).filter(|it| self.selected.insert(*it)));
        }
    }
}
