//! How providers become known: by a page that is found in a runtime folder, or by a hello.

use super::connection::{ConnectionId, Peer};
use super::inbox::Arrival;
use super::provider::{Connection, HeldPage, Process, Provider, Unavailable};
use super::state::Engine;
use crate::protocol::Event;
use fxtrace_forwarder::MappedBuffer;
use fxtrace_ipc::buffer::SharedBuffer;
use fxtrace_ipc::hello::Hello;
use fxtrace_ipc::{memfd, page, procfs};
use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;
use std::{fs, io};

/// The most providers, and on a system manager the most of one user. Connections have the same limits.
const MAX_PROVIDERS: usize = 8192;
const MAX_USER_PROVIDERS: usize = MAX_PROVIDERS / 4;
/// Keeps providers' ids apart from those of consumers' connections.
const FIRST_PROVIDER_ID: ConnectionId = 1 << 63;

impl Engine {
    /// Adds a provider for each page that is new, and deletes those of programs that have ended.
    pub(super) fn find_pages(&mut self) {
        self.searched_at = Instant::now();
        let known: HashSet<u64> = self.providers.values().map(|it| it.page_id).collect();
        let folders = self.settings.folders.iter().filter(|folder| folder.check().is_ok());
        let entries = folders.flat_map(|folder| fs::read_dir(folder.pages())).flatten().flatten();
        let new = entries.take(4 * MAX_PROVIDERS).filter_map(|entry| {
            let (_, id) = page::parse_file_name(entry.file_name().as_bytes())?;
            (!known.contains(&id)).then(|| (id, entry.path()))
        });
        let mut namespaces = PidNamespaces::default();
        for (id, path) in new.collect::<Vec<_>>() {
            HeldPage::open(&path)
                .ok()
                .and_then(|page| self.add_found_page(id, &path, page, &mut namespaces));
        }
    }

    fn add_found_page(
        &mut self,
        page_id: u64,
        path: &Path,
        page: HeldPage,
        namespaces: &mut PidNamespaces,
    ) -> Option<()> {
        let (encoded, uid) = (page.file.hello().ok()?, page.owner);
        let hello = Hello::decode(&encoded).filter(|hello| hello.page_id == page_id)?;
        let process = Process::open(namespaces.our_pid(hello.pid_namespace, hello.pid));
        if !page.has_program(&process) {
            let _ = fs::remove_file(path);
            return None;
        }
        let of_user = self.providers.values().filter(|it| it.peer.uid == uid).count();
        let is_allowed = match self.settings.is_system {
            // Anybody can write a page that names somebody else's process.
            true => {
                of_user < MAX_USER_PROVIDERS
                    && (uid == 0 || process.pid == 0 || process.user() == Some(uid))
            }
            false => uid == rustix::process::geteuid().as_raw(),
        };
        // A child that could not make a page of its own keeps its dead parent's locked.
        let is_alive = process.pid == 0 || process.pidfd.is_some();
        (is_allowed && is_alive && self.providers.len() < MAX_PROVIDERS).then_some(())?;
        let peer = Peer { pid: process.pid, uid, sees_all: false };
        let id = self.add_provider(peer, process, &hello, Some(page)).ok()?;
        let provider = self.providers.get_mut(&id)?;
        let page = provider.page.as_ref()?;
        // A thread connects at once, to say what data sources there are. Without one a program is left in
        // peace until it is wanted, unless a manager that died has left it writing.
        let has_thread = page.has_sleeper();
        if has_thread || page.file.head().switch != 0 {
            provider.look_for_filters(usize::MAX);
            self.settings.expected_providers +=
                usize::from(has_thread && !provider.filters.on_sdk_thread);
            self.instruct(id);
        }
        Some(())
    }

    /// Takes the buffer of a provider that has connected.
    pub(super) fn hear_hello(&mut self, arrival: Arrival) {
        let peer = arrival.peer;
        if let Err(error) = self.connect(arrival) {
            self.refuse_provider(peer, error.to_string());
        }
    }

