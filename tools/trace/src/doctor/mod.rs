//! `trace doctor`.

mod process;

use crate::text::printable;
use crate::{manager, print};
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_manager::protocol::Listing;
use process::Examiner;
use std::process::ExitCode;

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

/// One line of the diagnosis.
enum Finding {
    Fine(String),
    /// It limits what can be recorded, but spans still can.
    Note(String),
    /// With its cure.
    Problem(String),
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut findings = Vec::new();
        match manager::connect().and_then(|manager| Ok((manager.client.list().wait()?, manager))) {
            Ok((listing, manager)) => {
                let kind =
                    if manager.greeting.system { "the system's manager" } else { "your manager" };
                findings.push(Finding::Fine(format!(
                    "{kind} (pid {}) listens in {}",
                    manager.greeting.pid,
                    manager.folder.display()
                )));
                findings.extend(self.examine(Examiner::new(&listing, &manager), &listing));
            }
            Err(error) => findings.push(Finding::Problem(format!(
                "{error}; {} can name another folder",
                RuntimeDir::VARIABLE
            ))),
        }
        findings.push(match fxtrace_profiler::diagnose() {
            Ok(access) => Finding::Fine(access.to_string()),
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
