//! Each thread's current wait. This reads neither the clock nor `/proc`.

use super::weights::{LONG_WAIT_NS, Pace, Unseen, WriteOff, thinning};
use crate::observer::look::{Look, UserStack};
use crate::options::Options;
use crate::source::{Batch, Body, Event, Purpose, RawSample, WaitDetails};
use fxtrace_format::stacks::{Kind, Wait};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// A wait that goes on is written in pieces of this length, so that a rotated file has its share.
const PIECE_NS: u64 = 10_000_000_000;
/// A second report of one switch comes within this time of the first.
const REPEAT_NS: u64 = 100_000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Runnable,
    /// No switch has been seen since this time. A look will tell whether the thread is blocked.
    Unknown { since_ns: u64 },
    /// The wait has been written up to `written_ns`.
    Blocked { since_ns: u64, written_ns: u64 },
}

#[derive(Default)]
struct Thread {
    ids: (u32, u32),
    cpu: u16,
    state: State,
    /// Whether it is in [`Waits::newly_blocked`].
    is_listed: bool,
    is_event_loop: bool,
    /// How often it has been handed out since a look last saw a wait that was not an event loop's.
    fruitless_looks: u32,
    /// The latest look, which may turn out to belong to a wait that no switch has told of yet.
    look: Option<Arc<Look>>,
    unseen: Unseen,
}

/// A thread that needs a look.
pub struct Candidate {
    pub ids: (u32, u32),
    /// When it last blocked.
    pub since_ns: u64,
    /// While its wait is young, it gets one look in this many.
    pub one_in: u32,
}

/// A wait, or a piece of one, that is ready to be written.
struct Piece {
    ids: (u32, u32),
    cpu: u16,
    time_ns: Range<u64>,
    weight: u64,
    continued: bool,
    unfinished: bool,
    look: Option<Arc<Look>>,
}

#[derive(Default)]
pub struct Waits {
    /// `None` if the switches are estimates, whose short waits have no real lengths.
    pub pace: Option<Pace>,
    threads: FxHashMap<u32, Thread>,
    /// The threads that have blocked since they were last handed out to be looked at.
    newly_blocked: Vec<u32>,
    pieces: Vec<Piece>,
    found_blocked: Vec<Event>,
    /// A wait's first piece is due at this length.
    first_piece_ns: u64,
    next_piece_ns: u64,
    /// Up to when the switches have been applied.
    applied_ns: u64,
}

impl Waits {
    pub fn new(options: &Options, pace: Option<Pace>) -> Self {
        // A stall must be noticed while it lasts, since it may never end.
        let threshold =
            options.stalls.as_ref().and_then(|it| it.threshold.as_nanos().try_into().ok());
        let first_piece_ns = threshold.unwrap_or(PIECE_NS).clamp(LONG_WAIT_NS, PIECE_NS);
        Self { pace, first_piece_ns, ..Self::default() }
    }

    /// Applies the next event, in time order.
    #[inline]
    pub fn apply(&mut self, event: &Event) {
        let Event { time_ns, tid, .. } = *event;
        match event.body {
            Body::SwitchedIn => self.wake(tid, time_ns),
            Body::Woke { tid, .. } => self.wake(tid, time_ns),
            Body::SwitchedOut { preempted: false } | Body::FoundBlocked => self.block(event),
            Body::SwitchedOut { preempted: true } => self.wake(tid, time_ns),
            Body::Found if !self.threads.contains_key(&tid) => {
                self.list(event).state = State::Unknown { since_ns: time_ns };
            }
            Body::Exited | Body::Forked { .. } | Body::Executed(_) => {
                self.wake(tid, time_ns);
                if let Some(mut thread) = self.threads.remove(&tid) {
                    thread.write_off_all(&mut self.pieces);
                }
            }
            Body::RecordsMissed => self.doubt_all(time_ns),
            _ => {}
        }
    }

    /// Takes the threads that need a look.
    pub fn take_unseen(&mut self) -> impl Iterator<Item = Candidate> {
        self.newly_blocked.drain(..).filter_map(|tid| {
            let thread = self.threads.get_mut(&tid)?;
            thread.is_listed = false;
            let since_ns = match thread.state {
                // It blocked a moment ago, and may well have done so again by the time of the look.
                State::Runnable => u64::MAX,
                State::Unknown { .. } => 0,
                State::Blocked { since_ns, .. } => since_ns,
            };
            let is_seen = thread.look.as_ref().is_some_and(|look| look.time_ns.start >= since_ns);
            thread.fruitless_looks = thread.fruitless_looks.saturating_add(u32::from(!is_seen));
            let one_in = thinning(thread.fruitless_looks);
            (!is_seen).then_some(Candidate { ids: thread.ids, since_ns, one_in })
        })
    }

