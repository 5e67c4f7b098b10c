//! Picks a suite's rows, and prints each figure beside its target.

use std::process::ExitCode;

/// The middle value. Panics if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A measured value and its unit.
#[derive(Clone, Copy, Debug)]
pub struct Figure(pub f64, pub &'static str);

/// What a figure of ours should be.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    /// Nothing in particular.
    None,
    /// At most this: a figure, or our multiple of a peer's.
    AtMost(f64),
    /// At least this: a figure, or a peer's multiple of ours.
    AtLeast(f64),
}

/// One run of a suite.
pub struct Report {
    filters: Vec<String>,
    missed: usize,
}

impl Report {
    /// The status of a suite that ran to its end and missed a target.
    pub const MISSED: u8 = 3;

    /// A suite's `main`. Each of the program's arguments picks the rows whose names contain it.
    pub fn run(suite: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> ExitCode {
        let mut report = Self { filters: std::env::args().skip(1).collect(), missed: 0 };
        match suite(&mut report) {
            Ok(()) if report.missed == 0 => ExitCode::SUCCESS,
            Ok(()) => Self::MISSED.into(),
            Err(error) => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
        }
    }

    /// Whether the row called `name` is to be measured. If so, this prints its heading.
    pub fn wants(&self, name: &str) -> bool {
        let wanted = self.filters.is_empty() || self.filters.iter().any(|it| name.contains(it));
        if wanted {
            println!("\n{name}");
        }
        wanted
    }

    /// The same for a row that takes too long to run unless an argument names it.
    pub fn wants_by_name(&self, name: &str) -> bool {
        self.filters.iter().any(|it| !it.is_empty() && name.contains(it)) && self.wants(name)
    }

    /// Prints a figure, with a target in the same unit.
    pub fn figure(&mut self, label: &str, figure: Figure, target: Target) {
        let verdict = self.judge(figure.0, target, figure.1);
        print_line(label, figure, &format!("{:24}{verdict}", ""));
    }

    /// Prints a peer's cost, and how `ours`, in the same unit, compares with it.
    pub fn versus(&mut self, peer: &str, theirs: Figure, ours: f64, target: Target) {
        let (ratio, meaning) = match target {
            Target::AtMost(_) => (ours / theirs.0, "of it"),
            Target::None if ours > theirs.0 => (ours / theirs.0, "of it"),
            Target::AtLeast(_) | Target::None => (theirs.0 / ours, "less"),
        };
        let verdict = self.judge(ratio, target, "x");
        print_line(peer, theirs, &format!("{:24}{verdict}", format!("ours {ratio:.2}x {meaning}")));
    }

    /// Says that something was not measured, and why.
    pub fn skip(&self, what: &str, reason: &str) {
        println!("  {what:32} skipped: {reason}");
    }

    fn judge(&mut self, value: f64, target: Target, unit: &str) -> String {
        let (is_met, relation, bound) = match target {
            Target::None => return String::new(),
            Target::AtMost(bound) => (value <= bound, "<=", bound),
            Target::AtLeast(bound) => (value >= bound, ">=", bound),
        };
        self.missed += usize::from(!is_met);
        let gap = if unit == "x" { "" } else { " " };
        let verdict = if is_met { "met" } else { "MISSED" };
        format!("{:22}{verdict}", format!("target {relation} {bound}{gap}{unit}"))
    }
}

fn print_line(label: &str, Figure(value, unit): Figure, rest: &str) {
    println!("{}", format!("  {label:32}{value:10.2} {unit:8}{rest}").trim_end());
}
