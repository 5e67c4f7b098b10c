//! The timing loop that every tracer's worker runs.
//!
//! A *worker* connects to [`SOCKET`] in its working folder. For each line `CASE ITERATIONS THREADS`
//! it runs one round and answers `WALL_NS CPU_NS`, both for one iteration. It exits when the socket closes.

use fxtrace_bench::thread_cpu;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::Barrier;
use std::time::Instant;

/// Where the suite listens.
pub const SOCKET: &str = "bench.sock";

/// The text of a short argument, or of a run-time name.
#[inline(always)]
pub fn short_text() -> &'static str {
    black_box("hello")
}

/// The text of a long argument: 1,000 bytes.
pub fn long_text() -> String {
    "select * from visits".repeat(50)
}

/// The clock that is the floor of every event's cost.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code)]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// What one iteration cost the thread that ran it.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Elapsed time.
    pub wall_ns: f64,
    /// Time on a CPU.
    pub cpu_ns: f64,
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    /// For each thread.
    pub iterations: u64,
    threads: usize,
}

impl Round {
    /// One iteration on this thread.
    pub const ONCE: Self = Self { iterations: 1, threads: 1 };

    /// The mean cost of `body`, run on all the threads at once.
    pub fn time(self, body: impl Fn(u64) + Sync) -> Timing {
        if self.threads == 1 {
            return self.time_here(body);
        }
        let start = Barrier::new(self.threads);
        let one_thread = || {
            start.wait();
            self.time_here(&body)
        };
        let timings: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..self.threads).map(|_| scope.spawn(one_thread)).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        Timing::mean(&timings)
    }

    /// The mean cost of `body` on this thread.
    #[inline(never)]
    pub fn time_here(self, mut body: impl FnMut(u64)) -> Timing {
        let (cpu, wall) = (thread_cpu(), Instant::now());
        for iteration in 0..self.iterations {
            body(black_box(iteration));
        }
        let (wall, cpu) = (wall.elapsed(), thread_cpu() - cpu);
        let each = |time: std::time::Duration| time.as_nanos() as f64 / self.iterations as f64;
        Timing { wall_ns: each(wall), cpu_ns: each(cpu) }
    }

    /// The time within which 99.9% of the calls of `body` end, with one reading of the clock.
    pub fn time_tail(self, body: impl Fn(u64)) -> Timing {
        // Not zeros, which would leave the pages to be faulted in while the clock runs.
        let mut durations = vec![u32::MAX; self.iterations as usize];
        let first = ticks();
        let mean = self.time_here(|iteration| {
            let before = ticks();
            body(iteration);
            durations[iteration as usize] = (ticks() - before) as u32;
        });
        let ns_per_tick = mean.wall_ns * self.iterations as f64 / (ticks() - first) as f64;
        let rank = durations.len() * 999 / 1000;
        let tail_ns = f64::from(*durations.select_nth_unstable(rank).1) * ns_per_tick;
        Timing { wall_ns: tail_ns, cpu_ns: tail_ns }
    }
}

impl Timing {
    /// The mean of several threads' or workers' timings.
    pub fn mean(all: &[Self]) -> Self {
        let mean = |field: fn(&Self) -> f64| all.iter().map(field).sum::<f64>() / all.len() as f64;
        Self { wall_ns: mean(|it| it.wall_ns), cpu_ns: mean(|it| it.cpu_ns) }
    }
}

/// A worker's `main`. `run` gives `None` for a case that it does not know.
pub fn serve(run: impl Fn(&str, Round) -> Option<Timing>) {
    let suite = UnixStream::connect(SOCKET).expect("a worker is started by the suite");
    for line in BufReader::new(&suite).lines().map_while(Result::ok) {
        let timing = parse(&line).and_then(|(case, round)| run(case, round));
        let Timing { wall_ns, cpu_ns } = timing.unwrap_or_else(|| panic!("cannot run {line:?}"));
        (&suite).write_all(format!("{wall_ns} {cpu_ns}\n").as_bytes()).unwrap();
    }
}

fn parse(line: &str) -> Option<(&str, Round)> {
    let [case, iterations, threads] = *line.split(' ').collect::<Vec<_>>() else { return None };
    Some((case, Round { iterations: iterations.parse().ok()?, threads: threads.parse().ok()? }))
}
