//! Who is in a trace: its host, processes and threads.

use fxtrace_format::conventions::{HOST_ARGUMENT, HOST_SEPARATOR, Origin, ids};
use fxtrace_format::reader::Entry;
use fxtrace_format::record::{KernelObject, Record, Thread, Value};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// A thread, as users know it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Place {
    pub process: String,
    pub pid: u64,
    pub thread: String,
    pub tid: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub name: String,
    pub host: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ProcessTable {
    pub origin: Option<Origin>,
    pub processes: BTreeMap<u64, Process>,
    /// Each thread's name, which may be empty.
    pub threads: FxHashMap<Thread, String>,
}

impl ProcessTable {
    /// Takes note of what `entry` says about the host, a process or a thread.
    pub fn learn(&mut self, entry: &Entry) {
        let (Record::KernelObject(object), tables) = (&entry.record, entry.tables) else { return };
        let name = tables.text(object.name).into_owned();
        match object.kind {
            KernelObject::PROCESS => {
                let host = tables.text_argument(object.arguments, HOST_ARGUMENT);
                let suffix = host.as_ref().map(|host| format!("{HOST_SEPARATOR}{host}"));
                let name = suffix
                    .and_then(|suffix| name.strip_suffix(&suffix))
                    .unwrap_or(&name)
                    .to_owned();
                self.processes.insert(object.koid, Process { name, host });
            }
            KernelObject::THREAD => {
                let pid = tables.argument(object.arguments, KernelObject::PROCESS_ARGUMENT);
                let thread =
                    Thread { pid: pid.and_then(Value::as_u64).unwrap_or(0), tid: object.koid };
                self.add(thread);
                self.threads.entry(thread).and_modify(|known| *known = name);
            }
            _ if self.origin.is_none() => self.origin = Origin::from_record(&entry.record, tables),
            _ => {}
        }
    }

    /// Takes note of a thread that may never be named.
    pub fn add(&mut self, thread: Thread) {
        // Notes about a whole recording are in no process.
        if thread == ids::notes_track(0) {
            return;
        }
        self.threads.entry(thread).or_insert_with(|| {
            self.processes.entry(thread.pid).or_default();
            String::new()
        });
    }

    /// Adds the processes and threads of `other`, whose names replace known names if `is_later`.
    pub fn absorb(&mut self, other: Self, is_later: bool) {
        let replaces = |known: &str, new: &str| known.is_empty() || (is_later && !new.is_empty());
        for (pid, process) in other.processes {
            let known = self.processes.entry(pid).or_default();
            if replaces(&known.name, &process.name) {
                *known = process;
            }
        }
        for (thread, name) in other.threads {
            let known = self.threads.entry(thread).or_default();
            if replaces(known, &name) {
                *known = name;
            }
        }
    }

    /// The pid or tid that users know. Our traces raise an id that the kernel gives out again, or
    /// that another host has too. Other tools' ids are left as they are.
    pub fn kernel_id(&self, id: u64) -> u64 {
        if self.origin.is_some() { ids::kernel_id(id) } else { id }
    }

    pub fn process_name(&self, pid: u64) -> &str {
        self.processes.get(&pid).map_or("", |process| &process.name)
    }

    /// A process's name, or its pid if it has none, and in a merged trace its host.
    pub fn process_label(&self, pid: u64) -> String {
        match self.processes.get(&pid) {
            Some(Process { name, host: Some(host) }) => format!("{name}{HOST_SEPARATOR}{host}"),
            Some(Process { name, .. }) if !name.is_empty() => name.clone(),
            _ => format!("pid {}", self.kernel_id(pid)),
        }
    }

    pub fn thread_name(&self, thread: Thread) -> &str {
        self.threads.get(&thread).map_or("", String::as_str)
    }

    pub fn place(&self, thread: Thread) -> Place {
        Place {
            process: self.process_label(thread.pid),
            pid: self.kernel_id(thread.pid),
            thread: self.thread_name(thread).to_owned(),
            tid: self.kernel_id(thread.tid),
        }
    }

    /// The host of process `pid`, if the trace says.
    pub fn host(&self, pid: u64) -> Option<&str> {
        let own = self.processes.get(&pid).and_then(|process| process.host.as_deref());
        own.or(self.origin.as_ref().map(|origin| origin.host.as_str()))
    }
}
