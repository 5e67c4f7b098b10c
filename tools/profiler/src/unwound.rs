//! What the tracker hands to the output: samples whose frames are still addresses, and all else that
//! goes into the trace.

use crate::loss::Loss;
use crate::queue::{Charge, take_contents};
use crate::source::{HeapChange, SampledBlock, WaitDetails};
use fxtrace_format::conventions::{LifetimeChange, Missing};
use fxtrace_format::record::Thread;
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::procfs::Memory;
use fxtrace_symbols::{AddressSpace, End};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};

/// A request to write everything so far. Dropping it tells the caller that this is done.
pub struct Flush {
    pub is_last: bool,
    /// The CPU time used when the request was made. The programs run on while the queues drain.
    pub cpu_ns: u64,
    pub _done: mpsc::Sender<()>,
}

/// All of a sample but its stack.
#[derive(Clone)]
pub struct Header {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u16,
    pub kind: Kind,
    pub weight: u64,
    pub wait: Option<Box<WaitDetails>>,
    pub block: Option<Box<SampledBlock>>,
}

pub struct Sample {
    pub header: Header,
    pub space: Arc<AddressSpace>,
    /// Its part of [`Items::addresses`], from the leaf up.
    pub addresses: Range<usize>,
    /// How many of those addresses, at the start, are the kernel's.
    pub kernel_frames: usize,
    pub end: End,
}

pub enum Item {
    Sample(Sample),
    Lifetime(LifetimeChange),
    ProcessName { pid: u32, name: Vec<u8> },
    ThreadName { pid: u32, tid: u32, name: Vec<u8> },
    Heap { provider: u32, time_ns: u64, change: HeapChange },
    Memory { pid: u32, time_ns: u64, memory: Memory },
    Throttled,
    Missing { time_ns: u64, missing: Box<Missing> },
    OwnSpan { name: &'static str, thread: Thread, time_ns: Range<u64>, count: u64 },
    QueueSize { time_ns: u64, bytes: u64 },
}

#[derive(Default)]
pub struct Items {
    pub list: Vec<Item>,
    pub addresses: Vec<u64>,
    pub schedule: Vec<ScheduleEvent>,
    /// By the process that they are shown in.
    pub losses: BTreeMap<(u32, Loss), u64>,
}

impl Items {
    pub fn count_loss(&mut self, pid: u32, loss: Loss, count: u64) {
        *self.losses.entry((pid, loss)).or_default() += count;
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty() && self.schedule.is_empty() && self.losses.is_empty()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.list) + size_of_val(&*self.addresses) + size_of_val(&*self.schedule)
    }

    pub fn take(&mut self) -> Self {
        Self {
            list: take_contents(&mut self.list),
            addresses: take_contents(&mut self.addresses),
            schedule: take_contents(&mut self.schedule),
            losses: std::mem::take(&mut self.losses),
        }
    }
}

pub struct Batch {
    pub time_ns: u64,
    pub items: Items,
    /// How long all threads have run so far, by their switches.
    pub running_ns: u64,
    pub flushes: Vec<Flush>,
    pub _charge: Charge,
}
