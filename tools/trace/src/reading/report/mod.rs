//! `trace report`.

mod causes;
mod comparison;
mod contrast;
mod explanation;
mod heap;
mod html;
mod layout;
mod profiles;
mod summary;
mod waits;

use super::scope::ScopeOptions;
use super::terminal;
use crate::console::say;
use anyhow::{Result, ensure};
use fxtrace_analysis::convert::ProfileChoice;
use fxtrace_analysis::report::{
    Charts, Comparison, MAX_SLOWEST, MIN_INSTANCES, ProfileQuery, Query, Report, Slowest, report,
    report_with_charts,
};
use fxtrace_analysis::{Output, check_output, is_standard};
use layout::Block;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const DEFAULT_TOP: usize = 20;
const DEFAULT_SLOWEST: usize = 3;
/// Without `--fail-if-slower`, a comparison marks the changes past this.
const DEFAULT_LIMIT_PERCENT: f64 = 5.0;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trace report out.fxt
  trace report out.fxt --span request --slowest 5
  trace report out.fxt --process api --where 'status>=500' --group-by route
  trace report out.fxt --profile wait --function flush
  trace report new.fxt --against old.fxt --fail-if-slower 10%
  trace report out.fxt --html page.html
  trace report out.fxt --json | jq '.spans[0]'")]
pub struct Arguments {
    /// The trace, plain or compressed, or - for standard input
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
    /// Show only this profile: cpu, wait, wall, alloc, live, or another kind of sample
    #[arg(long, value_name = "PROFILE", conflicts_with_all = ["span", "slowest", "group_by"])]
    profile: Option<ProfileChoice>,
    /// Leave out the waits in which a thread only awaits work
    #[arg(long, requires = "profile")]
    no_idle: bool,
    /// Show this function's callers, callees and hottest lines; a part of its name will do
    #[arg(long, value_name = "NAME", conflicts_with_all = ["span", "slowest", "group_by", "against"])]
    function: Option<String>,
    /// Show what changed since this earlier trace
    #[arg(long, value_name = "BASELINE")]
    against: Option<PathBuf>,
    /// Exit with status 1 if a span's median or 99th percentile grew by more than this
    #[arg(long, value_name = "PERCENT", requires = "against", value_parser = parse_percent)]
    fail_if_slower: Option<f64>,
    /// The most rows in each table; JSON has all of them
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP)]
    top: usize,
    /// Write a page with charts, waterfalls and flame graphs to this file, or - for standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["profile", "function"])]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        let page = self.html.as_deref().map(|path| self.start_page(path)).transpose()?;
        if let Some(baseline) = &self.against {
            return self.compare_with(baseline, page);
        }
        let count = self.slowest.or(self.span.as_ref().map(|_| DEFAULT_SLOWEST));
        let count = count.or(self.scope.names_a_trace().then_some(1));
        let slowest = count.map(|count| Slowest { span: self.span.clone(), count });
        let query = Query { slowest, ..self.query() };
        let (report, charts) = self.read_with_charts(&query)?;
        page.map_or(Ok(()), |page| self.finish_page(page, &report, &charts, &[]))?;
        match self.json {
            true => terminal::print_json(&report)?,
            false if self.html.is_some() => {}
            false => crate::console::print(&summary::describe(&report, &query, self.top))?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn start_page(&self, path: &Path) -> Result<Output> {
        ensure!(
            !(self.json && is_standard(path)),
            "--json takes standard output; name a file for the page"
        );
        check_output(path, &Vec::from_iter(self.against.iter().chain([&self.file])), false)?;
        Ok(Output::create(path)?)
    }

    fn finish_page(
        &self,
        mut page: Output,
        report: &Report,
        charts: &Charts,
        comparison: &[Block],
    ) -> Result<()> {
        page.with(|page| {
            page.write_all(html::page(report, charts, comparison, self.top).as_bytes())
        })?;
        page.finish()?;
        let file = self.html.iter().filter(|path| !is_standard(path));
        file.for_each(|path| say(format_args!("wrote {}", path.display())));
        Ok(())
    }

    fn compare_with(&self, baseline_path: &Path, page: Option<Output>) -> Result<ExitCode> {
        let are_both_piped = is_standard(&self.file) && is_standard(baseline_path);
        ensure!(!are_both_piped, "only one of the two traces can come from standard input");
        let query = Query { is_for_comparison: true, ..self.query() };
        let ((new, charts), baseline) =
            (self.read_with_charts(&query)?, self.read(baseline_path, &query)?);
        let limit_percent = self.fail_if_slower.unwrap_or(DEFAULT_LIMIT_PERCENT);
        let mut compared = Comparison::new(&new, &baseline, limit_percent, self.span.as_deref())?;
        if let Some(name) = compared.worst_tail().filter(|_| self.file.is_file()) {
            let slowest = Some(Slowest { span: Some(name.to_owned()), count: 1 });
            compared.contrast =
                report(self.scope.open(&self.file)?, &Query { slowest, ..Query::default() })?
                    .contrast;
        }
        let describe = || comparison::describe(&compared, self.top);
        page.map_or(Ok(()), |page| {
            self.finish_page(page, &new, &charts, &describe().into_blocks())
        })?;
        match self.json {
            true => terminal::print_json(&compared)?,
            false if self.html.as_deref().is_some_and(is_standard) => {}
            false => crate::console::print(&describe().into_text())?,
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
            "nothing could be compared: that takes {MIN_INSTANCES} instances of a span in each trace, or without spans as many samples"
        );
        Ok(if compared.slower == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn query(&self) -> Query {
        let profile = (self.profile.is_some() || self.function.is_some()).then(|| ProfileQuery {
            choice: self.profile.unwrap_or_default(),
            keeps_idle: !self.no_idle,
            function: self.function.clone(),
        });
        Query {
            group_by: self.group_by.iter().map(|key| key.trim().to_owned()).collect(),
            profile,
            call_rows: self.top.saturating_mul(2),
            ..Query::default()
        }
    }

    /// The charts are empty unless a page is wanted.
    fn read_with_charts(&self, query: &Query) -> Result<(Report, Charts)> {
        if self.html.is_none() {
            return Ok((self.read(&self.file, query)?, Charts::default()));
        }
        let (report, charts) = report_with_charts(self.scope.open(&self.file)?, query)?;
        terminal::warn_of_damage(&report.trace.scan);
        Ok((report, charts))
    }

    fn read(&self, path: &Path, query: &Query) -> Result<Report> {
        let report = report(self.scope.open(path)?, query)?;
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
