//! The programs that are recorded. This program plays the traced ones itself.

use anyhow::Result;
use fxtrace::{async_span, duration, instant};
use fxtrace_bench::{Running, Sandbox, Usage, is_installed, run};
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::hint::black_box;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

/// The first argument of this program in a role. The second is how many requests it serves.
pub const SERVE: &str = "--serve";
const ROUTES: [&str; 4] = ["/order", "/cart/items", "/search/suggestions", "/health"];
const REQUESTS_IN_FLIGHT: usize = 32;

pub struct Workload {
    pub name: &'static str,
    needs: &'static [&'static str],
    /// Adds the rest of the arguments to `trace record OPTIONS`, and runs that.
    record: fn(&Sandbox, &mut Command) -> Result<Usage>,
}

pub const ALL: [Workload; 2] = [
    Workload { name: "a service's spans", needs: &[], record: record_service },
    Workload {
        name: "redis with --sample",
        needs: &["redis-server", "redis-benchmark"],
        record: record_redis,
    },
];

impl Workload {
    pub fn missing(&self) -> Option<&'static str> {
        self.needs.iter().copied().find(|program| !is_installed(program))
    }

    /// Gives the recording's summary.
    pub fn record(
        &self,
        sandbox: &Sandbox,
        trace: &Path,
        options: &str,
    ) -> Result<serde_json::Value> {
        let mut command = sandbox.command(trace);
        command.args(["record", "--summary-json", "summary.json"]).args(options.split(' '));
        (self.record)(sandbox, &mut command)?;
        Ok(serde_json::from_slice(&std::fs::read(sandbox.path("summary.json"))?)?)
    }
}

fn record_service(_: &Sandbox, command: &mut Command) -> Result<Usage> {
    run(command.arg("--").arg(std::env::current_exe()?).args([SERVE, "200000"]))
}

/// One client, which sends one request at a time.
fn record_redis(sandbox: &Sandbox, command: &mut Command) -> Result<Usage> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let options = ["--bind", "127.0.0.1", "--port", &port, "--save", "", "--pidfile", "redis.pid"];
    let recorder = Running::start(command.args(["--sample", "--", "redis-server"]).args(options))?;
    sandbox.wait_for_file("redis.pid")?;
    let line = format!("-h 127.0.0.1 -p {port} -c 1 -t get -q -n 300000");
    run(sandbox.command("redis-benchmark").args(line.split(' ')))?;
    recorder.stop()
}

/// Returns false if the arguments name no role.
pub fn play_role() -> bool {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [role, requests] = &arguments[..] else { return false };
    let Some(requests) = requests.parse().ok().filter(|_| role == SERVE) else { return false };
    fxtrace::init();
    serve(requests);
    true
}

/// Requests overlap, take a few microseconds each, and have random routes, users and sizes.
fn serve(requests: u64) {
    let mut in_flight = VecDeque::new();
    for id in 0..requests {
        let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(id);
        let (route, user) = (ROUTES[random as usize % ROUTES.len()], (random >> 8) % 50_000);
        in_flight.push_back(async_span!("http", "request", "id" => id, "route" => route));
        duration!("http", "handle", "user" => user);
        compute(random >> 24);
        for query in 0..(random >> 32) % 3 {
            let text = format!("select name, price from items where owner = {user}");
            duration!("db", "query", "sql" => text.as_str());
            compute(random >> (36 + query));
        }
        instant!("http", "respond", "status" => 200, "bytes" => (random >> 48) as u32 % 4096);
        if in_flight.len() > REQUESTS_IN_FLIGHT {
            in_flight.remove((random >> 60) as usize);
        }
    }
}

#[inline(never)]
fn compute(random: u64) {
    (0..random % 4096).for_each(|step| _ = black_box(step));
}
