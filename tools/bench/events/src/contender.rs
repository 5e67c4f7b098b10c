//! A tracer that is set up and running, with workers that write events on request.

use anyhow::{Context, Result, ensure};
use fxtrace_bench::{Running, Sandbox, median, process_cpu};
use fxtrace_bench_worker::{SOCKET, Timing};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

/// The rounds that count. One more comes first, to warm up.
pub const ROUNDS: u64 = 9;

const PATIENCE: Duration = Duration::from_secs(20);
/// A tracer has caught up once it uses under a twentieth of a CPU for this long.
const QUIET: Duration = Duration::from_millis(20);

/// What each round asks of a contender.
#[derive(Clone, Copy)]
pub struct Load {
    pub case: &'static str,
    /// Shared equally among all threads of all workers.
    pub iterations: u64,
    /// In each worker.
    pub threads: u64,
}

/// Nanoseconds for one iteration.
#[derive(Clone, Copy)]
pub struct Cost {
    /// The writing thread's time.
    pub caller: f64,
    /// The CPU time of every thread of every process, until the tracer has caught up.
    pub total: f64,
}

/// The fields are in the order in which they must be dropped.
pub struct Contender {
    workers: Vec<BufReader<UnixStream>>,
    program: Running,
    _daemon: Option<Running>,
    sandbox: Sandbox,
    pids: Vec<u32>,
    iterations: u64,
}

impl Contender {
    /// Runs `program`, which is or starts that many `workers`.
    pub fn start(
        sandbox: Sandbox,
        daemon: Option<Running>,
        program: &mut Command,
        workers: usize,
    ) -> Result<Self> {
        let listener = UnixListener::bind(sandbox.path(SOCKET))?;
        listener.set_nonblocking(true)?;
        let program = Running::start(program)?;
        let Ok(workers) = (0..workers).map(|_| accept(&listener)).collect() else {
            anyhow::bail!("a worker did not connect\n{}", program.stop()?.stderr);
        };
        let pids = daemon.iter().chain([&program]).flat_map(|it| family(it.pid())).collect();
        Ok(Self { workers, program, _daemon: daemon, sandbox, pids, iterations: 0 })
    }

    /// Runs a worker that needs nothing else.
    pub fn alone(program: &std::path::Path) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut command = sandbox.command(program);
        Self::start(sandbox, None, &mut command, 1)
    }

    /// Runs one round, and waits until the tracer has caught up.
    pub fn round(&mut self, load: Load) -> Result<Cost> {
        let writers = self.workers.len() as u64 * load.threads;
        let each = load.iterations / writers;
        let request = format!("{} {each} {}\n", load.case, load.threads);
        let before = self.cpu()?;
        for worker in &mut self.workers {
            worker.get_mut().write_all(request.as_bytes())?;
        }
        let timings = self.workers.iter_mut().map(read_timing).collect::<Result<Vec<_>>>()?;
        let used = self.cpu_once_quiet()? - before;
        self.iterations += each * writers;
        // With several writers, elapsed time would count the wait for a CPU.
        let Timing { wall_ns, cpu_ns } = Timing::mean(&timings);
        let caller = if writers == 1 { wall_ns } else { cpu_ns };
        Ok(Cost { caller, total: used.as_nanos() as f64 / (each * writers) as f64 })
    }

    /// Ends the workers. Gives the folder with what they left, and how many iterations they ran.
    pub fn finish(self) -> Result<(Sandbox, u64)> {
        drop(self.workers);
        self.program.finish()?;
        Ok((self.sandbox, self.iterations))
    }

    fn cpu(&self) -> Result<Duration> {
        self.pids.iter().map(|pid| process_cpu(*pid).context("a process has ended")).sum()
    }

    fn cpu_once_quiet(&self) -> Result<Duration> {
        let (started, mut before) = (Instant::now(), self.cpu()?);
        loop {
            std::thread::sleep(QUIET);
            let now = self.cpu()?;
            if now - before < QUIET / 20 {
                return Ok(now);
            }
            ensure!(started.elapsed() < PATIENCE, "the tracer does not come to rest");
            before = now;
        }
    }
}

/// The median cost of each contender. They take turns, so that a drift in speed reaches all alike.
pub fn race(entries: &mut [(&mut Contender, Load)]) -> Result<Vec<Cost>> {
    let mut costs = vec![Vec::new(); entries.len()];
    for _ in 0..=ROUNDS {
        for ((contender, load), costs) in entries.iter_mut().zip(&mut costs) {
            costs.push(contender.round(*load)?);
        }
    }
    let summarize = |costs: &Vec<Cost>| Cost {
        caller: median(costs[1..].iter().map(|cost| cost.caller)),
        total: median(costs[1..].iter().map(|cost| cost.total)),
    };
    Ok(costs.iter().map(summarize).collect())
}

fn accept(listener: &UnixListener) -> std::io::Result<BufReader<UnixStream>> {
    let started = Instant::now();
    loop {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock && started.elapsed() < PATIENCE => {
                std::thread::sleep(Duration::from_millis(1));
            }
            accepted => return Ok(BufReader::new(accepted?.0)),
        }
    }
}

fn read_timing(worker: &mut BufReader<UnixStream>) -> Result<Timing> {
    let mut line = String::new();
    worker.read_line(&mut line)?;
    let (wall, cpu) = line.trim_end().split_once(' ').context("a worker has ended")?;
    Ok(Timing { wall_ns: wall.parse()?, cpu_ns: cpu.parse()? })
}

/// A process and its descendants.
fn family(pid: u32) -> Vec<u32> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    children.flat_map(family).chain([pid]).collect()
}
