//! Builds and starts the other tracers.

use crate::contender::Contender;
use anyhow::Result;
use fxtrace_bench::{Running, Sandbox, build_binary, is_installed, run};
use fxtrace_bench_worker::SOCKET;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub enum Peer {
    Tracy,
    Lttng,
    Perfetto,
}

impl Peer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tracy => "Tracy",
            Self::Lttng => "LTTng-UST",
            Self::Perfetto => "Perfetto",
        }
    }

    /// What must be installed first, if anything.
    pub fn missing(self) -> Option<&'static str> {
        let has_lttng = || {
            let mut library = std::process::Command::new("pkg-config");
            is_installed("lttng-sessiond") && run(library.args(["--exists", "lttng-ust"])).is_ok()
        };
        match self {
            Self::Tracy | Self::Perfetto => (!is_installed("c++")).then_some("a C++ compiler"),
            Self::Lttng => (!has_lttng()).then_some("lttng-tools, liblttng-ust-dev and pkg-config"),
        }
    }

    pub fn start(self) -> Result<Contender> {
        match self {
            Self::Tracy => start_tracy(),
            Self::Lttng => start_lttng(),
            Self::Perfetto => Contender::alone(&build_binary(&folder("peers"), "perfetto-worker")?),
        }
    }
}

/// A folder of this suite.
pub fn folder(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), name].iter().collect()
}

fn start_tracy() -> Result<Contender> {
    let sandbox = Sandbox::new()?;
    let mut worker = sandbox.command(build_binary(&folder("peers"), "tracy-worker")?);
    // On Tracy's usual port, the worker's reader might reach some other program.
    let free_port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    Contender::start(sandbox, None, worker.env("TRACY_PORT", free_port.to_string()), 1)
}

fn start_lttng() -> Result<Contender> {
    let sandbox = Sandbox::new()?;
    let command = |line: &str| {
        let mut words = line.split(' ');
        let mut command = sandbox.command(words.next().unwrap_or_default());
        command.args(words).env("LTTNG_HOME", sandbox.path(""));
        command
    };
    let mut compiler = command(&format!("cc -O2 -o worker -DSOCKET=\"{SOCKET}\" -I"));
    run(compiler.args([folder("lttng"), folder("lttng/worker.c")]).args(["-llttng-ust", "-ldl"]))?;
    let daemon = Running::start(&mut command("lttng-sessiond --no-kernel --pidfile daemon.pid"))?;
    sandbox.wait_for_file("daemon.pid")?;
    for request in [
        "create bench --output trace",
        "enable-channel -u ring --subbuf-size 4M --num-subbuf 8",
        "enable-event -u -c ring bench:*",
        "start",
    ] {
        run(&mut command(&format!("lttng --no-sessiond {request}")))?;
    }
    let mut worker = command("./worker");
    Contender::start(sandbox, Some(daemon), &mut worker, 1)
}
