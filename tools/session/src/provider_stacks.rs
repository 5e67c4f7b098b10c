//! Brings providers' raw stacks from the manager to the profiler.

use fxtrace_ipc::raw_stack::{Body, Message};
use fxtrace_manager::RawStacks;
use fxtrace_profiler::Inlet;
use std::collections::HashMap;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

/// The manager waits longer than this for a flush.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

/// The serials of the flushes whose stacks have all reached the profiler.
pub struct ProviderStacks(mpsc::Receiver<u64>);

impl ProviderStacks {
    /// Starts a thread that ends with the recording.
    pub fn start(mut stacks: RawStacks, inlet: Inlet) -> io::Result<Self> {
        let (flushed, serials) = mpsc::channel();
        std::thread::Builder::new().name("fxtrace-stacks".into()).spawn(move || {
            // By running provider: its pid, and the time of its latest message.
            let mut running = HashMap::new();
            while let Some(messages) = stacks.receive() {
                for message in messages {
                    inlet.add(&message);
                    match message.body {
                        Body::Flushed(serial) => _ = flushed.send(serial),
                        Body::Ended => _ = running.remove(&message.provider),
                        _ => {
                            let (_, latest_ns) =
                                running.entry(message.provider).or_insert((message.pid, 0));
                            *latest_ns = message.time_ns.max(*latest_ns);
                        }
                    }
                }
            }
            // If the profiler still runs, the manager has given up on us.
            for (provider, (pid, time_ns)) in running {
                inlet.add(&Message { time_ns, pid, provider, body: Body::Lost });
            }
        })?;
        Ok(Self(serials))
    }

    /// Returns once the profiler has what providers wrote before the flush with this serial.
    pub fn await_flush(&self, serial: u64) {
        while self.0.recv_timeout(FLUSH_TIMEOUT).is_ok_and(|flushed| flushed < serial) {}
    }
}
