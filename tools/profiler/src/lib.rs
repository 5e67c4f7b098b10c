//! Samples CPU stacks and thread states with Linux perf events, and writes them as an FXT trace.
//!
//! Three threads form a pipeline, so that a slow step never keeps the kernel's rings from draining:
//!
//! 1. `reader` copies records out of one ring per CPU.
//! 2. `tracking` follows processes through those records, in time order, and unwinds each sample to
//!    a list of addresses. Raw stack bytes go no further.
//! 3. `output` names the addresses and writes the trace.
//!
//! What waits between them counts against one cap in bytes. Past it, the reader drops and counts.

mod binary;
mod error;
mod options;
mod output;
mod perf;
mod procfs;
mod queue;
mod reader;
mod relay;
mod space;
mod stack_roots;
mod summary;
mod symbols;
mod sys;
mod tracking;
mod unwind;

pub use error::Error;
pub use options::{Event, OpenMaps, Options, Rate, Sampling, Target, Unwind};
#[doc(hidden)]
pub use perf::record;
pub use perf::{Access, diagnose};
pub use summary::{Loss, Summary};

use queue::{Budget, Queue};
use reader::{Control, Flush, Reader};
use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use tracking::Tracker;

/// The category of the profiler's own spans: see [`Options::trace_self`].
pub const SELF_CATEGORY: &str = "debug.profiler";
/// A note, written at each flush and at the end, that sets sampled time against real CPU time.
pub const COVERAGE_NOTE: &str = fxtrace_format::conventions::SAMPLING_COVERAGE;

/// A running profiler. Dropping it aborts: whatever has not been written is thrown away.
pub struct Profiler {
    sources: perf::Sources,
    control: Arc<Control>,
    to_tracker: Arc<Queue<reader::Batch>>,
    to_output: Arc<Queue<output::Batch>>,
    summary: Arc<Mutex<Summary>>,
    reader: Option<JoinHandle<()>>,
    workers: Vec<JoinHandle<()>>,
}

impl Profiler {
    /// Starts profiling into `output`, which gets a whole FXT stream and may block.
    pub fn start(options: Options, output: impl Write + Send + 'static) -> Result<Self, Error> {
        let Options { target, sampling, trace_self, open_maps, debug_dirs, queue_bytes } = options;
        let (setup, rings) = perf::Setup::new(&target, sampling)?;
        let budget = Budget::new(queue_bytes);
        let mut profiler = Self {
            sources: perf::Sources::default(),
            control: Arc::new(Control::new()?),
            to_tracker: Arc::default(),
            to_output: Arc::default(),
            summary: Arc::new(Mutex::new(setup.empty_summary())),
            reader: None,
            workers: Vec::new(),
        };
        let Self { control, to_tracker, to_output, summary, workers, .. } = &mut profiler;

        let reader = Reader::new(rings, control.clone(), budget.clone(), to_tracker.clone());
        let roots = reader.stack_roots.clone();
        let tracker = Tracker::new(open_maps, setup.chain_limit, roots, budget, trace_self)?;
        let (input, next) = (to_tracker.clone(), to_output.clone());
        workers.push(spawn("fxtrace-unwind", move || tracker.run(&input, &next))?);
        let (input, summary) = (to_output.clone(), summary.clone());
        workers.push(spawn("fxtrace-symbols", move || {
            output::Output::new(debug_dirs, summary, trace_self).run(&input, output);
        })?);
        profiler.reader = Some(spawn("fxtrace-rings", move || reader.run())?);

        // Attaching takes a while, during which the first threads already fill the rings.
        let attached = profiler.sources.open(&target, &Arc::new(setup))?;
        profiler.summary.lock().unwrap().denied_threads = attached.denied;
        profiler.control.announce(attached.threads);
        Ok(profiler)
    }

    /// Returns once everything sampled so far has been written to the output.
    pub fn flush(&self) {
        self.drain(None);
    }

    /// What has been written so far.
    pub fn summary(&self) -> Summary {
        self.summary.lock().unwrap().clone()
    }

    /// Stops sampling, writes what is left and closes the output.
    pub fn stop(mut self) -> Summary {
        let totals = self.sources.close();
        self.drain(Some(totals));
        self.to_tracker.close();
        self.to_output.close();
        for worker in self.workers.drain(..) {
            if worker.join().is_err() {
                self.summary.lock().unwrap().failure = Some("it crashed".to_owned());
            }
        }
        self.summary()
    }

    fn drain(&self, totals: Option<perf::Totals>) {
        let (done, written) = mpsc::channel();
        self.control.flush(Flush { totals, _done: done });
        let _ = written.recv();
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.sources.close();
        self.control.quit();
        self.to_tracker.close();
        self.to_output.close();
        // The other threads may be stuck in a file system or in the output, and end by themselves.
        if let Some(reader) = self.reader.take() {
            let _ = reader.join();
        }
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let thread = std::thread::Builder::new().name(name.to_owned());
    thread.spawn(work).map_err(Error::system("start a thread"))
}
