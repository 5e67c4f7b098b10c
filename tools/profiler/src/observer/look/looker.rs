//! Takes a look at a blocked thread.

use super::cause::Subject;
use super::endpoints::{Endpoints, SharedEndpoint};
use super::memory::{StackCopier, UserStack};
use crate::error::Error;
use crate::observer::access;
use crate::source::{Event, StackRoots, WaitDetails};
use fxtrace_format::stacks::{Wait, WaitCause, WaitClass};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs::{self, BlockedCall};
use fxtrace_symbols::Registers;
use rustc_hash::FxHashSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;

/// A stall is known by the runtime's frames near the root, and an unoptimised async program has large
/// frames. The copy delays no thread, and ends with the stack.
const STACK_COPY_BYTES: usize = 128 << 10;
const MAX_DENIED: usize = 1 << 16;

/// What was seen of a blocked thread. It holds only if the thread did not run during `time_ns`.
#[derive(Default)]
pub struct Look {
    pub time_ns: Range<u64>,
    /// `None` if the thread's stack may not be read.
    pub stack: Option<UserStack>,
    pub call: Option<BlockedCall>,
    pub subject: Subject,
    endpoint: Option<SharedEndpoint>,
    kernel_functions: Arc<[String]>,
}

impl Look {
    /// Adds to `wait` what the thread waited for.
    pub fn describe(&self, wait: Wait) -> WaitDetails {
        let Subject { syscall, mut class, mut peer_pid, lock, holder_tid, .. } = self.subject;
        let mut object = self.subject.object.clone();
        if let Some(endpoint) = &self.endpoint {
            let endpoint = endpoint.lock().unwrap().clone();
            class = if endpoint.is_listening { WaitClass::Connection } else { class };
            (object, peer_pid) = (endpoint.address, endpoint.peer_pid);
        }
        let cause = Arc::new(WaitCause { syscall: syscall.to_owned(), class, object });
        WaitDetails {
            wait: Wait { cause, peer_pid, lock, holder_tid, ..wait },
            kernel_functions: self.kernel_functions.clone(),
        }
    }

    /// Whether the thread waits as an event loop does.
    pub fn is_of_event_loop(&self) -> bool {
        self.subject.syscall.starts_with("epoll") || self.subject.syscall == "io_uring_enter"
    }
}

pub struct Looker {
    copier: StackCopier,
    /// An event for each process that was newly found to be closed to us.
    pub denials: Vec<Event>,
    endpoints: Endpoints,
    /// Asking again would only fill the kernel's log.
    denied: FxHashSet<u32>,
    may_read_kernel_stacks: bool,
}

impl Looker {
    pub fn start(stack_roots: &Arc<StackRoots>) -> Result<Self, Error> {
        let copier = StackCopier::new(STACK_COPY_BYTES, stack_roots.clone());
        let (denials, denied, endpoints) = (Vec::new(), FxHashSet::default(), Endpoints::start()?);
        let own_pid = std::process::id();
        let may_read_kernel_stacks = procfs::kernel_stack(own_pid, own_pid).is_ok();
        Ok(Self { copier, denials, endpoints, denied, may_read_kernel_stacks })
    }

    /// `None` if the thread is runnable or gone. This can wait for a lock that the process holds.
    pub fn look(&mut self, pid: u32, tid: u32) -> Option<Look> {
        let began_ns = trace_time_ns();
        let look = match self.denied.contains(&pid) {
            true => look_from_afar(pid, tid),
            false => self.look_closely(pid, tid).unwrap_or_else(|error| {
                let is_denial = error.kind() == io::ErrorKind::PermissionDenied
                    || error.kind() == io::ErrorKind::Unsupported;
                // The files of a process that is exiting pass to root.
                (is_denial && procfs::has_program(tid)).then(|| self.note_denial(pid))?;
                look_from_afar(pid, tid)
            }),
        };
        Some(Look { time_ns: began_ns..trace_time_ns(), ..look? })
    }

    fn look_closely(&mut self, pid: u32, tid: u32) -> io::Result<Option<Look>> {
        let Some(call) = procfs::blocked_call(pid, tid)? else { return Ok(None) };
        let channel = procfs::wait_channel(pid, tid);
        if call.stack_pointer == 0 {
            return Ok(Some(Look { subject: Subject::of_channel(&channel), ..Look::default() }));
        }
        let registers = Registers::new(call.program_counter, call.stack_pointer);
        let stack = Some(self.copier.copy(pid, tid, registers)?);
        let mut subject = Subject::of_call(pid, tid, &call, &channel);
        let endpoint = subject.endpoint.take();
        let endpoint = endpoint.map(|(number, target)| self.endpoints.get(pid, number, target));
        let kernel = self.may_read_kernel_stacks.then(|| procfs::kernel_stack(pid, tid).ok());
        let kernel_functions = kernel.flatten().unwrap_or_default().into();
        let (time_ns, call) = (0..0, Some(call));
        Ok(Some(Look { time_ns, stack, call, subject, endpoint, kernel_functions }))
    }

    fn note_denial(&mut self, pid: u32) {
        if self.denied.len() >= MAX_DENIED {
            self.denied.clear();
        }
        self.denied.insert(pid);
        self.denials.push(access::missing("the waiting stacks", pid, access::explain_denial(pid)));
    }
}

/// Yama hides a thread's stack and call, but neither its state nor the kernel's function that it is in.
fn look_from_afar(pid: u32, tid: u32) -> Option<Look> {
    procfs::thread_stat(pid, tid).filter(|stat| stat.state != b'R')?;
    Some(Look { subject: Subject::of_channel(&procfs::wait_channel(pid, tid)), ..Look::default() })
}
