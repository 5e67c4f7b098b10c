//! The signals that this process is sent, as a queue.

use crate::inherited;
use rustix::process::Signal;
use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep_until};

/// What users, terminals and service managers send to a program, and so what a command must get through us.
const CAUGHT: [Signal; 9] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
];

/// Repeats of a signal within this time count once: `timeout`, for one, signals its child and then the whole group.
const REPEAT_WINDOW: Duration = Duration::from_millis(20);

pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
    /// Each with the end of its [`REPEAT_WINDOW`].
    queue: VecDeque<(Signal, Instant)>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        let streams = CAUGHT.into_iter().map(catch).collect::<io::Result<_>>()?;
        inherited::unblock_signals();
        Ok(Self { streams, queue: VecDeque::new() })
    }

    /// The next signal. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Signal {
        let first = std::future::poll_fn(|context| {
            self.receive(context);
            self.queue.front().copied().map_or(Poll::Pending, Poll::Ready)
        });
        let (signal, window_end) = first.await;
        sleep_until(window_end).await;
        // The command's stop can overtake our copy of the Ctrl-Z, which would stop it again after `fg`.
        if signal == Signal::STOP && self.remove(|queued| queued == Signal::TSTP) {
            return Signal::TSTP;
        }
        self.remove(|queued| queued == signal);
        signal
    }

    /// Queues a SIGSTOP behind the signals that have arrived. Nobody can send us one to handle, so it
    /// stands for the command's stop.
    pub fn push_command_stop(&mut self) {
        self.receive(&mut Context::from_waker(Waker::noop()));
        self.queue.push_back((Signal::STOP, Instant::now() + REPEAT_WINDOW));
    }

    /// Takes the signals for which `is_chosen` holds out of the queue. Returns whether there were any.
    pub fn remove(&mut self, is_chosen: impl Fn(Signal) -> bool) -> bool {
        self.receive(&mut Context::from_waker(Waker::noop()));
        let length = self.queue.len();
        self.queue.retain(|(signal, _)| !is_chosen(*signal));
        self.queue.len() < length
    }

    fn receive(&mut self, context: &mut Context) {
        for (signal, stream) in &mut self.streams {
            while stream.poll_recv(context) == Poll::Ready(Some(())) {
                self.queue.push_back((*signal, Instant::now() + REPEAT_WINDOW));
            }
        }
    }
}

/// Sleeps until `deadline`, or for ever.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ctrl_z_comes_before_the_stop_that_overtook_it() {
        let mut signals = Signals { streams: Vec::new(), queue: VecDeque::new() };
        signals.push_command_stop();
        signals.queue.push_back((Signal::TSTP, Instant::now()));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        assert_eq!(
            [(); 2].map(|()| runtime.block_on(signals.next())),
            [Signal::TSTP, Signal::STOP]
        );
        assert!(signals.queue.is_empty());
    }
}
