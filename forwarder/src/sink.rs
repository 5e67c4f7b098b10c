//! A thread that writes a trace to its outputs, so that no slow output can hold up the manager.
//!
//! While that thread has nothing to do, the owner itself writes whatever the output takes at once.

use crate::output::{Output, OutputError, SinkStatus};
use crate::snapshot::Snapshot;
use fxtrace_format::words::{WORD_BYTES, as_bytes};
use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const IDLE_CHECK: Duration = Duration::from_millis(200);
/// Written batches that wait to be filled again, which spares fresh pages.
const SPARE_BATCHES: usize = 8;

/// What a sink tells its owner, from its own thread.
#[derive(Debug)]
pub enum SinkEvent {
    /// The sink has finished an output, or has none yet, and waits for [`Sink::add_output`].
    #[allow(missing_docs)]
    WantsOutput { is_first: bool },
    /// The sink's queue has emptied.
    CaughtUp,
    /// Everything before this [`Sink::barrier`] is in the output, which now has this many bytes.
    #[allow(missing_docs)]
    Reached { barrier: u64, output_bytes: u64 },
    /// The sink has closed its output, and its thread ends.
    Finished(SinkReport),
}

/// How a sink ended.
#[derive(Debug, Default)]
pub struct SinkReport {
    /// How many bytes its outputs took.
    pub written_bytes: u64,
    /// How many bytes of trace the sink had to throw away.
    pub unwritten_bytes: u64,
    /// Why the sink ended early.
    pub error: Option<OutputError>,
}

enum Job {
    /// A batch, how many of its bytes are written already, and the trace's latest time so far.
    Write(Vec<u64>, usize, u64),
    Snapshot(Box<Snapshot>),
    NextOutput,
    Barrier(u64),
    Finish,
}

#[derive(Default)]
struct Shared {
    status: SinkStatus,
    queued_bytes: AtomicUsize,
    idle: Mutex<Idle>,
}

/// Where the thread leaves its output between jobs.
#[derive(Default)]
struct Idle {
    output: Option<Output>,
    jobs_done: u64,
}

impl Shared {
    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The owner's handle on a sink's thread. Dropping the handle gives up on whatever the output does not take at once.
pub struct Sink {
    jobs: Sender<Job>,
    outputs: Sender<Output>,
    spares: Receiver<Vec<u64>>,
    jobs_sent: Cell<u64>,
    shared: Arc<Shared>,
}

impl Sink {
    /// Starts the thread, which inherits the caller's signal mask.
    pub fn start(tell: impl Fn(SinkEvent) + Send + 'static) -> io::Result<Self> {
        let ((jobs, job_queue), (outputs, output_queue)) = (mpsc::channel(), mpsc::channel());
        let ((recycle, spares), shared) =
            (mpsc::sync_channel(SPARE_BATCHES), Arc::<Shared>::default());
        let mut worker = Worker {
            output_queue,
            recycle,
            shared: shared.clone(),
            tell,
            output: None,
            closed_bytes: 0,
        };
        std::thread::Builder::new().name("fxtrace-sink".into()).spawn(move || {
            let error = worker.run(&job_queue).err();
            if let (Some(error), Some(output)) = (&error, &mut worker.output) {
                output.note_failure(error);
            }
            worker.close_output();
            let unwritten_bytes = worker.shared.queued_bytes.load(Relaxed) as u64;
            (worker.tell)(SinkEvent::Finished(SinkReport {
                written_bytes: worker.closed_bytes,
                unwritten_bytes,
                error,
            }));
        })?;
        Ok(Self { jobs, outputs, spares, jobs_sent: Cell::new(0), shared })
    }

    /// Gives the sink its first, or next, output.
    pub fn add_output(&self, output: Output) {
        let _ = self.outputs.send(output);
    }

    /// Queues a whole trace.
    pub fn write_snapshot(&self, snapshot: Snapshot) {
        self.send(Job::Snapshot(Box::new(snapshot)));
    }

    /// Asks for [`SinkEvent::Reached`].
    pub fn barrier(&self, id: u64) {
        self.send(Job::Barrier(id));
    }

    /// Has the sink write what is queued and end.
    pub fn finish(&self) {
        self.send(Job::Finish);
    }

    /// Has the sink end as soon as the output would make it wait.
    pub fn abort(&self) {
        self.shared.status.is_aborted.store(true, Relaxed);
    }

    /// How many bytes the outputs have taken so far.
    pub fn written_bytes(&self) -> u64 {
        self.shared.status.written_bytes.load(Relaxed)
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.shared.queued_bytes.load(Relaxed)
    }

