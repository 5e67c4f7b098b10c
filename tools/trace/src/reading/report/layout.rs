//! Lines, tables and numbers for a report.

use crate::text::printable;
use std::fmt::Write;

/// Longer names and values are cut. JSON has them whole.
const MAX_CHARACTERS: usize = 120;

/// A report's text. Whatever goes in comes out printable.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        let _ = writeln!(self.0, "{}", printable(text.as_ref()).trim_end());
    }

    /// A line with an empty one before it.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        if !self.0.is_empty() {
            self.line("");
        }
        self.line(text);
    }

    /// Aligns each column to the right, apart from the last, which holds names of any width.
    pub fn rows<const N: usize>(
        &mut self,
        indent: usize,
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = rows.into_iter().collect();
        let width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..N - 1).map(width).collect();
        for row in &rows {
            let numbers = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:>width$}  "));
            self.line(" ".repeat(indent) + &numbers.collect::<String>() + &row[N - 1]);
        }
    }

    /// The first `top` rows under their column names, and how many more there are.
    pub fn table<const N: usize>(
        &mut self,
        columns: [&str; N],
        rows: impl ExactSizeIterator<Item = [String; N]>,
        top: usize,
    ) {
        let more = rows.len().saturating_sub(top);
        self.rows(2, std::iter::once(columns.map(str::to_owned)).chain(rows.take(top)));
        if more > 0 {
            self.line(format!("  and {} more (see --top)", count(more as u64)));
        }
    }

    pub fn into_text(self) -> String {
        self.0
    }
}

/// To three digits.
pub fn duration(nanos: u64) -> String {
    let (scale, unit) = match nanos {
        ..1_000 => return format!("{nanos} ns"),
        1_000..999_500 => (1e3, "us"),
        999_500..999_500_000 => (1e6, "ms"),
        _ => (1e9, "s"),
    };
    let value = nanos as f64 / scale;
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// An offset into a trace, fine enough to give to `trace cut`.
pub fn moment(nanos: u64) -> String {
    format!("{}.{:06}s", nanos / 1_000_000_000, nanos % 1_000_000_000 / 1000)
}

pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 sample`, `2 samples`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{} {noun}{ending}", count(number))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

pub fn name(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None if text.is_empty() => "(no name)".to_owned(),
        None => text.to_owned(),
    }
}
