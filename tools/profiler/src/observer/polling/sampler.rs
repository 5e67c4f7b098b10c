//! Takes the stacks of running threads.

use super::family::Family;
use super::interrupted::{CAN_RESTART_CALLS, Interrupted};
use super::process::Thread;
use super::tracer::{Stopped, Tracer};
use crate::loss::Loss;
use crate::observer::access;
use crate::observer::look::StackCopier;
use crate::source::{Batch, RawSample};
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use rustc_hash::FxHashSet;
use std::io;

/// A program that is attached during its `exec` does not get its setuid rights, and a debugger's child
/// cannot ask to be traced. Both happen early in a process's life, so a younger process is left alone.
const MIN_AGE_NS: u64 = 10_000_000;
/// A thread that waits for a CPU stops only once it has one.
const MAX_PENDING: usize = 16;
/// A thread on another CPU stops within this time.
const SPIN_NS: u64 = 50_000;
/// How long to await one thread's stop before the next thread is interrupted.
const PATIENCE_NS: u64 = 200_000;
/// Passes come at least this often, however low the rate of sampling.
const PASS_NS: u64 = 12_000_000;
/// One stack is no evidence for more CPU time than its period and this.
const MAX_WEIGHT_NS: u64 = 100_000_000;
/// The calls in which a thread that waits for a CPU has most likely slept, not computed.
const SLEEPING_CALLS: [&str; 10] =
    ["sleep", "futex", "poll", "select", "wait", "read", "recv", "accept", "restart", "yield"];

const DEBUGGED: Loss = Loss::Other("a debugger had the thread");
const STREAMING: Loss =
    Loss::Other("a stop could have cut short the thread's large reads or writes");
const UNSUPPORTED: &str = "without perf events, only 64-bit programs on x86-64 can be stopped safely; \
    allow perf events, as `trace doctor` describes";

pub struct Sampler {
    tracer: Tracer,
    copier: StackCopier,
    /// The CPU time for which one sample is wanted.
    period_ns: u64,
    /// The processes that cannot be sampled, which has been reported.
    refused: FxHashSet<u32>,
    /// The time that samples get.
    pass_ns: u64,
}

impl Sampler {
    pub fn new(copier: StackCopier, period_ns: u64) -> io::Result<Self> {
        let (tracer, refused) = (Tracer::new()?, FxHashSet::default());
        Ok(Self { tracer, copier, period_ns, refused, pass_ns: 0 })
    }

    pub fn forget(&mut self, (pid, tid): (u32, u32)) {
        self.tracer.forget(tid);
        if pid == tid {
            self.refused.remove(&pid);
        }
    }

    /// Samples the threads that the pass at `pass_ns` found running.
    pub fn sample(&mut self, family: &mut Family, pass_ns: u64, batch: &mut Batch) {
        self.pass_ns = pass_ns;
        let (mut wanted, least_ns) = (Vec::new(), self.period_ns.saturating_sub(PASS_NS));
        for process in family.processes.values().filter(|process| process.age_ns >= MIN_AGE_NS) {
            // A thread that has not run may still be in a call that it has slept in for a long time,
            // whose timeout would start afresh.
            let running = process.threads[..process.polled].iter();
            let running = running
                .filter(|it| it.stat.state == b'R' && it.has_run && it.unsampled_ns > least_ns);
            wanted.extend(running.map(|thread| (thread.unsampled_ns, (process.pid, thread.tid))));
        }
        wanted.retain(|(_, ids)| !self.tracer.pending().contains(ids));
        wanted.sort_unstable();
        while self.tracer.pending().len() < MAX_PENDING
            && let Some((_, ids)) = wanted.pop()
        {
            if self.refused.contains(&ids.0) {
                continue;
            }
            let Some(cpu) = self.interrupt(family, ids, batch) else { continue };
            let now_ns = trace_time_ns();
            let spin_ns =
                if usize::from(cpu) == rustix::thread::sched_getcpu() { 0 } else { SPIN_NS };
            while let Some(stopped) = self.tracer.next_stop(now_ns + spin_ns, now_ns + PATIENCE_NS)
            {
                self.take(stopped, family, batch);
            }
        }
    }

    /// Samples the interrupted threads that stop by `deadline_ns`. Returns once none is left to stop.
    pub fn take_late_stops(&mut self, family: &mut Family, deadline_ns: u64, batch: &mut Batch) {
        while let Some(stopped) = self.tracer.next_stop(0, deadline_ns) {
            self.take(stopped, family, batch);
        }
    }

