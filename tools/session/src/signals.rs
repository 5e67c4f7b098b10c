//! The user's requests to stop.

use rustix::process::Signal;
use std::io;
use std::task::{Context, Waker};
use std::time::Duration;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep_until};

/// `timeout` signals its child and then the whole group. That is one request.
const SAME_REQUEST: Duration = Duration::from_millis(20);

pub struct StopSignals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    /// A signal, and when its echoes will have arrived.
    settling: Option<(Signal, Instant)>,
}

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        let (interrupt, terminate) =
            (unix::signal(SignalKind::interrupt())?, unix::signal(SignalKind::terminate())?);
        Ok(Self { interrupt, terminate, settling: None })
    }

    /// The next request. Cancelling the wait loses none.
    pub async fn next(&mut self) -> Signal {
        loop {
            let settled = self.settling.map(|(_, at)| at);
            let signal = tokio::select! {
                biased;
                _ = self.interrupt.recv() => Signal::INT,
                _ = self.terminate.recv() => Signal::TERM,
                () = until(settled) => return self.settling.take().map_or(Signal::TERM, |(signal, _)| signal),
            };
            self.settling.get_or_insert((signal, Instant::now() + SAME_REQUEST));
        }
    }

    /// Whether a request has arrived that [`Self::next`] has yet to give.
    pub fn has_arrived(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        for (stream, signal) in
            [(&mut self.interrupt, Signal::INT), (&mut self.terminate, Signal::TERM)]
        {
            if stream.poll_recv(&mut context).is_ready() {
                self.settling.get_or_insert((signal, Instant::now() + SAME_REQUEST));
            }
        }
        self.settling.is_some()
    }
}

/// Sleeps until `deadline`, or for ever.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
