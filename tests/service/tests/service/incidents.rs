//! The example service's incidents. With `--nocapture`, each test prints how many causes were true.

use crate::{matches, report, trace};
use fxtrace_tests::{Running, Sandbox, wait_for};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

const SLOW_MS: f64 = 60.0;
/// A loaded machine can spoil a run with delays of its own, or keep an incident from hitting any request.
const ATTEMPTS: usize = 12;

/// A name, the load, and the true causes after their routes. The first must be seen.
#[rustfmt::skip]
const INCIDENTS: [(&str, &str, &[&str]); 11] = [
    ("std mutex", "order:4:10 reindex:1:300", &[
        "/order *blocked in cache_lookup on a lock, held by*rebuild_index",
        "/reindex waiting for a blocking task*rebuild_index",
    ]),
    ("tokio mutex", "order:4:10 reload:1:300", &[
        "/order waiting in read_config for a lock that request /reload held*awaiting a timer",
        "/reload awaiting a timer",
    ]),
    ("tokio mutex, busy", "order:4:10 reload:1:300 thumbnail:2:5", &[
        "/order waiting in read_config for a lock that request /reload held*awaiting a timer",
        "/reload awaiting a timer",
        "/order waiting for a worker*request /thumbnail held",
    ]),
    ("pool", "order:4:10 export:4:300", &[
        "/order waiting in load_user for a pooled connection*request /export held*awaiting a timer",
        "/export awaiting a timer",
        "/export waiting in export for a pooled connection*request /export held",
    ]),
    ("downstream computes", "order:4:10 slowquote:1:300", &[
        "/slowquote waiting for *, which was *in price_model*mostly in *spin",
        "/slow *in price_model*mostly in *spin",
        "/order waiting for *, which was waiting for a worker: request /slow held",
    ]),
    ("downstream waits", "waitquote:2:30 thumbnail:1:5", &[
        "/waitquote waiting for *, which was awaiting a timer in await_market",
        "/wait awaiting a timer in await_market",
    ]),
    ("timer", "backoff:2:30 thumbnail:2:5", &["/backoff awaiting a timer in backoff"]),
    ("blocking handler", "order:4:10 audit:2:200", &[
        "/audit blocked in append_audit_log",
        "/order waiting for a worker*request /audit held*blocked in append_audit_log",
    ]),
    ("blocking task", "order:8:1 auditbg:1:200", &[
        "/order *waiting for a worker*a task held*blocked in append_audit_log",
    ]),
    ("spawn_blocking", "order:4:10 login:1:300", &[
        "/login waiting for a blocking task*called by *hash_password",
    ]),
    ("queue", "order:4:10 submit:8:0", &["/submit waiting on a channel*serve_queue*run_job"]),
];

/// What a machine that is short of CPUs causes by itself, and what claims no cause.
const LOAD: [&str; 10] = [
    "*and nothing woke it",
    "*without a CPU",
    "*had no CPU",
    "*ready, until",
    "/* awaiting I/O",
    "/thumbnail ",
    "/order *request /order held",
    "/order *request /quote held",
    "/* not ready",
    "/* unknown",
];

struct Service {
    api: Running,
    pricing: Running,
    _redis: Running,
    address: String,
    sandbox: Sandbox,
}

pub fn service(sandbox: &Sandbox) -> Command {
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_service-under-test"));
    command.env("TOKIO_WORKER_THREADS", "2").env("RUST_LOG", "info");
    command
}

