//! The source of waits where perf reports the switches.
//!
//! A look can wait for a lock that the observed process holds, while perf's rings fill up. So the
//! collector only says which threads need a look, and a thread of its own takes them. The switches of
//! later rounds then tell whether a thread stayed blocked all through its look.

use super::look::{Look, Looker};
use super::waits::{Pace, Waits, YOUNG_NS};
use crate::error::Error;
use crate::options::Options;
use crate::source::{Batch, Body, Event, Purpose, Round, Source, StackRoots};
use crate::threads::{run_ahead_of_others, spawn};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// How long a flush waits for looks that are under way.
const FLUSH_PATIENCE: Duration = Duration::from_millis(250);
/// About this many threads in young waits are looked at in one go, chosen at random.
const MAX_YOUNG: usize = 32;

enum Answer {
    Look(u32, Box<Look>),
    /// A request is finished, and met these denials.
    Done(Vec<Event>),
}

pub struct BesidePerf {
    waits: Waits,
    requests: mpsc::Sender<Vec<(u32, u32)>>,
    answers: mpsc::Receiver<Answer>,
    is_looking: bool,
    random: fastrand::Rng,
}

impl BesidePerf {
    pub fn start(options: &Options, stack_roots: &Arc<StackRoots>) -> Result<Self, Error> {
        let mut looker = Looker::start(stack_roots)?;
        let (requests, requested) = mpsc::channel::<Vec<_>>();
        let (answer, answers) = mpsc::channel();
        spawn("fxtrace-waits", move || {
            run_ahead_of_others();
            for threads in requested {
                for (pid, tid) in threads {
                    let Some(look) = looker.look(pid, tid) else { continue };
                    let _ = answer.send(Answer::Look(tid, Box::new(look)));
                }
                let _ = answer.send(Answer::Done(std::mem::take(&mut looker.denials)));
            }
        })?;
        let waits = Waits::new(options, Some(Pace::default()));
        Ok(Self { waits, requests, answers, is_looking: false, random: fastrand::Rng::new() })
    }

    fn take_answers(&mut self, patience: Duration, batch: &mut Batch) {
        let deadline = Instant::now() + patience;
        while self.is_looking {
            match self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Answer::Look(tid, look)) => self.waits.add_look(tid, *look),
                Ok(Answer::Done(denials)) => {
                    denials.into_iter().for_each(|denial| batch.push(denial));
                    self.is_looking = false;
                }
                Err(_) => return,
            }
        }
    }

    fn request_looks(&mut self, now_ns: u64) {
        let own_pid = std::process::id();
        let mut threads: Vec<_> =
            self.waits.take_unseen().filter(|it| it.ids.0 != own_pid).collect();
        if !threads.is_empty() {
            self.waits.pace.iter_mut().for_each(|pace| pace.active_ns = now_ns);
        }
        let is_young = |since_ns: u64| now_ns.saturating_sub(since_ns) < YOUNG_NS;
        let young = threads.iter().filter(|it| is_young(it.since_ns)).count();
        let passed_over = threads.extract_if(.., |it| {
            is_young(it.since_ns)
                && (self.random.usize(..young) >= MAX_YOUNG || self.random.u32(..it.one_in) > 0)
        });
        // A runnable thread is listed again when it next blocks.
        passed_over
            .filter(|it| it.since_ns != u64::MAX)
            .for_each(|it| self.waits.put_back(it.ids.1));
        if !threads.is_empty() {
            self.random.shuffle(&mut threads);
            self.is_looking =
                self.requests.send(threads.into_iter().map(|it| it.ids).collect()).is_ok();
        }
    }
}

impl Source for BesidePerf {
    fn collect(&mut self, round: &Round, batch: &mut Batch) {
        self.take_answers(Duration::ZERO, batch);
        let mut has_attached = false;
        for event in batch.this_round() {
            has_attached |= matches!(event.body, Body::Found);
            self.waits.apply(event);
        }
        // Rounds that come for other reasons follow the program's own rhythm, and would bias the looks.
        let pace = self.waits.pace.as_mut().filter(|pace| round.began_ns >= pace.next_ns);
        let is_due = pace.map(|pace| pace.advance(round.began_ns, &mut self.random)).is_some();
        if (is_due || has_attached) && !self.is_looking {
            self.request_looks(round.began_ns);
        }
        if round.purpose != Purpose::Routine {
            self.take_answers(FLUSH_PATIENCE, batch);
        }
        self.waits.write(round.began_ns, round.purpose, batch);
    }

    fn next_round_ns(&self, _: u64) -> u64 {
        self.waits.pace.as_ref().map_or(u64::MAX, |pace| pace.next_ns)
    }
}
