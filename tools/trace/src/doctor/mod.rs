//! `trace doctor`.

mod finding;
mod process;

use crate::console::print;
use crate::hidden_spans::{self, TracingFinder};
use crate::manager;
use crate::text::printable;
use finding::Finding;
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::Connected;
use fxtrace_manager::protocol::{Listing, ProviderInfo};
use process::Examiner;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// How long the `tracing` layers get to report to a manager that has just started.
const REPORT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trace doctor              The manager, perf, and every running program that has the SDK
  trace doctor --pid 4242   Why this process is missing")]
pub struct Doctor {
    /// Examine these processes, even if they do not seem to have the SDK
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',')]
    pid: Vec<u32>,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut findings = Vec::new();
        match manager::connect().and_then(|manager| Ok((list_with_reports(&manager)?, manager))) {
            Ok((listing, manager)) => {
                let kind =
                    if manager.greeting.system { "the system's manager" } else { "your manager" };
                findings.push(Finding::Fine(format!(
                    "{kind} (pid {}) listens in {}",
                    manager.greeting.pid,
                    manager.folder.display()
                )));
                findings.extend(self.examine(Examiner::new(&listing, &manager), &listing));
                findings.extend(self.hidden_spans(&listing));
            }
            Err(error) => findings.push(Finding::Problem(format!(
                "{error}; {} can name another folder",
                RuntimeDir::VARIABLE
            ))),
        }
        findings.push(match fxtrace_profiler::diagnose() {
            Ok(access) => Finding::Fine(access.to_string()),
            Err(error) if error.is_denial() => Finding::Note(format!(
                "--sample and --sched will poll threads, at a lower rate, since {error}"
            )),
            Err(error) => Finding::Note(format!("--sample and --sched will not work: {error}")),
        });
        let line = |finding: &Finding| match finding {
            Finding::Fine(text) => format!("ok       {}\n", printable(text)),
            Finding::Note(text) => format!("note     {}\n", printable(text)),
            Finding::Problem(text) => format!("problem  {}\n", printable(text)),
        };
        print(&findings.iter().map(line).collect::<String>())?;
        Ok(u8::from(findings.iter().any(|finding| matches!(finding, Finding::Problem(_)))).into())
    }

    fn hidden_spans(&self, listing: &Listing) -> impl Iterator<Item = Finding> {
        let mut finder = TracingFinder::default();
        let explain = move |provider: &ProviderInfo| {
            let (pid, who) =
                (provider.pid as u32, format!("{} (pid {})", provider.name, provider.pid));
            match &provider.hidden_spans {
                Some(hidden) => hidden_spans::explain(&who, hidden, Default::default()),
                None => {
                    Vec::from_iter(finder.lacks_layer(pid).then(|| hidden_spans::no_layer(&who)))
                }
            }
        };
        let is_asked =
            |it: &&ProviderInfo| self.pid.is_empty() || self.pid.contains(&(it.pid as u32));
        listing.providers.iter().filter(is_asked).flat_map(explain).map(Finding::Note)
    }

    fn examine(&self, mut examiner: Examiner, listing: &Listing) -> Vec<Finding> {
        if !self.pid.is_empty() {
            return self
                .pid
                .iter()
                .map(|pid| examiner.examine(*pid).unwrap_or_else(|| process::without_sdk(*pid)))
                .collect();
        }
        let mut findings: Vec<_> =
            procfs::processes().into_iter().filter_map(|pid| examiner.examine(pid)).collect();
        if findings.is_empty() && listing.providers.is_empty() {
            findings.push(Finding::Note(
                "no running program has the SDK; one must depend on the fxtrace crate and call fxtrace::init()".to_owned(),
            ));
        }
        findings
    }
}

/// Lists the providers once those that may have a `tracing` layer have said what is hidden.
fn list_with_reports(manager: &Connected) -> Result<Listing, fxtrace_manager::Error> {
    let is_awaited = |provider: &ProviderInfo| {
        provider.hidden_spans.is_none() && hidden_spans::has_sdk_thread(provider.pid as u32)
    };
    let started = Instant::now();
    loop {
        let listing = manager.client.list().wait()?;
        if !listing.providers.iter().any(is_awaited) || started.elapsed() >= REPORT_PATIENCE {
            return Ok(listing);
        }
        std::thread::sleep(REPORT_PATIENCE / 50);
    }
}
