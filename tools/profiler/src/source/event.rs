//! What a source can report about a thread.

use super::provider::ProviderEvent;
use fxtrace_format::conventions::Missing;
use fxtrace_ipc::procfs::Memory;
use fxtrace_symbols::{FileId, MappedCode};
use std::ops::Range;

/// Something that happened to a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// When, on the trace's clock. The tracker applies a batch's events in this order.
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    /// The CPU that the thread is on, or was on last.
    pub cpu: u16,
    pub body: Body,
}

/// Large contents are boxed, since nearly all events are switches and samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// A raw stack, by its index in the batch's stacks.
    Stack(usize),
    /// The thread was there before the profiler. Its name and its process's maps are read from `/proc`.
    Found,
    /// The thread was already blocked when it was first looked at. Ignored once its state is known.
    FoundBlocked,
    /// The thread is new, and so is its process if `parent_pid` is another. A new process starts with
    /// a copy of its parent's mappings.
    Forked {
        parent_pid: u32,
        parent_tid: u32,
    },
    /// The process runs a new program, with this name, and has nothing mapped yet.
    Executed(Box<[u8]>),
    Renamed(Box<[u8]>),
    Exited,
    /// The process mapped some code.
    Mapped(Box<Mapping>),
    /// The text of the process's `/proc/PID/maps`.
    Maps(Box<[u8]>),
    SwitchedIn,
    SwitchedOut {
        preempted: bool,
    },
    /// This thread woke the thread `tid`, which is to run on `cpu`.
    Woke {
        tid: u32,
        cpu: u16,
        from_interrupt: bool,
    },
    /// Mappings and exits may have gone unreported before this moment.
    RecordsMissed,
    /// The kernel paused sampling.
    Throttled,
    /// Something that the profile lacks and nobody can count, for both the summary and the file.
    Missing(Box<Missing>),
    /// The process's resident memory.
    Memory(Box<Memory>),
    /// What a provider reports of itself. These are never dropped: the inlet waits for room.
    Provider(Box<ProviderEvent>),
}

/// A [`MappedCode`] that owns its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    range: Range<u64>,
    file_offset: u64,
    /// The file's build id, or else its inode.
    file: Result<Box<[u8]>, u64>,
    path: Box<[u8]>,
}

impl Mapping {
    pub fn new(code: &MappedCode) -> Self {
        let file = match code.file {
            FileId::BuildId(id) => Ok(id.into()),
            FileId::Inode(inode) => Err(inode),
        };
        Self {
            range: code.range.clone(),
            file_offset: code.file_offset,
            file,
            path: code.path.into(),
        }
    }

    pub fn code(&self) -> MappedCode<'_> {
        let file = match &self.file {
            Ok(id) => FileId::BuildId(id),
            Err(inode) => FileId::Inode(*inode),
        };
        MappedCode {
            range: self.range.clone(),
            file_offset: self.file_offset,
            file,
            path: &self.path,
        }
    }
}
