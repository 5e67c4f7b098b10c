//! The providers that write for a recording.

use super::categories::CategoryLog;
use crate::engine::connection::ConnectionId;
use crate::engine::provider::Provider;
use crate::protocol::{HiddenBy, HiddenSpans};
use fxtrace_format::categories::CategoryFilter;
use fxtrace_forwarder::{Names, Selection};
use std::collections::{BTreeMap, BTreeSet};

const MAX_HIDDEN_SPANS: usize = 256;

pub(crate) struct Members {
    ids: BTreeSet<ConnectionId>,
    /// The categories of the providers that are members no longer.
    past_categories: CategoryLog,
    past_hidden_spans: BTreeSet<HiddenSpans>,
    lost_waiting: bool,
}

impl Members {
    pub(super) fn new(filter: CategoryFilter) -> Self {
        Self {
            ids: BTreeSet::new(),
            past_categories: CategoryLog::new(filter),
            past_hidden_spans: BTreeSet::new(),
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
    pub(super) fn remove(
        &mut self,
        id: ConnectionId,
        provider: &Provider,
        selection: &Selection,
    ) -> bool {
        let was_member = self.ids.remove(&id);
        if was_member {
            self.past_categories.add(provider.drain.names());
            add_hidden_spans(&mut self.past_hidden_spans, provider, selection);
        }
        was_member
    }

    /// What past and present members hide from the recording.
    pub(super) fn hidden_spans(
        &self,
        providers: &BTreeMap<ConnectionId, Provider>,
        selection: &Selection,
    ) -> Vec<HiddenSpans> {
        let mut hidden = self.past_hidden_spans.clone();
        for provider in self.ids.iter().filter_map(|id| providers.get(id)) {
            add_hidden_spans(&mut hidden, provider, selection);
        }
        Vec::from_iter(hidden)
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

fn add_hidden_spans(all: &mut BTreeSet<HiddenSpans>, provider: &Provider, selection: &Selection) {
    let is_missed = |spans: &&HiddenSpans| {
        let (program, target) = (spans.program.as_bytes(), spans.target.as_bytes());
        (target.is_empty() || selection.categories.matches(program, target))
            && (spans.cause != HiddenBy::Level || spans.level > selection.level)
    };
    let room = MAX_HIDDEN_SPANS.saturating_sub(all.len());
    all.extend(provider.hidden_spans.iter().flatten().filter(is_missed).take(room).cloned());
}
