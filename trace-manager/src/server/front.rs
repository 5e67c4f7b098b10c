//! Starts an engine, and turns connections into its inputs.

use super::admission::{Access, Admission};
use super::consumer;
use super::provider::{self, Welcome};
use crate::engine::{Engine, Inbox, Settings};
use crate::os::LivenessWord;
use fxtrace_ipc::instructions::Terms;
use fxtrace_ipc::process::BlockedSignals;
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::oneshot;

const MAX_PROVIDERS: usize = 8192;
const MAX_CONSUMERS: usize = 256;

/// A random key and address for a new manager.
pub(crate) fn new_terms() -> io::Result<Terms> {
    let mut random = [[0; 8]; 2];
    getrandom(random.as_flattened_mut(), GetRandomFlags::empty())?;
    let [manager_key, address] = random.map(|bytes| u64::from_ne_bytes(bytes).max(1));
    Ok(Terms { manager_key, address, ..Terms::default() })
}

pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Its methods need a tokio runtime.
pub(crate) struct Front {
    welcome: Welcome,
    providers: Admission,
    /// For the abstract socket.
    keyed_providers: Admission,
    consumers: Admission,
    next_id: AtomicU64,
}

impl Front {
    /// Starts an engine. The receiver completes when that has ended.
    pub fn start(settings: Settings, access: Access) -> io::Result<(Self, oneshot::Receiver<()>)> {
        let (manager_key, liveness) = (settings.terms.manager_key, LivenessWord::new()?);
        let ((engine, inbox), (done, engine_done)) = (Engine::new(settings)?, oneshot::channel());
        let only_user = (access == Access::SameUser).then(|| geteuid().as_raw());
        let welcome = Welcome { inbox, manager_key, liveness: liveness.memfd(), only_user };
        // Sinks inherit this, which turns SIGPIPE and SIGXFSZ into errors.
        let _blocked = BlockedSignals::all();
        std::thread::Builder::new().name("fxtrace-engine".into()).spawn(move || {
            liveness.hold_until_thread_ends();
            engine.run();
            let _ = done.send(());
        })?;
        // Only root's programs can become another user's.
        let keyed_access =
            if only_user == Some(0) { Access::EveryUser { group: None } } else { access };
        let front = Self {
            welcome,
            providers: Admission::new(access, "providers", MAX_PROVIDERS),
            keyed_providers: Admission::new(keyed_access, "providers", MAX_PROVIDERS),
            consumers: Admission::new(access, "consumers", MAX_CONSUMERS),
            next_id: AtomicU64::new(0),
        };
        Ok((front, engine_done))
    }

    pub fn inbox(&self) -> &Inbox {
        &self.welcome.inbox
    }

    pub fn has_consumers(&self) -> bool {
        !self.consumers.is_unused()
    }

    pub fn add_provider(&self, socket: OwnedFd) {
        let admitted = self.providers.admit(&socket);
        tokio::spawn(provider::serve(socket, admitted, false, self.welcome.clone()));
    }

    /// For a connection to the abstract socket, whose hello must have the manager's key.
    pub fn add_keyed_provider(&self, socket: OwnedFd) {
        let admitted = self.keyed_providers.admit(&socket);
        tokio::spawn(provider::serve(socket, admitted, true, self.welcome.clone()));
    }

    pub fn add_consumer(&self, socket: OwnedFd) {
        let (id, admitted) = (self.next_id.fetch_add(1, Relaxed), self.consumers.admit(&socket));
        tokio::spawn(consumer::serve(id, socket, admitted, self.inbox().clone()));
    }
}