pub fn address_of(server: &Running) -> String {
    wait_for("a server's address", || {
        Some(server.stdout().split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
    })
}

impl Service {
    fn start() -> Self {
        let sandbox = Sandbox::default();
        let options = ["--port", "0", "--unixsocket", "redis.sock", "--save", ""];
        let redis = sandbox.spawn(sandbox.command("redis-server").args(options));
        let socket = sandbox.path("redis.sock");
        wait_for("redis", || std::os::unix::net::UnixStream::connect(&socket).ok());
        let pricing = sandbox.spawn(service(&sandbox).arg("pricing").env("PRICING", "127.0.0.1:0"));
        let mut api = service(&sandbox);
        api.arg("api").env("API", "127.0.0.1:0").env("PRICING", address_of(&pricing));
        let api = sandbox.spawn(api.env("REDIS", format!("unix://{}", socket.display())));
        Self { address: address_of(&api), api, pricing, _redis: redis, sandbox }
    }

    /// Records `load` with `options`, and gives the files.
    fn record(&self, options: &str, load: &str) -> Vec<String> {
        let (sandbox, pids) = (&self.sandbox, [&self.api, &self.pricing].map(|it| it.child.id()));
        let files = || {
            let names = sandbox.path("").read_dir().unwrap().map(|it| it.unwrap().path());
            names.filter(|path| path.extension().is_some_and(|it| it == "fxt"))
        };
        files().for_each(|file| std::fs::remove_file(file).unwrap());
        let start = format!("start it --sample --pid {},{} -o out.fxt {options}", pids[0], pids[1]);
        sandbox.run(&mut trace(sandbox, &start)).succeeded();
        let mut clients = service(sandbox);
        sandbox
            .run(clients.args(["load", "1"]).args(load.split(' ')).env("API", &self.address))
            .succeeded();
        sandbox.run(&mut trace(sandbox, "stop it")).succeeded();
        files().map(|path| path.display().to_string()).collect()
    }
}

/// The route and the cause of each slow request that `report` explains.
fn causes(report: &str) -> Vec<String> {
    let lines: Vec<_> = report.lines().collect();
    let explained = lines.windows(3).filter_map(|lines| {
        let cause = lines[2].strip_prefix("  Cause: ")?;
        let route = lines[1].split_once("route=\"")?.1.split_once('"')?.0;
        let lasted = lines[0].split_once(", from ")?.0;
        let [unit, number] = lasted.rsplit(' ').take(2).collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_slow = unit == "s" || (unit == "ms" && number.parse::<f64>().unwrap() >= SLOW_MS);
        is_slow.then(|| format!("{route} {cause}"))
    });
    explained.collect()
}

fn check_incidents(recording: &str, reporting: &str, has_neighbour: bool) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let service = Service::start();
    let mut busy_loop = service.sandbox.command("sh");
    let _neighbour =
        has_neighbour.then(|| service.sandbox.spawn(busy_loop.args(["-c", "while :; do :; done"])));
    for (name, load, truths) in INCIDENTS {
        let is_any = |cause: &str, patterns: &[&str]| patterns.iter().any(|it| matches(cause, it));
        let (mut was_seen, mut was_clean) = (false, false);
        let attempt = |_| {
            let files = service.record(recording, load);
            let reports =
                files.iter().map(|file| report(&service.sandbox, &format!("{file} {reporting}")));
            let (right, other): (Vec<_>, Vec<_>) =
                reports.flat_map(|text| causes(&text)).partition(|cause| is_any(cause, truths));
            println!("{name}: {} of {} true {other:#?}", right.len(), right.len() + other.len());
            was_seen |= right.iter().any(|cause| matches(cause, truths[0]));
            was_clean |= !right.is_empty() && other.iter().all(|cause| is_any(cause, &LOAD));
            was_seen && was_clean
        };
        assert!((0..ATTEMPTS).any(attempt), "{name}");
    }
}

#[test]
#[ignore = "needs redis-server and perf events"]
fn each_incident_has_its_true_cause() {
    check_incidents("", "--span request --slowest 100", false);
}

#[test]
#[ignore = "needs redis-server and perf events"]
fn each_incident_has_its_true_cause_beside_a_busy_neighbour() {
    check_incidents("", "--span request --slowest 100", true);
}

#[test]
#[ignore = "needs redis-server and perf events"]
fn each_incident_has_its_true_cause_in_a_triggered_snapshot() {
    check_incidents("--trigger span:request:60ms --keep 100", "", false);
}
