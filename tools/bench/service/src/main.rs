//! What attaching to running programs takes, and what they cost while nothing records.

use anyhow::{Context, Result, ensure};
use fxtrace_bench::{Figure, Report, Running, Sandbox, Target, median, trace_binary};
use fxtrace_ipc::clock::boottime_ns;
use fxtrace_manager::{Client, Config};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

/// Set in the processes that this program starts as providers.
const ROLE: &str = "BENCH_SERVICE_ROLE";
const ATTACHES: usize = 9;
const LIVE_EVENTS: usize = 100;
/// Shares no factor with the manager's period, so events fall all over it.
const LIVE_PERIOD: Duration = Duration::from_millis(23);
const IDLE_PROVIDERS: usize = 500;
const IDLE_TIME: Duration = Duration::from_secs(4);

fn main() -> ExitCode {
    if let Ok(role) = std::env::var(ROLE) {
        provide(&role);
    }
    Report::run(|report| {
        if report.wants("attach with no manager running") {
            let times = (0..ATTACHES).map(|_| attach()).collect::<Result<Vec<_>>>()?;
            report_delays(report, times, 200.0);
        }
        if report.wants("a quiet thread's event to a live consumer") {
            report_delays(report, live_delays()?, 100.0);
        }
        if report.wants("500 idle providers") {
            idle(report)?;
        }
        Ok(())
    })
}

fn report_delays(report: &mut Report, milliseconds: Vec<f64>, limit: f64) {
    let worst = milliseconds.iter().copied().fold(0.0, f64::max);
    report.figure("median", Figure(median(milliseconds), "ms"), Target::None);
    report.figure("worst", Figure(worst, "ms"), Target::AtMost(limit));
}

fn provide(role: &str) -> ! {
    fxtrace::init();
    let leave_mark =
        |name: &str| std::fs::write(name, boottime_ns().to_string()).expect("cannot write a mark");
    leave_mark(&format!("started-{}", std::process::id()));
    let recorded = std::cell::OnceCell::new();
    loop {
        match role {
            "notice" => {
                // The argument is evaluated only once the category is on.
                fxtrace::instant!("bench", "poll", "first" => recorded.get_or_init(|| leave_mark("recorded")));
                sleep(Duration::from_micros(100));
            }
            "tick" => {
                fxtrace::instant!("bench", "tick");
                sleep(LIVE_PERIOD);
            }
            _ => std::thread::park(),
        }
    }
}

fn start_provider(sandbox: &Sandbox, role: &str) -> Result<Running> {
    let provider = Running::start(sandbox.command(std::env::current_exe()?).env(ROLE, role))?;
    sandbox.wait_for_file(&format!("started-{}", provider.pid()))?;
    Ok(provider)
}

fn connect(sandbox: &Sandbox) -> Result<Client> {
    Ok(Client::over(UnixStream::connect(sandbox.path("run/consumer.sock"))?)?.0)
}

fn milliseconds_between(first_ns: u64, second_ns: u64) -> f64 {
    second_ns.saturating_sub(first_ns) as f64 / 1e6
}

/// From starting `trace record` until a running program writes its first event.
fn attach() -> Result<f64> {
    let (sandbox, trace) = (Sandbox::new()?, trace_binary()?);
    let _provider = start_provider(&sandbox, "notice")?;
    let started_ns = boottime_ns();
    let recorder = Running::start(sandbox.command(trace).args(["record", "-o", "/dev/null"]))?;
    sandbox.wait_for_file("recorded")?;
    recorder.stop()?;
    Ok(milliseconds_between(
        started_ns,
        std::fs::read_to_string(sandbox.path("recorded"))?.parse()?,
    ))
}

fn live_delays() -> Result<Vec<f64>> {
    let sandbox = Sandbox::new()?;
    let _manager = sandbox.start_manager(&trace_binary()?)?;
    let _provider = start_provider(&sandbox, "tick")?;
    let recording = connect(&sandbox)?.record(Config::default()).wait()?;
    let mut delays = Vec::new();
    recording.read()?.for_each_event(|event| {
        delays.push(milliseconds_between(event.time_ns, boottime_ns()));
        if delays.len() == LIVE_EVENTS {
            recording.terminate();
        }
    })?;
    Ok(delays)
}

fn idle(report: &mut Report) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let providers = (0..IDLE_PROVIDERS)
        .map(|_| start_provider(&sandbox, "idle"))
        .collect::<Result<Vec<_>>>()?;
    let mut measure = |label, manager: Option<&Running>| {
        let cpu = || providers.iter().chain(manager).map(Running::cpu).sum::<Result<Duration>>();
        let before = cpu()?;
        sleep(IDLE_TIME);
        let share = 100.0 * (cpu()? - before).div_duration_f64(IDLE_TIME);
        report.figure(label, Figure(share, "% of a core"), Target::None);
        anyhow::Ok(())
    };
    measure("all together, with no manager", None)?;
    let manager = sandbox.start_manager(&trace_binary()?)?;
    let joined = connect(&sandbox)?.list().wait().context("cannot list")?.providers.len();
    ensure!(joined == IDLE_PROVIDERS, "only {joined} providers joined");
    sleep(Duration::from_millis(500));
    measure("all together, and their manager", Some(&manager))
}
