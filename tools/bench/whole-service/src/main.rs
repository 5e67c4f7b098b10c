//! What spans, wake-ups, samples, waits and the heap together add to a request of the axum example.
//!
//! One client calls `/order`, which calls redis and the pricing service. Only the API is recorded. A
//! machine's speed drifts by more than a tracer adds, so one copy of the API runs for each tracer, and
//! they take short turns.

mod api;
mod client;

use anyhow::Result;
use api::{Api, Services, Tracer};
use fxtrace_bench::{
    Figure, Report, Running, Sandbox, Target, build_binary, is_installed, is_root, median,
    suites_folder, trace_binary,
};
use std::net::TcpListener;
use std::process::ExitCode;
use std::time::Duration;

const RUNS: usize = 7;
const WARM_UP_REQUESTS: usize = 4_000;
const TURNS: usize = 40;
const REQUESTS_PER_TURN: usize = 300;
const IDLE_TIME: Duration = Duration::from_secs(10);

/// In microseconds.
struct Measured {
    cpu_per_request: f64,
    p99: f64,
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
    let services =
        Services { server, trace, pricing, redis: format!("redis://127.0.0.1:{redis_port}") };

    let run = |_| take_turns(&services, &[Tracer::None, Tracer::Ours, Tracer::Dial9]);
    let runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
    let alone = median(runs.iter().map(|run| run[0].cpu_per_request));
    report.figure("CPU per request, untraced", Figure(alone, "µs"), Target::None);
    report.figure("CPU added per request", added_cpu(&runs, 1), Target::None);
    report.versus("dial9", added_cpu(&runs, 2), added_cpu(&runs, 1).0, Target::AtLeast(2.0));
    for (at, label) in
        ["p99, untraced", "p99 with fxtrace", "p99 with dial9"].into_iter().enumerate()
    {
        report.figure(label, p99(&runs, at), Target::None);
    }
    report.figure("a core's share while idle", idle_share(&services)?, Target::None);
    if is_installed("perf") {
        let run = |_| take_turns(&services, &[Tracer::None, Tracer::PerfEvents]);
        let runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
        report.figure("CPU added by perf's events alone", added_cpu(&runs, 1), Target::None);
    } else {
        report.skip("perf's events alone", "perf is not installed");
    }
    if is_root() {
        // Wake-ups are recorded for the whole machine, so the untraced copy cannot run meanwhile.
        let alone = |tracer| Ok(take_turns(&services, &[tracer])?.remove(0));
        let run = |_| [Tracer::None, Tracer::OursAsRoot].into_iter().map(alone).collect();
        let runs = (0..RUNS).map(run).collect::<Result<Vec<_>>>()?;
        report.figure("CPU added as root", added_cpu(&runs, 1), Target::None);
    }
    Ok(())
}

/// Each copy is charged for all of its CPU time, including what it uses during the others' turns.
fn take_turns(services: &Services, tracers: &[Tracer]) -> Result<Vec<Measured>> {
    let mut copies = Vec::new();
    for tracer in tracers {
        let mut api = Api::start(services, *tracer)?;
        api.client.order(WARM_UP_REQUESTS)?;
        copies.push((api, Vec::new()));
    }
    let cpu = |copies: &[(Api, _)]| copies.iter().map(|it| it.0.cpu()).collect::<Result<Vec<_>>>();
    let before = cpu(&copies)?;
    for turn in 0..TURNS {
        for at in 0..tracers.len() {
            // Work that a tracer puts off slows the next turn, so the order alternates.
            let (api, times) =
                &mut copies[if turn % 2 == 0 { at } else { (tracers.len() - at) % tracers.len() }];
            times.extend(api.client.order(REQUESTS_PER_TURN)?);
        }
    }
    let used: Vec<_> =
        cpu(&copies)?.into_iter().zip(before).map(|(now, then)| now - then).collect();
    let micros = |time: Duration| time.as_secs_f64() * 1e6;
    let measured = copies.into_iter().zip(used).map(|((api, mut times), cpu)| {
        api.stop()?;
        times.sort();
        let p99 = micros(times[times.len() * 99 / 100]);
        Ok(Measured { cpu_per_request: micros(cpu) / times.len() as f64, p99 })
    });
    measured.collect()
}

fn idle_share(services: &Services) -> Result<Figure> {
    let mut api = Api::start(services, Tracer::Ours)?;
    api.client.order(WARM_UP_REQUESTS)?;
    std::thread::sleep(IDLE_TIME / 2);
    let before = api.cpu()?;
    std::thread::sleep(IDLE_TIME);
    let share = (api.cpu()? - before).div_duration_f64(IDLE_TIME);
    api.stop().map(|()| Figure(100.0 * share, "%"))
}

/// Against the first of each run, which is untraced.
fn added_cpu(runs: &[Vec<Measured>], at: usize) -> Figure {
    Figure(median(runs.iter().map(|run| run[at].cpu_per_request - run[0].cpu_per_request)), "µs")
}

fn p99(runs: &[Vec<Measured>], at: usize) -> Figure {
    Figure(median(runs.iter().map(|run| run[at].p99)), "µs")
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
