//! Starts the sources and the stages, and stops them.

use crate::collector::{Collected, Collector, Control};
use crate::cpu_time::CpuTime;
use crate::error::Error;
use crate::observer::{self, Mode};
use crate::options::{Options, Target};
use crate::output::Output;
use crate::perf;
use crate::queue::{Budget, Queue};
use crate::source::{Body, Event, Inlet, Source, StackRoots, Waker};
use crate::summary::Summary;
use crate::threads::spawn;
use crate::tracking::{self, Following, LiveSystem, Settings, Tracker};
use crate::unwound::{self, Flush};
use fxtrace_format::conventions::Missing;
use fxtrace_format::stacks::Kind;
use fxtrace_ipc::clock::trace_time_ns;
use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

/// A running profiler. Dropping it aborts: whatever has not been written is thrown away.
pub struct Profiler {
    inlet: Inlet,
    control: Arc<Control>,
    to_tracker: Arc<Queue<Collected>>,
    to_output: Arc<Queue<unwound::Batch>>,
    cpu_time: Arc<CpuTime>,
    summary: Arc<Mutex<Summary>>,
    collector: Option<JoinHandle<()>>,
    later_stages: Vec<JoinHandle<()>>,
}

impl Profiler {
    /// Starts profiling into `output`, which gets a whole FXT stream and may block.
    pub fn start(options: Options, output: impl Write + Send + 'static) -> Result<Self, Error> {
        let (waker, stack_roots) = (Waker::new()?, Arc::<StackRoots>::default());
        let inlet = Inlet::new(&options, waker.clone());
        let mut summary = Summary::new(options.sampling);
        (summary.has_states, summary.heap_interval) =
            (options.thread_states, options.heap_interval);
        let mut sources: Vec<Box<dyn Source>> = vec![inlet.source()];
        let mut attacher = None;
        if options.sampling.is_some() || options.thread_states {
            let can_poll = options.target != Target::All
                && options.sampling.is_none_or(|sampling| sampling.event == Kind::CpuClock);
            attacher = match perf::add_sources(&options, &stack_roots, &mut sources, &mut summary) {
                Err(error) if error.is_denial() && can_poll => {
                    inlet.add_events([polled_because(&error)]);
                    None
                }
                outcome => Some(outcome?),
            };
            let mode = if attacher.is_some() { Mode::Waits } else { Mode::Polling };
            observer::add_source(&options, mode, &stack_roots, &mut sources, &mut summary)?;
        }

        let mut profiler = Self {
            inlet,
            control: Arc::new(Control::new(waker)),
            to_tracker: Arc::default(),
            to_output: Arc::default(),
            cpu_time: Arc::new(CpuTime::new(options.target.clone())),
            summary: Arc::new(Mutex::new(summary)),
            collector: None,
            later_stages: Vec::new(),
        };
        let budget = Budget::new(options.queue_bytes);
        profiler.start_later_stages(&options, stack_roots, budget.clone(), output)?;
        let collector =
            Collector::new(sources, profiler.control.clone(), budget, profiler.to_tracker.clone());
        let has_rings = attacher.is_some();
        profiler.collector = Some(spawn("fxtrace-collect", move || collector.run(has_rings))?);

        // Attaching takes a while, during which the first threads already fill the rings.
        if let Some(attacher) = attacher {
            profiler.inlet.add_events(attacher.attach(&options.target)?);
        }
        profiler.cpu_time.start();
        Ok(profiler)
    }

    /// Where other threads can add raw stacks to this profile.
    pub fn inlet(&self) -> Inlet {
        self.inlet.clone()
    }

    /// Returns once everything sampled so far has been written to the output.
    pub fn flush(&self) {
        self.drain(false);
    }

    /// What has been written so far.
    pub fn summary(&self) -> Summary {
        self.summary.lock().unwrap().clone()
    }

    /// Stops sampling, writes what is left and closes the output.
    pub fn stop(mut self) -> Summary {
        self.drain(true);
        self.close();
        for thread in self.later_stages.drain(..).chain(self.collector.take()) {
            if thread.join().is_err() {
                self.summary.lock().unwrap().failure = Some("it crashed".to_owned());
            }
        }
        self.summary()
    }

    fn start_later_stages(
        &mut self,
        options: &Options,
        stack_roots: Arc<StackRoots>,
        budget: Budget,
        output: impl Write + Send + 'static,
    ) -> Result<(), Error> {
        let settings = Settings {
            thread_states: options.thread_states,
            following: match options.target {
                _ if self.summary().is_polled => Following::Polling,
                Target::All => Following::CpuWideEvents,
                _ => Following::InheritedEvents,
            },
            own_pid: std::process::id(),
            debug_dirs: options.debug_dirs.clone(),
        };
        let system = LiveSystem::new(options.open_maps.clone())?;
        let tracker = Tracker::new(settings, system, stack_roots, budget.clone());
        let (input, next, trace_self) =
            (self.to_tracker.clone(), self.to_output.clone(), options.trace_self);
        let track = move || tracking::run(tracker, (&input, &next), &budget, trace_self);
        self.later_stages.push(spawn("fxtrace-unwind", track)?);

        let (options, summary, cpu_time) = (options.clone(), self.summary(), self.cpu_time.clone());
        let (input, published) = (self.to_output.clone(), self.summary.clone());
        let write =
            move || Output::new(&options, summary, cpu_time).run(&input, output, &published);
        self.later_stages.push(spawn("fxtrace-symbols", write)?);
        Ok(())
    }

    fn drain(&self, is_last: bool) {
        let cpu_ns = self.cpu_time.measure(true);
        let (done, written) = mpsc::channel();
        self.control.flush(Flush { is_last, cpu_ns, _done: done });
        let _ = written.recv();
    }

    fn close(&self) {
        self.control.quit();
        self.to_tracker.close();
        self.to_output.close();
    }
}

/// The one notice of the fallback, which reaches the file and through it the recording's summary.
fn polled_because(denial: &Error) -> Event {
    let missing =
        Missing::new("exact thread states", format!("threads were polled, since {denial}"));
    Event { time_ns: trace_time_ns(), pid: 0, tid: 0, cpu: 0, body: Body::Missing(missing.into()) }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.close();
        // The later stages may be stuck in a file system or in the output, and end by themselves.
        if let Some(collector) = self.collector.take() {
            let _ = collector.join();
        }
    }
}
