//! The providers, recordings and refusals that a consumer may see.

use super::connection::{ConnectionId, Peer};
use super::provider::{Presence, Provider};
use super::recording::Recording;
use super::state::Engine;
use crate::protocol::{Listing, ProviderInfo, SourceInfo};
use fxtrace_ipc::procfs;
use std::collections::BTreeSet;

impl Engine {
    pub(super) fn list(&mut self, peer: Peer) -> Listing {
        self.find_pages();
        for id in self.providers_where(|_| true) {
            self.inspect(id, false);
            self.read_mail(id);
        }
        self.providers
            .values_mut()
            .filter(|it| it.connection.is_none())
            .for_each(|it| _ = it.look_for_filters(usize::MAX));
        self.providers.values_mut().for_each(|provider| provider.drain.refresh_names());
        self.refusals.retain(|refusal| procfs::has_program(refusal.pid as u32));
        let recordings: Vec<_> =
            self.recordings.values().filter(|it| peer.may_control(it.peer)).collect();
        let providers = self
            .providers
            .iter()
            .filter(|(_, it)| it.presence == Presence::Running && peer.may_trace(it.peer.uid));
        Listing {
            providers: providers.map(|(id, it)| describe(*id, it, &recordings)).collect(),
            recordings: recordings.iter().map(|it| it.summary(&self.providers)).collect(),
            refused: self.refusals.iter().filter(|it| peer.may_trace(it.uid)).cloned().collect(),
        }
    }
}

fn describe(id: ConnectionId, provider: &Provider, recordings: &[&Recording]) -> ProviderInfo {
    let members = || recordings.iter().filter(|it| it.members.contains(id));
    let instances = |source| {
        members().filter_map(|it| Some((it.id, it.sources.state((id, source))?))).collect()
    };
    let categories = provider.drain.names().program_categories();
    let categories: BTreeSet<_> = categories.map(|it| String::from_utf8_lossy(it.text)).collect();
    ProviderInfo {
        name: provider.identity().name.clone(),
        pid: provider.identity().pid,
        uid: provider.peer.uid,
        categories: categories.into_iter().map(String::from).collect(),
        data_sources: (0..)
            .zip(&provider.sources)
            .map(|(source, name)| SourceInfo { name: name.clone(), instances: instances(source) })
            .collect(),
        recordings: members().map(|it| it.id).collect(),
        sandboxed: provider.is_left_alone(),
        hidden_spans: provider.hidden_spans.clone().map(Vec::from_iter),
    }
}
