//! What waiting stacks cost, and what polling costs where perf events are denied.

use crate::RUNS;
use crate::ours::count_samples;
use anyhow::{Result, ensure};
use fxtrace_bench::{
    Figure, Report, Running, Sandbox, Target, is_installed, is_root, median, repository, run,
    trace_binary,
};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// perf writes 8.5 KB for each.
const REQUESTS: u32 = 100_000;
/// Long enough to hold one of the moments at which every idle thread's wait is written.
const IDLE_FOR: Duration = Duration::from_secs(10);

/// A recorder's CPU time in nanoseconds and its file's bytes, for each request.
type PerRequest = [f64; 2];

/// Records redis while a single client sends it one request at a time.
pub fn redis(report: &mut Report) -> Result<()> {
    if !["redis-server", "redis-benchmark", "perf"].into_iter().all(is_installed) {
        report.skip("redis beside perf", "redis-server, redis-benchmark or perf is not installed");
        return Ok(());
    }
    let (trace, sandbox) = (trace_binary()?, Sandbox::new()?);
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let options = ["--bind", "127.0.0.1", "--port", &port, "--save", "", "--pidfile", "redis.pid"];
    // A recorder without privilege may attach only to a program that has none.
    let mut redis = sandbox.command_for("redis-server", is_root());
    let redis = Running::start(redis.args(options))?;
    sandbox.wait_for_file("redis.pid")?;
    let (pid, line) = (redis.pid(), format!("-h 127.0.0.1 -p {port} -c 1 -t get -q -n {REQUESTS}"));
    let load = || run(sandbox.command("redis-benchmark").args(line.split(' ')));
    let per_request = |cpu: Duration, file| -> Result<PerRequest> {
        let bytes = sandbox.path(file).metadata()?.len();
        std::fs::remove_file(sandbox.path(file))?;
        Ok([cpu.as_nanos() as f64, bytes as f64].map(|total| total / f64::from(REQUESTS)))
    };

    run(sandbox.command("mkfifo").arg("done"))?;
    let record = |drops_privilege| {
        let manager = sandbox.start_manager(&trace)?;
        let mut command = sandbox.command_for(&trace, drops_privilege);
        command.args(["record", "--sample", "-o", "out.fxt", "--pid", &pid.to_string()]);
        let recorder = Running::start(&mut command)?;
        sandbox.wait_for_file("out.fxt")?;
        load()?;
        let usage = recorder.stop()?;
        ensure!(usage.stderr.contains("with a stack"), "no waits: {}", usage.stderr);
        per_request(usage.cpu + manager.stop()?.cpu, "out.fxt")
    };
    let (mut ours, mut as_root, mut perf) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(record(is_root())?);
        as_root.extend(is_root().then(|| record(false)).transpose()?);

        let line =
            format!("record -e cs -c 1 --call-graph dwarf --no-buildid-cache -p {pid} -- cat done");
        let recorder = Running::start(sandbox.command("perf").args(line.split(' ')))?;
        // This opens once perf has started its command, and ends that command by closing.
        let done = std::fs::File::options().write(true).open(sandbox.path("done"))?;
        load()?;
        drop(done);
        perf.push(per_request(recorder.finish()?.cpu, "perf.data")?);
    }
    for (index, label, unit, times_less) in
        [(0, "recorder's CPU per request", "ns", 5.0), (1, "bytes per request", "B", 50.0)]
    {
        let figure = |runs: &[PerRequest]| Figure(median(runs.iter().map(|run| run[index])), unit);
        for (label, runs) in [(label, &ours), ("the same as root, with wake-ups", &as_root)] {
            if !runs.is_empty() {
                report.figure(label, figure(runs), Target::None);
                let target = Target::AtLeast(times_less);
                report.versus("perf record -e cs", figure(&perf), figure(runs).0, target);
            }
        }
    }
    Ok(())
}

pub fn idle_threads(report: &mut Report) -> Result<()> {
    let (trace, sandbox) = (trace_binary()?, with_fixtures()?);
    let _manager = sandbox.start_manager(&trace)?;
    for (label, denies_perf) in [("share of a core", false), ("the same without perf", true)] {
        let (input, open_end) = std::io::pipe()?;
        let mut command = recorder(&sandbox, &trace, denies_perf, "-- ./splits idle 1000");
        let recorder = Running::start(command.stdin(Stdio::from(input)))?;
        // The first stacks that are written also pay for reading the symbols.
        std::thread::sleep(IDLE_FOR + Duration::from_secs(2));
        let (began, cpu_before) = (Instant::now(), recorder.cpu()?);
        std::thread::sleep(IDLE_FOR);
        let percent = 100.0 * (recorder.cpu()? - cpu_before).div_duration_f64(began.elapsed());
        drop(open_end);
        recorder.finish()?;
        report.figure(label, Figure(percent, "%"), Target::AtMost(1.0));
    }
    Ok(())
}

/// The program measures the share of its time in which it was kept from running.
pub fn fallback(report: &mut Report) -> Result<()> {
    let (trace, sandbox) = (trace_binary()?, with_fixtures()?);
    let _manager = sandbox.start_manager(&trace)?;
    let (mut slowdowns, mut samples) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let alone = run(sandbox.command(sandbox.path("splits")).args(["pauses", "3000"]))?;
        let polled = run(&mut recorder(&sandbox, &trace, true, "-- ./splits pauses 3000"))?;
        slowdowns.push(polled.stdout.trim().parse::<f64>()? - alone.stdout.trim().parse::<f64>()?);
        samples.push(count_samples(&sandbox.path("out.fxt"), "main")?.1 as f64 / 3.0);
    }
    report.figure("samples a second", Figure(median(samples), ""), Target::None);
    report.figure("slowdown", Figure(median(slowdowns), "%"), Target::AtMost(2.0));
    Ok(())
}

fn with_fixtures() -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    for name in ["splits", "deny"] {
        let source = repository().join(format!("tests/fixtures/waiting/{name}.c"));
        run(sandbox.command("cc").args(["-O2", "-g", "-pthread", "-o", name]).arg(source))?;
    }
    Ok(sandbox)
}

fn recorder(sandbox: &Sandbox, trace: &Path, denies_perf: bool, line: &str) -> Command {
    let mut command =
        sandbox.command(if denies_perf { sandbox.path("deny") } else { "env".into() });
    command.arg(trace).args(["record", "--sample", "-o", "out.fxt"]).args(line.split(' '));
    command
}
