//! `trace report`.

mod comparison;
mod explanation;
mod layout;
mod summary;
mod waits;

use super::scope::ScopeOptions;
use super::terminal;
use crate::console::say;
use anyhow::{Result, ensure};
use fxtrace_analysis::is_standard;
use fxtrace_analysis::report::{
    Comparison, MAX_SLOWEST, MIN_INSTANCES, Query, Report, Slowest, report,
};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const DEFAULT_SLOWEST: usize = 3;
/// Without `--fail-if-slower`, a comparison marks the changes past this.
const DEFAULT_LIMIT_PERCENT: f64 = 5.0;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trace report out.fxt
  trace report out.fxt --span request --slowest 5
  trace report out.fxt --process api --where 'status>=500' --group-by route
  trace report new.fxt --against old.fxt --fail-if-slower 10%
  trace report out.fxt --json | jq '.spans[0]'")]
pub struct Arguments {
    /// The trace, plain or gzipped, or - for standard input
    file: PathBuf,
    /// Explain this span's slowest instances; with --against, compare only this span
    #[arg(long, value_name = "NAME")]
    span: Option<String>,
    /// How many instances to explain; without --span, of any name [default: 3]
    #[arg(long, value_name = "N", conflicts_with = "against")]
    #[arg(value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=MAX_SLOWEST as u64))]
    slowest: Option<usize>,
    #[command(flatten)]
    scope: ScopeOptions,
    /// Give each value of these fields its own row of spans
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Show what changed since this earlier trace
    #[arg(long, value_name = "BASELINE")]
    against: Option<PathBuf>,
    /// Exit with status 1 if a span's median grew by more than this
    #[arg(long, value_name = "PERCENT", requires = "against", value_parser = parse_percent)]
    fail_if_slower: Option<f64>,
    /// The most rows in each table; JSON has all of them
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(baseline) = &self.against {
            return self.compare_with(baseline);
        }
        let count = self.slowest.or(self.span.as_ref().map(|_| DEFAULT_SLOWEST));
        let count = count.or(self.scope.names_a_trace().then_some(1));
        let report =
            self.read(&self.file, count.map(|count| Slowest { span: self.span.clone(), count }))?;
        match self.json {
            true => terminal::print_json(&report)?,
            false => {
                crate::console::print(&summary::describe(&report, self.span.as_deref(), self.top))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn compare_with(&self, baseline_path: &Path) -> Result<ExitCode> {
        let are_both_piped = is_standard(&self.file) && is_standard(baseline_path);
        ensure!(!are_both_piped, "only one of the two traces can come from standard input");
        let (new, baseline) = (self.read(&self.file, None)?, self.read(baseline_path, None)?);
        let limit_percent = self.fail_if_slower.unwrap_or(DEFAULT_LIMIT_PERCENT);
        let compared = Comparison::new(&new, &baseline, limit_percent, self.span.as_deref())?;
        match self.json {
            true => terminal::print_json(&compared)?,
            false => crate::console::print(&comparison::describe(&compared, self.top))?,
        }
        for report in [&new, &baseline] {
            let dropped =
                report.quality.dropped_events.values().copied().fold(0, u64::saturating_add);
            if dropped > 0 {
                say(format_args!("{} lacks {dropped} dropped events", report.trace.scan.name));
            }
            for missing in &report.quality.missing {
                say(format_args!(
                    "{} lacks {}: {}",
                    report.trace.scan.name, missing.what, missing.cause
                ));
            }
        }
        if self.fail_if_slower.is_none() {
            return Ok(ExitCode::SUCCESS);
        }
        // A check that compared nothing must not pass for one that found nothing.
        ensure!(
            compared.judged > 0,
            "nothing could be compared: that takes a span with {MIN_INSTANCES} instances in each trace"
        );
        Ok(if compared.slower == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn read(&self, path: &Path, slowest: Option<Slowest>) -> Result<Report> {
        let group_by = self.group_by.iter().map(|key| key.trim().to_owned()).collect();
        let report = report(self.scope.open(path)?, &Query { slowest, group_by })?;
        terminal::warn_of_damage(&report.trace.scan);
        Ok(report)
    }
}

/// The sign is required, since `0.1` could mean a tenth or a thousandth.
fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = number.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.ok_or_else(|| "write a percentage with its sign, such as 10% or 2.5%".to_owned())
}
