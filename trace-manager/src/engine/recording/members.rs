//! The providers that write for a recording.

use super::categories::CategoryLog;
use crate::engine::connection::ConnectionId;
use fxtrace_format::categories::CategoryFilter;
use fxtrace_forwarder::Names;
use std::collections::BTreeSet;

pub(crate) struct Members {
    ids: BTreeSet<ConnectionId>,
    /// The categories of the providers that are members no longer.
    past_categories: CategoryLog,
    lost_waiting: bool,
}

impl Members {
    pub(super) fn new(filter: CategoryFilter) -> Self {
        Self {
            ids: BTreeSet::new(),
            past_categories: CategoryLog::new(filter),
            lost_waiting: false,
        }
    }

    pub fn add(&mut self, id: ConnectionId) {
        self.ids.insert(id);
    }

    pub fn contains(&self, id: ConnectionId) -> bool {
        self.ids.contains(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn ids(&self) -> Vec<ConnectionId> {
        self.ids.iter().copied().collect()
    }

    /// Notes that a member drops events, although the recording asked it to wait. True the first time.
    pub fn lose_waiting(&mut self) -> bool {
        !std::mem::replace(&mut self.lost_waiting, true)
    }

    pub(super) fn lost_waiting(&self) -> bool {
        self.lost_waiting
    }

    /// Returns whether the provider was a member.
    pub(super) fn remove(&mut self, id: ConnectionId, names: &Names) -> bool {
        self.ids.take(&id).inspect(|_| self.past_categories.add(names)).is_some()
    }

    /// The categories of past and present members.
    pub(super) fn categories<'a>(
        &self,
        names_of: impl Fn(&ConnectionId) -> Option<&'a Names>,
    ) -> CategoryLog {
        let mut categories = self.past_categories.clone();
        self.ids.iter().filter_map(names_of).for_each(|names| categories.add(names));
        categories
    }
}
