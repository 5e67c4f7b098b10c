//! What spans, wake-ups, samples, waits and the heap together add to a request of the axum example.
//!
//! One client calls `/order`, which calls redis and the pricing service. Only the API is recorded. Its
//! CPU time, with the recorder's and the manager's, is read before and after the measured requests.

mod client;

use anyhow::{Result, ensure};
use fxtrace_bench::{
    Figure, Report, Running, Sandbox, Target, build_binary, is_installed, median, suites_folder,
    trace_binary,
};
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

const RUNS: usize = 7;
const WARM_UP_REQUESTS: usize = 4_000;
const REQUESTS: usize = 12_000;
/// The options of the always-on command in docs/deployment.md.
const ALWAYS_ON: &str = "record --sample=99 --heap --trigger span:request:1s --trigger stall:100ms --trigger crash -o app.fxt.zst";

/// In microseconds.
struct Measured {
    cpu_per_request: f64,
    p99: f64,
}

struct Services<'a> {
    server: &'a Path,
    trace: &'a Path,
    pricing: String,
    redis: String,
}

fn main() -> ExitCode {
    Report::run(|report| match report.wants("everything on") {
        false => Ok(()),
        true if is_installed("redis-server") => compare(report),
        true => {
            report.skip("the axum example", "redis-server is not installed");
            Ok(())
        }
    })
}

fn compare(report: &mut Report) -> Result<()> {
    let server = build_binary(&suites_folder().join("dial9"), "service")?;
    let (trace, sandbox, redis_port) = (trace_binary()?, Sandbox::new()?, free_port()?.to_string());
    let options = ["--bind", "127.0.0.1", "--port", &redis_port, "--save", "", "--pidfile", "pid"];
    let _redis = Running::start(sandbox.command("redis-server").args(options))?;
    sandbox.wait_for_file("pid")?;
    let pricing = format!("127.0.0.1:{}", free_port()?);
    let _pricing = Running::start(sandbox.command(&server).args(["none", "pricing", &pricing]))?;
    client::Client::connect(&pricing)?;
    let redis = format!("redis://127.0.0.1:{redis_port}");
    let services = Services { server: &server, trace: &trace, pricing, redis };

    let run = |_| {
        Ok([services.measure("none")?, services.measure("fxtrace")?, services.measure("dial9")?])
    };
    let runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
    let alone = median(runs.iter().map(|run| run[0].cpu_per_request));
    let added =
        |at: usize| median(runs.iter().map(|it| it[at].cpu_per_request - it[0].cpu_per_request));
    report.figure("CPU per request, untraced", Figure(alone, "µs"), Target::None);
    report.figure("CPU added per request", Figure(added(1), "µs"), Target::None);
    report.versus("dial9", Figure(added(2), "µs"), added(1), Target::AtLeast(2.0));
    for (at, label) in
        ["p99, untraced", "p99 with fxtrace", "p99 with dial9"].into_iter().enumerate()
    {
        report.figure(
            label,
            Figure(median(runs.iter().map(|run| run[at].p99)), "µs"),
            Target::None,
        );
    }
    Ok(())
}

impl Services<'_> {
    fn measure(&self, tracer: &str) -> Result<Measured> {
        let (sandbox, address) = (Sandbox::new()?, format!("127.0.0.1:{}", free_port()?));
        let arguments = [tracer, "api", &address, &self.pricing, &self.redis];
        let mut processes = vec![Running::start(sandbox.command(self.server).args(arguments))?];
        let mut client = client::Client::connect(&address)?;
        if tracer == "fxtrace" {
            processes.push(sandbox.start_manager(self.trace)?);
            let line = format!("{ALWAYS_ON} --pid {}", processes[0].pid());
            processes.push(Running::start(sandbox.command(self.trace).args(line.split(' ')))?);
        }
        client.order(WARM_UP_REQUESTS)?;
        let cpu =
            |processes: &[Running]| processes.iter().map(Running::cpu).sum::<Result<Duration>>();
        let before = cpu(&processes)?;
        let mut times = client.order(REQUESTS)?;
        let cpu = cpu(&processes)? - before;
        if tracer == "fxtrace" {
            let summary = processes.remove(2).stop()?.stderr;
            let is_whole = ["Samples of", "Waits:", "Heap"].iter().all(|it| summary.contains(it));
            ensure!(is_whole, "the recording lacks something: {summary}");
        }
        times.sort();
        let micros = |time: Duration| time.as_secs_f64() * 1e6;
        Ok(Measured {
            cpu_per_request: micros(cpu) / REQUESTS as f64,
            p99: micros(times[REQUESTS * 99 / 100]),
        })
    }
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