    /// Has a thread handed out again, since it was not looked at.
    pub fn put_back(&mut self, tid: u32) {
        if self.threads.get_mut(&tid).is_some_and(|it| !std::mem::replace(&mut it.is_listed, true))
        {
            self.newly_blocked.push(tid);
        }
    }

    pub fn add_look(&mut self, tid: u32, look: Look) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        thread.is_event_loop |= look.is_of_event_loop();
        if let State::Unknown { since_ns } = thread.state {
            thread.state = State::Blocked { since_ns, written_ns: since_ns };
            let ((pid, tid), cpu) = (thread.ids, thread.cpu);
            let body = Body::FoundBlocked;
            self.found_blocked.push(Event { time_ns: since_ns, pid, tid, cpu, body });
        }
        if let State::Blocked { since_ns, .. } = thread.state {
            self.next_piece_ns = self.next_piece_ns.min(since_ns + self.first_piece_ns);
        }
        thread.look = Some(Arc::new(look));
    }

    /// Writes the waits that have ended, and the pieces that are due. Every switch from before
    /// `now_ns` must have been applied.
    pub fn write(&mut self, now_ns: u64, purpose: Purpose, batch: &mut Batch) {
        self.applied_ns = now_ns;
        if purpose != Purpose::Routine || now_ns >= self.next_piece_ns {
            self.cut_pieces(now_ns, purpose != Purpose::Routine);
        }
        self.found_blocked.drain(..).for_each(|event| batch.push(event));
        for Piece { ids, cpu, time_ns, weight, continued, unfinished, look } in
            self.pieces.drain(..)
        {
            let length_ns = time_ns.end - time_ns.start;
            let wait = Wait { length_ns, continued, unfinished, ..Wait::default() };
            let details = match &look {
                Some(look) => look.describe(wait),
                None => WaitDetails { wait, ..WaitDetails::default() },
            };
            let stack = look.as_ref().and_then(|look| look.stack.as_ref());
            let (user, wait) = (stack.map(UserStack::raw).unwrap_or_default(), Some(&details));
            let sample = RawSample { kind: Kind::Wait, weight, user, wait, ..RawSample::default() };
            batch.push_stack(time_ns.end, ids, cpu, &sample);
        }
    }

    #[inline]
    fn list(&mut self, event: &Event) -> &mut Thread {
        let thread = self.threads.entry(event.tid).or_default();
        (thread.ids, thread.cpu) = ((event.pid, event.tid), event.cpu);
        if !std::mem::replace(&mut thread.is_listed, true) {
            self.newly_blocked.push(event.tid);
        }
        thread
    }

    #[inline]
    fn block(&mut self, event: &Event) {
        // The idle task and outsiders to our pid namespace are 0, and a reaped thread is -1.
        if event.pid.cast_signed() <= 0 || event.tid.cast_signed() <= 0 {
            return;
        }
        let (thread, time_ns) = (self.list(event), event.time_ns);
        if !matches!(thread.state, State::Blocked { since_ns, .. } if time_ns < since_ns + REPEAT_NS)
        {
            thread.state = State::Blocked { since_ns: time_ns, written_ns: time_ns };
            let has_look = thread.look.as_ref().is_some_and(|look| look.time_ns.start >= time_ns);
            if has_look {
                self.next_piece_ns = self.next_piece_ns.min(time_ns + self.first_piece_ns);
            }
        }
    }

    #[inline]
    fn wake(&mut self, tid: u32, time_ns: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let state = std::mem::take(&mut thread.state);
        let look = thread.look.take_if(|look| look.time_ns.start <= time_ns);
        let State::Blocked { since_ns, written_ns } = state else { return };
        let look =
            look.filter(|look| since_ns <= look.time_ns.start && look.time_ns.end <= time_ns);
        let (continued, time_ns) = (written_ns > since_ns, written_ns..time_ns.max(written_ns));
        let length_ns = time_ns.end - time_ns.start;
        let one_in = thinning(thread.fruitless_looks);
        if look.as_ref().is_some_and(|look| !look.is_of_event_loop()) {
            thread.fruitless_looks = 0;
        }
        let weight = match (&look, &mut self.pace) {
            _ if continued || length_ns >= LONG_WAIT_NS => length_ns,
            (Some(_), None) => {
                length_ns + thread.unseen.write_off_all().map(|it| it.weight).sum::<u64>()
            }
            (Some(_), Some(pace)) => {
                // An event loop's short waits are its idle time, which is not worth a hurry.
                if !thread.is_event_loop {
                    pace.note_seen(length_ns);
                }
                thread.unseen.weigh(length_ns, pace.chance(length_ns, one_in))
            }
            (None, _) => {
                let written_off = thread.unseen.add(time_ns);
                return self.pieces.extend(written_off.map(|it| thread.piece_without_stack(it)));
            }
        };
        self.pieces.push(Piece { weight, continued, look, ..thread.piece(time_ns) });
    }

    /// Ends every wait where it was last known to go on, since its end may have been lost.
    fn doubt_all(&mut self, time_ns: u64) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.wake(tid, self.applied_ns);
            self.put_back(tid);
            self.threads.entry(tid).and_modify(|thread| {
                (thread.state, thread.look) = (State::Unknown { since_ns: time_ns }, None);
            });
        }
    }

    fn cut_pieces(&mut self, now_ns: u64, is_flush: bool) {
        self.next_piece_ns = u64::MAX;
        for thread in self.threads.values_mut() {
            if is_flush {
                thread.write_off_all(&mut self.pieces);
            }
            let State::Blocked { since_ns, written_ns } = thread.state else { continue };
            // A look that ended after `now_ns` may be of a later wait, unless this wait is an old one.
            let look = thread.look.as_ref().filter(|look| {
                since_ns <= look.time_ns.start
                    && (look.time_ns.end <= now_ns || is_flush && since_ns + LONG_WAIT_NS <= now_ns)
            });
            let due_ns = |written_ns| match since_ns + self.first_piece_ns {
                first_ns if written_ns < first_ns => first_ns,
                _ => written_ns + PIECE_NS,
            };
            let mut next_ns = due_ns(written_ns);
            if written_ns < now_ns && (is_flush || now_ns >= next_ns && look.is_some()) {
                let (continued, look) = (written_ns > since_ns, look.cloned());
                let piece = thread.piece(written_ns..now_ns);
                self.pieces.push(Piece { continued, unfinished: true, look, ..piece });
                thread.state = State::Blocked { since_ns, written_ns: now_ns };
                next_ns = due_ns(now_ns);
            }
            if thread.look.is_some() {
                self.next_piece_ns = self.next_piece_ns.min(next_ns);
            }
        }
    }
}

