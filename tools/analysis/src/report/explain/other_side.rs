//! Finds the thread that a blocked thread was waiting for.

use super::claims::divide_thread;
use super::entries::{KeptWait, State};
use super::explanation::{Cause, Relation};
use super::index::SpanIndex;
use crate::ranges::{length, overlap_ns};
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::WaitClass;

/// The thread that answers runs in the last tenth of the wait for its answer.
const ANSWER_FRACTION: u64 = 10;
/// On a busy machine, a thread may get a CPU this long after it was woken.
const WAKING_NS: u64 = 20_000_000;

/// `None` unless the trace shows a holder, a waker or a peer.
pub(super) fn other_side(index: &SpanIndex, kept: &KeptWait) -> Option<(Relation, Thread)> {
    let (wait, waker) = (&kept.wait, index.waker_of(kept));
    let thread_in = |pid, tid| index.threads_of(pid).find(|thread| thread.tid == tid);
    if let Some(pid) = wait.peer_pid.map(u64::from) {
        let thread = waker.and_then(|tid| thread_in(pid, tid)).or_else(|| {
            let candidates = index.threads_of(pid).filter(|thread| *thread != kept.thread);
            candidates.max_by_key(|thread| {
                (likelihood(index, *thread, kept), thread.tid == pid, thread.tid)
            })
        });
        return Some((Relation::Peer, thread.unwrap_or(Thread { pid, tid: pid })));
    }
    // Other waits end in an interrupt, which borrows whichever thread is running.
    let waker = waker.filter(|_| wait.cause.class == WaitClass::Lock);
    // A lock's waiter is woken by the thread that releases the lock.
    let is_lock = wait.holder_tid.is_some() || kept.site.is_lock(&wait.cause);
    let Some(tid) = wait.holder_tid.map(u64::from).or(waker) else {
        let holder = is_lock.then(|| only_possible_holder(index, kept))?;
        return holder.map(|thread| (Relation::OnlyPossibleHolder, thread));
    };
    let relation = if is_lock { Relation::Holder } else { Relation::Waker };
    Some((relation, thread_in(kept.thread.pid, tid)?))
}

/// A lock's holder has it from the wait's start, and runs to release it shortly before the wait's end. That
/// rules out a thread that did not run then, one that waited for the same lock, and a worker that went idle
/// or from one task to the next in between.
fn only_possible_holder(index: &SpanIndex, kept: &KeptWait) -> Option<Thread> {
    let range = &kept.range;
    (!kept.wait.unfinished && kept.wait.lock.is_some()).then_some(())?;
    let release_from = range.end - length(range) / ANSWER_FRACTION;
    // The woken thread may itself wait some time for a CPU.
    let last_part =
        release_from.min(range.end.saturating_sub(WAKING_NS)).max(range.start)..range.end;
    let held = range.start..release_from.min(last_part.start.max(range.start + length(range) / 2));
    let may_hold = |thread: &Thread| {
        let ran =
            index.states_in(*thread, &last_part).iter().any(|(_, state)| *state != State::Blocked);
        let is_ruled_out = |other: &KeptWait| {
            let is_parked = other.site.is_idle(&other.wait.cause) && other.site.is_in_runtime;
            overlap_ns(&other.range, &held) > 0 && (other.wait.lock == kept.wait.lock || is_parked)
        };
        let roots = index.touching(index.roots.of(*thread), &held).iter();
        let mut polls = roots.filter(|root| {
            index.span(**root).id != 0 && index.workers(thread.pid).contains(thread)
        });
        ran && !index.waits_in(*thread, &held).iter().any(is_ruled_out)
            && !polls.any(|poll| held.contains(&index.range(*poll).end))
    };
    let others = index.threads_of(kept.thread.pid).filter(|thread| *thread != kept.thread);
    let mut candidates = others.filter(|thread| index.is_alive_in(*thread, range)).filter(may_hold);
    let is_known = |thread: &Thread| {
        index.states_in(*thread, &last_part).iter().all(|it| it.1 != State::Unknown)
    };
    candidates.next().filter(|thread| candidates.next().is_none() && is_known(thread))
}

/// How well `thread` fits being the one that worked on the answer to `kept`: whether it ran just
/// before the answer came, and how busy it was. Running counts double, since many threads of a
/// process sleep in a loop whatever else happens.
fn likelihood(index: &SpanIndex, thread: Thread, kept: &KeptWait) -> (bool, u64) {
    let range = &kept.range;
    let answer_from = range.end - length(range) / ANSWER_FRACTION;
    let (mut ran_last, mut busy_ns) = (false, 0u64);
    for (claim, part) in divide_thread(index, thread, range) {
        let factor = match (claim.cause, claim.wait) {
            (Cause::Computing | Cause::Preempted, _) => 2,
            (_, Some(other)) => {
                let begins_within = !other.wait.continued && other.range.start >= range.start;
                let ends_within = !other.wait.unfinished && other.range.end <= range.end;
                u64::from((begins_within || ends_within) && !other.site.is_idle(&other.wait.cause))
            }
            (_, None) => u64::from(claim.span != Default::default()),
        };
        ran_last |= claim.cause == Cause::Computing && part.end >= answer_from;
        busy_ns = busy_ns.saturating_add(length(&part).saturating_mul(factor));
    }
    (ran_last && !kept.wait.unfinished, busy_ns)
}