    /// Returns the thread's CPU if the thread was interrupted.
    fn interrupt(
        &mut self,
        family: &mut Family,
        ids: (u32, u32),
        batch: &mut Batch,
    ) -> Option<u16> {
        let ((pid, tid), thread) = (ids, family.thread(ids)?);
        let is_safe = thread.caution.allows_stop(ids, &thread.stat, self.pass_ns);
        if thread.is_traced || !is_safe {
            // The CPU time of a short hold goes to the next sample.
            if thread.unsampled_ns > self.period_ns + 2 * PASS_NS {
                let missed = std::mem::take(&mut thread.unsampled_ns) / self.period_ns;
                batch.count_loss(if thread.is_traced { DEBUGGED } else { STREAMING }, missed);
            }
            return None;
        }
        // The less time passes between this check and the interrupt, the fewer calls are interrupted.
        let stat =
            procfs::thread_stat(pid, tid).filter(|it| it.state == b'R' && it.code_start != 0)?;
        let is_narrow = stat.code_start > 1 && stat.stack_start <= u32::MAX.into();
        if is_narrow || !CAN_RESTART_CALLS {
            self.refuse(pid, UNSUPPORTED, batch);
            return None;
        }
        let Err(error) = self.tracer.interrupt(pid, tid) else { return Some(stat.cpu) };
        // The kernel gives the same error for a thread that has just exited or met a debugger.
        let [tracer, size] = procfs::thread_numbers(pid, tid, "status", ["TracerPid", "VmSize"]);
        if error.raw_os_error() != Some(libc::ESRCH) && tracer == 0 && size > 0 {
            self.refuse(pid, access::explain_denial(pid), batch);
        }
        None
    }

    fn take(&mut self, stopped: Stopped, family: &mut Family, batch: &mut Batch) {
        let ids @ (pid, tid) = (stopped.pid, stopped.tid);
        let Ok(call) = Interrupted::restore(tid) else { return };
        let Some(thread) = family.thread(ids) else { return };
        let copy = self.copier.copy(pid, tid, call.registers);
        let is_misleading = is_parked_in(call.syscall, pid, thread, self.pass_ns);
        drop(stopped);

        thread.sleeps += 1;
        thread.caution.note_call(tid, call.syscall, call.arguments, self.pass_ns);
        call.repeated_bytes.inspect(|bytes| thread.caution.hold(self.pass_ns, *bytes));
        match copy {
            // The thread's CPU time was spent elsewhere, and goes to its next sample.
            Ok(_) if is_misleading || call.syscall.starts_with("execve") => {}
            Ok(stack) => {
                let weight =
                    std::mem::take(&mut thread.unsampled_ns).min(self.period_ns + MAX_WEIGHT_NS);
                let (kind, user) = (Kind::CpuClock, stack.raw());
                let sample = RawSample { kind, weight, user, ..RawSample::default() };
                // The next pass dates a new program to `pass_ns`, and this stack is of the old one.
                batch.push_stack(self.pass_ns - 1, ids, thread.stat.cpu, &sample);
            }
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(_) => self.refuse(pid, access::explain_denial(pid), batch),
        }
    }

    fn refuse(&mut self, pid: u32, cause: &str, batch: &mut Batch) {
        if self.refused.insert(pid) {
            batch.push(access::missing("the CPU samples", pid, cause));
        }
    }
}

/// Whether a stopped thread was in this call only because it had lost or given up its CPU there. Threads
/// wait for a CPU at the calls that involve the scheduler, however little time those calls take.
fn is_parked_in(syscall: &str, pid: u32, thread: &Thread, pass_ns: u64) -> bool {
    /// The pass itself may have taken the thread's CPU, this long before the time that it was given.
    const OWN_TURN_NS: u64 = 300_000;
    let totals = (!syscall.is_empty()).then(|| procfs::scheduler_totals(pid, thread.tid));
    let Some(totals) = totals.flatten().filter(|it| it.turns != thread.totals.turns) else {
        return false;
    };
    let queued_ns = totals.queued_ns.saturating_sub(thread.totals.queued_ns);
    queued_ns > trace_time_ns().saturating_sub(pass_ns) + OWN_TURN_NS
        || thread.has_slept && SLEEPING_CALLS.iter().any(|part| syscall.contains(part))
}
