//! The cost of the `tracing` layer and the C API, and the SDK's size.

use anyhow::{Context, Result, ensure};
use fxtrace_bench::Target::{self, AtLeast, AtMost};
use fxtrace_bench::{
    Figure, Report, Running, Sandbox, build_binary, median, repository, run, trace_binary,
};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const RUNS: usize = 5;
const ITERATIONS: u64 = 2_000_000;
/// tracing-chrome queues its events without bound, and is slow to empty the queue.
const CHROME_ITERATIONS: u64 = 300_000;

struct Bench {
    /// Stopped before its folder goes.
    manager: Running,
    sandbox: Sandbox,
    trace: PathBuf,
    worker: PathBuf,
}

/// One way to run a worker.
#[derive(Clone, Copy)]
struct Job<'a> {
    worker: &'a Path,
    subscriber: &'a str,
    case: &'a str,
    iterations: u64,
    /// The categories of the recording around it, if there is one.
    recorded: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Cost {
    /// What the worker printed: mostly its nanoseconds for one iteration.
    caller: f64,
    /// The CPU nanoseconds of every process for one iteration, start-up included.
    total: f64,
}

fn main() -> ExitCode {
    Report::run(|report| {
        let (sandbox, trace) = (Sandbox::new()?, trace_binary()?);
        let worker = build_binary(folder(), "interfaces-worker")?;
        let bench = Bench { manager: sandbox.start_manager(&trace)?, sandbox, trace, worker };
        let unjudged = (Target::None, Target::None);
        for (row, case, targets) in [
            ("tracing span", "span", (AtMost(1.75), AtLeast(10.0))),
            ("tracing span with two fields", "fields", unjudged),
            ("tracing event", "event", unjudged),
        ] {
            if report.wants(row) {
                bench.layer(report, case, targets)?;
            }
        }
        if report.wants("idle layer") {
            bench.idle_layer(report)?;
        }
        if report.wants("ten million tasks") {
            bench.tasks(report)?;
        }
        if report.wants("C span") {
            bench.c_spans(report)?;
        }
        if report.wants("size") {
            let added = bench.stripped_size("traced-hello")? - bench.stripped_size("hello")?;
            report.figure("added to hello-world", Figure(added / 1e3, "KB"), AtMost(150.0));
        }
        Ok(())
    })
}

fn folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

