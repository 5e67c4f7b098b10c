//! `trace list`.

use crate::buffer::buffer_use;
use crate::console::print;
use crate::manager;
use crate::text::printable;
use crate::units::count;
use fxtrace_manager::protocol::{Listing, ProviderInfo, Summary};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  trace list\n  trace list --json | jq '.providers[].categories'"
)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let listing = manager::connect()?.client.list().wait()?;
        print(&if self.json {
            serde_json::to_string_pretty(&listing)? + "\n"
        } else {
            describe(&listing)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(listing: &Listing) -> String {
    let section = |title: &str, if_empty: &str, lines: Vec<String>| match lines.is_empty() {
        true => if_empty.to_owned(),
        false => {
            format!("{title}:\n")
                + &lines.iter().map(|line| format!("  {}\n", printable(line))).collect::<String>()
        }
    };
    let refused =
        listing.refused.iter().map(|refusal| format!("pid {}: {}", refusal.pid, refusal.reason));
    section(
        "Programs",
        "No traceable program is running; trace doctor says why one would be missing.\n",
        by_program(listing).iter().flat_map(provider).collect(),
    ) + &section(
        "Recordings",
        "No recordings.\n",
        listing.recordings.iter().map(recording).collect(),
    ) + &section("Refused", "", refused.collect())
}

/// Joins the copies of the SDK in one program, such as its own and the one that `--heap` preloads.
pub(crate) fn by_program(listing: &Listing) -> Vec<ProviderInfo> {
    let mut programs: Vec<ProviderInfo> = Vec::new();
    for provider in listing.providers.iter().cloned() {
        let is_same = |it: &&mut ProviderInfo| (it.pid, &it.name) == (provider.pid, &provider.name);
        let Some(program) = programs.iter_mut().find(is_same).filter(|it| it.pid != 0) else {
            programs.push(provider);
            continue;
        };
        program.sandboxed |= provider.sandboxed;
        program.categories.extend(provider.categories);
        program.categories.sort();
        program.categories.dedup();
        program.data_sources.extend(provider.data_sources);
        program.data_sources.sort_by(|a, b| a.name.cmp(&b.name));
        program.data_sources.dedup_by(|a, b| a.name == b.name);
    }
    programs
}

fn provider(provider: &ProviderInfo) -> [String; 3] {
    let sources: Vec<_> = provider.data_sources.iter().map(|source| source.name.as_str()).collect();
    [
        format!("{} (pid {}, uid {})", provider.name, provider.pid, provider.uid),
        format!("  categories: {}", provider.categories.join(", ")),
        format!("  data sources: {}", sources.join(", ")),
    ]
}

fn recording(summary: &Summary) -> String {
    let (config, total) = (&summary.config, summary.total());
    format!(
        "{} ({}, {}, owner pid {}): categories {}; {} events, {} dropped{}; to {}",
        config.name.clone().unwrap_or_else(|| format!("#{}", summary.recording)),
        if summary.buffer_kept { "unwritten".to_owned() } else { summary.state.to_string() },
        format!("{:?}", config.mode).to_lowercase(),
        summary.owner_pid,
        config.categories,
        count(total.events),
        count(total.dropped),
        buffer_use(summary).map(|text| format!("; {text}")).unwrap_or_default(),
        if config.destination.is_empty() { "its consumer" } else { &config.destination },
    )
}