    /// Writes or queues a batch. Returns the batch if the output took it whole, at once.
    pub(crate) fn write(&self, mut batch: Vec<u64>, last_ns: u64) -> Option<Vec<u64>> {
        let written = self.write_at_once(as_bytes(&batch)).unwrap_or(0);
        if written == batch.len() * WORD_BYTES {
            return Some(batch);
        }
        // Behind a stalled output, many small batches must not each keep a large allocation.
        if self.queued_bytes() > 0 && batch.len() < batch.capacity() / 4 {
            batch.shrink_to_fit();
        }
        self.shared.queued_bytes.fetch_add(batch.len() * WORD_BYTES - written, Relaxed);
        self.send(Job::Write(batch, written, last_ns));
        None
    }

    fn write_at_once(&self, bytes: &[u8]) -> Option<usize> {
        let mut idle = self
            .shared
            .idle
            .try_lock()
            .ok()
            .filter(|idle| idle.jobs_done == self.jobs_sent.get())?;
        idle.output.as_mut()?.write_at_once(bytes, &self.shared.status)
    }

    pub(crate) fn spare_batch(&self) -> Vec<u64> {
        self.spares.try_recv().unwrap_or_default()
    }

    pub(crate) fn next_output(&self) {
        self.send(Job::NextOutput);
    }

    fn send(&self, job: Job) {
        // If the thread has ended, its owner is about to hear why.
        let _ = self.jobs.send(job);
        self.jobs_sent.set(self.jobs_sent.get() + 1);
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.abort();
    }
}

struct Worker<F> {
    output_queue: Receiver<Output>,
    recycle: SyncSender<Vec<u64>>,
    shared: Arc<Shared>,
    tell: F,
    output: Option<Output>,
    closed_bytes: u64,
}

impl<F: Fn(SinkEvent)> Worker<F> {
    fn run(&mut self, jobs: &Receiver<Job>) -> Result<(), OutputError> {
        let shared = self.shared.clone();
        let status = &shared.status;
        let mut was_behind = false;
        loop {
            let job = jobs.recv_timeout(IDLE_CHECK);
            let is_job = job.is_ok();
            self.output = shared.idle().output.take();
            match job {
                Ok(Job::Write(batch, written, last_ns)) => {
                    self.output()?.write(&as_bytes(&batch)[written..], last_ns, status)?;
                    let bytes = batch.len() * WORD_BYTES - written;
                    let is_behind = shared.queued_bytes.fetch_sub(bytes, Relaxed) > bytes;
                    let _ = self.recycle.try_send(batch);
                    if std::mem::replace(&mut was_behind, is_behind) && !is_behind {
                        (self.tell)(SinkEvent::CaughtUp);
                    }
                }
                Ok(Job::Snapshot(snapshot)) => {
                    let output = self.output()?;
                    snapshot
                        .write(|batch, last_ns| output.write(as_bytes(batch), last_ns, status))?;
                }
                Ok(Job::NextOutput) => {
                    self.output()?.flush(status)?;
                    self.close_output();
                }
                Ok(Job::Barrier(barrier)) => {
                    self.output()?.flush(status)?;
                    let output_bytes = self.output()?.bytes();
                    (self.tell)(SinkEvent::Reached { barrier, output_bytes });
                }
                Ok(Job::Finish) | Err(RecvTimeoutError::Disconnected) => {
                    return self.output.as_mut().map_or(Ok(()), |output| output.flush(status));
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.output.as_mut().map_or(Ok(()), |output| output.idle(status))?;
                }
            }
            let mut idle = shared.idle();
            (idle.output, idle.jobs_done) =
                (self.output.take(), idle.jobs_done + u64::from(is_job));
        }
    }

    fn output(&mut self) -> Result<&mut Output, OutputError> {
        let output = match self.output.take() {
            Some(output) => output,
            None => self.await_output()?.open()?,
        };
        Ok(self.output.insert(output))
    }

    fn await_output(&self) -> Result<Output, OutputError> {
        if let Ok(output) = self.output_queue.try_recv() {
            return Ok(output);
        }
        (self.tell)(SinkEvent::WantsOutput { is_first: self.closed_bytes == 0 });
        loop {
            match self.output_queue.recv_timeout(IDLE_CHECK) {
                Ok(output) => return Ok(output),
                Err(RecvTimeoutError::Timeout) if !self.shared.status.is_aborted.load(Relaxed) => {}
                Err(_) => return Err(OutputError::Abandoned),
            }
        }
    }

    fn close_output(&mut self) {
        self.closed_bytes += self.output.take().map_or(0, |output| output.bytes());
    }
}