impl Bench {
    fn job<'a>(&'a self, subscriber: &'a str, case: &'a str) -> Job<'a> {
        Job { worker: &self.worker, subscriber, case, iterations: ITERATIONS, recorded: Some("*") }
    }

    fn layer(&self, report: &mut Report, case: &str, targets: (Target, Target)) -> Result<()> {
        let peer = |subscriber| Job { recorded: None, ..self.job(subscriber, case) };
        let chrome = Job { iterations: CHROME_ITERATIONS, ..peer("chrome") };
        let [ours, bare, chrome] =
            self.race([self.job("fxtrace", case), peer("registry"), chrome])?;
        report.figure("caller", Figure(ours.caller, "ns"), Target::None);
        report.versus("  bare registry", Figure(bare.caller, "ns"), ours.caller, targets.0);
        report.figure(
            "  above the registry",
            Figure(ours.caller - bare.caller, "ns"),
            Target::None,
        );
        report.versus("  tracing-chrome", Figure(chrome.caller, "ns"), ours.caller, Target::None);
        report.figure("total CPU", Figure(ours.total, "ns"), Target::None);
        report.versus("  tracing-chrome", Figure(chrome.total, "ns"), ours.total, targets.1);
        Ok(())
    }

    fn idle_layer(&self, report: &mut Report) -> Result<()> {
        let idle = |recorded| Job { recorded, ..self.job("fxtrace", "span") };
        let filtered = Job { subscriber: "filtered", ..idle(None) };
        let [alone, beside, filtered] = self.race([idle(None), idle(Some("another")), filtered])?;
        report.figure("no recording", Figure(alone.caller, "ns"), Target::None);
        report.versus(
            "  tracing's own filter",
            Figure(filtered.caller, "ns"),
            alone.caller,
            AtMost(1.1),
        );
        report.figure("another category recorded", Figure(beside.caller, "ns"), Target::None);
        Ok(())
    }

    fn tasks(&self, report: &mut Report) -> Result<()> {
        let after = |iterations| self.run(Job { iterations, ..self.job("fxtrace", "tasks") });
        let (few, many) = (after(100_000)?.caller, after(10_000_000)?.caller);
        report.figure("anonymous memory", Figure(many, "MiB"), Target::None);
        report.figure("  more than after 100,000", Figure(many - few, "MiB"), AtMost(1.0));
        Ok(())
    }

    fn c_spans(&self, report: &mut Report) -> Result<()> {
        let installer = repository().join("provider-sdk/c/install.sh");
        run(self.sandbox.command(installer).arg(self.sandbox.path("")))?;
        let compile = |library: &str| {
            let (mut cc, worker) = (self.sandbox.command("cc"), self.sandbox.path(library));
            cc.args(["-O2", "-Iinclude", "-Wl,-rpath,$ORIGIN/lib"]).arg(folder().join("worker.c"));
            run(cc.arg(format!("lib/libfxtrace.{library}")).arg("-o").arg(&worker)).map(|_| worker)
        };
        let (linked_in, shared) = (compile("a")?, compile("so")?);
        for (label, case, target) in
            [("plain", "macro", AtMost(1.4)), ("two arguments", "macro-arguments", Target::None)]
        {
            let rust = self.job("none", case);
            let jobs = [rust, Job { worker: &linked_in, ..rust }, Job { worker: &shared, ..rust }];
            let [rust, linked_in, shared] = self.race(jobs)?;
            for (library, cost) in [("static", linked_in), ("shared", shared)] {
                report.figure(
                    &format!("{label}, {library}"),
                    Figure(cost.caller, "ns"),
                    Target::None,
                );
                report.versus("  Rust", Figure(rust.caller, "ns"), cost.caller, target);
            }
        }
        Ok(())
    }

    fn stripped_size(&self, program: &str) -> Result<f64> {
        let built = build_binary(&folder().join("hello"), program)?;
        run(self.sandbox.command("strip").args(["-o", program]).arg(built))?;
        Ok(self.sandbox.path(program).metadata()?.len() as f64)
    }

    /// The median cost of each job. They take turns, so that a drift in speed reaches all alike.
    fn race<const N: usize>(&self, jobs: [Job; N]) -> Result<[Cost; N]> {
        let turns = jobs.iter().cycle().take(N * RUNS).map(|job| self.run(*job));
        let costs = turns.collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|job| {
            let costs = || costs.iter().skip(job).step_by(N);
            let (caller, total) = (costs().map(|it| it.caller), costs().map(|it| it.total));
            Cost { caller: median(caller), total: median(total) }
        }))
    }

    fn run(&self, job: Job) -> Result<Cost> {
        let mut command = self.sandbox.command(job.recorded.map_or(job.worker, |_| &self.trace));
        if let Some(categories) = job.recorded {
            command.args(["record", "-o", "/dev/null", "--summary-json", "summary.json"]);
            command.args(["--categories", categories, "--"]).arg(job.worker);
        }
        let before = self.manager.cpu()?;
        let usage = run(command.args([job.subscriber, job.case, &job.iterations.to_string()]))?;
        let cpu = usage.cpu + self.manager.cpu()? - before;
        if job.recorded == Some("*") {
            self.check_delivery(job.iterations)?;
        }
        let total = cpu.as_nanos() as f64 / job.iterations as f64;
        Ok(Cost { caller: usage.stdout.trim().parse()?, total })
    }

    /// A run counts only if every event arrived. An iteration may be several.
    fn check_delivery(&self, iterations: u64) -> Result<()> {
        let summary: serde_json::Value =
            serde_json::from_slice(&std::fs::read(self.sandbox.path("summary.json"))?)?;
        let count = |key| summary["providers"][0][key].as_u64().context("a summary with counts");
        let (events, dropped) = (count("events")?, count("dropped")?);
        ensure!(events >= iterations && dropped == 0, "{events} delivered and {dropped} dropped");
        Ok(())
    }
}