    fn connect(
        &mut self,
        Arrival { peer, process, hello, descriptors, ready, open }: Arrival,
    ) -> io::Result<()> {
        let (hello, mut descriptors) =
            (Hello::decode(&hello).ok_or(io::ErrorKind::InvalidData)?, descriptors.into_iter());
        let page_memfd = descriptors.by_ref().take((hello.page_id == 0).into()).next();
        let buffer = descriptors.next().filter(|_| hello.has_buffer).ok_or_else(|| {
            io::Error::other("it could not make one; is its address space or file size limited?")
        });
        let buffer = buffer
            .and_then(|it| {
                memfd::check_sealed(it.as_fd(), SharedBuffer::BYTES)
                    .and_then(|()| MappedBuffer::new(it.as_fd()))
            })
            .map_err(|error| io::Error::other(format!("its buffer cannot be used: {error}")))?;

        let is_same = |it: &Provider| {
            let is_same_process =
                it.peer.pid == peer.pid || (it.peer.pid == 0 && it.peer.uid == peer.uid);
            hello.page_id != 0 && it.page_id == hello.page_id && is_same_process
        };
        let id = match self.providers_where(is_same).pop() {
            Some(id) => id,
            None => {
                let page =
                    page_memfd.map_or_else(|| self.open_page(&hello, peer), HeldPage::from_memfd);
                if matches!(page, Err(Unavailable::Taken)) {
                    return Err(io::Error::other("another manager has it"));
                }
                self.add_provider(peer, process.clone(), &hello, page.ok())?
            }
        };
        // A provider that was slow to hear of its first buffer's arrival may send a second.
        self.read_fully(id);
        let Some(provider) = self.providers.get_mut(&id) else { return Ok(()) };
        provider.drain.replace_buffer(buffer);
        provider.sources.truncate(1);
        provider.process = if process.pidfd.is_some() { process } else { provider.process.clone() };
        provider.connection = Some(Connection { maps: descriptors.next(), _open: open });
        self.instruct(id);
        let _ = ready.send(());
        Ok(())
    }

    fn open_page(&self, hello: &Hello, peer: Peer) -> Result<HeldPage, Unavailable> {
        let name = page::file_name(hello.pid, hello.page_id);
        let path = self
            .settings
            .folders
            .iter()
            .map(|folder| folder.pages().join(&*name))
            .find(|it| it.exists());
        let page = HeldPage::open(&path.ok_or(Unavailable::Gone)?)?;
        if page.owner == peer.uid { Ok(page) } else { Err(Unavailable::Taken) }
    }

    fn add_provider(
        &mut self,
        peer: Peer,
        process: Process,
        hello: &Hello,
        page: Option<HeldPage>,
    ) -> io::Result<ConnectionId> {
        // After an `exec` the earlier program's events, and its name, must come first.
        for predecessor in self.providers_where(|it| it.peer.pid == peer.pid && it.has_ended()) {
            self.remove_program(predecessor);
        }
        self.calibrate();
        let provider = Provider::new(
            self.next_provider,
            peer,
            process,
            hello,
            page,
            self.calibration.now_ns(),
        )?;
        let (id, identity) =
            (FIRST_PROVIDER_ID + u64::from(self.next_provider), provider.identity().clone());
        self.next_provider += 1;
        self.refusals.retain(|refusal| refusal.pid != identity.pid);
        self.providers.insert(id, provider);
        for recording in self.recordings_where(|recording| recording.status.is_live()) {
            self.admit(recording, id);
        }
        let joined = Event::ProviderJoined { pid: identity.pid, name: identity.name.clone() };
        self.consumers.tell(None, |consumer| consumer.may_trace(peer.uid), &joined);
        Ok(id)
    }
}

/// Translates pids from other pid namespaces. It reads `/proc` once, and only if there are any.
#[derive(Default)]
struct PidNamespaces(Option<HashMap<(u64, u32), u32>>);

impl PidNamespaces {
    /// Our pid for the process that has `pid` in the namespace with this inode, or 0 if we cannot see it.
    fn our_pid(&mut self, namespace: u64, pid: u32) -> u32 {
        let namespace_of =
            |process: &str| Some(fs::metadata(format!("/proc/{process}/ns/pid")).ok()?.ino());
        if namespace_of("self") == Some(namespace) {
            return pid;
        }
        let entry = |ours: u32| {
            Some(((namespace_of(&ours.to_string())?, procfs::status_number(ours, "NSpid")?), ours))
        };
        let all = self
            .0
            .get_or_insert_with(|| procfs::processes().into_iter().filter_map(entry).collect());
        all.get(&(namespace, pid)).copied().unwrap_or(0)
    }
}