impl Thread {
    fn piece(&self, time_ns: Range<u64>) -> Piece {
        let (ids, cpu, weight) = (self.ids, self.cpu, time_ns.end - time_ns.start);
        Piece { ids, cpu, time_ns, weight, continued: false, unfinished: false, look: None }
    }

    fn piece_without_stack(&self, WriteOff { time_ns, weight }: WriteOff) -> Piece {
        Piece { weight, ..self.piece(time_ns) }
    }

    /// Adds the pieces that stand for the short waits that no other sample does.
    fn write_off_all(&mut self, pieces: &mut Vec<Piece>) {
        let written_off: Vec<_> = self.unseen.write_off_all().collect();
        pieces.extend(written_off.into_iter().map(|it| self.piece_without_stack(it)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Target;

    const MS: u64 = 1_000_000;

    /// Each step is a time in milliseconds and a letter: `b` blocks, `r` runs, `l` looks for 1 ms and
    /// `f` flushes. Gives each written wait's end, length and weight, and whether it was seen.
    fn replay(steps: &[(u64, char)]) -> Vec<(u64, u64, u64, bool)> {
        let mut waits = Waits::new(&Options::new(Target::Children, None), None);
        let mut batch = Batch::default();
        batch.begin_round(usize::MAX, 0);
        for &(ms, step) in steps {
            let event = |body| Event { time_ns: ms * MS, pid: 1, tid: 1, cpu: 0, body };
            match step {
                'b' => waits.apply(&event(Body::SwitchedOut { preempted: false })),
                'r' => waits.apply(&event(Body::SwitchedIn)),
                'f' => waits.write(ms * MS, Purpose::Flush, &mut batch),
                _ => {
                    let mut look = Look::default();
                    (look.time_ns, look.subject.syscall) = (ms * MS..(ms + 1) * MS, "read");
                    waits.add_look(1, look);
                }
            }
        }
        let written = |event: &Event| {
            let Body::Stack(index) = event.body else { panic!("{event:?}") };
            let (sample, end) = (batch.stacks.get(index), event.time_ns / MS);
            let wait = &sample.wait.unwrap().wait;
            (end, wait.length_ns / MS, sample.weight / MS, wait.cause.syscall == "read")
        };
        batch.events.iter().map(written).collect()
    }

    #[test]
    fn a_look_counts_only_for_the_wait_that_holds_all_of_it() {
        let straddling = [(10, 'b'), (40, 'l'), (40, 'r'), (50, 'f')];
        assert_eq!(replay(&straddling), [(40, 30, 30, false)]);
        let ahead = [(10, 'b'), (60, 'l'), (40, 'r'), (50, 'b'), (90, 'r'), (99, 'f')];
        assert_eq!(replay(&ahead), [(40, 30, 30, false), (90, 40, 40, true)]);
    }

    #[test]
    fn pieces_join_up_and_unseen_time_is_written_off() {
        let steps = [(1, 'b'), (4, 'r'), (10, 'b'), (12, 'l'), (30, 'f'), (35, 'r'), (40, 'f')];
        assert_eq!(replay(&steps), [(4, 3, 3, false), (30, 20, 20, true), (35, 5, 5, true)]);
    }
}
