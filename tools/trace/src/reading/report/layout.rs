//! Lines and tables for a report.

use crate::text::printable;
use crate::units::count;
use fxtrace_analysis::report::{Place, SpanSummary};
use std::fmt::Write;

/// Longer names and values are cut. JSON has them whole.
const MAX_CHARACTERS: usize = 120;

/// A report's text. Control characters in any line are spelled out.
#[derive(Default)]
pub struct Page {
    text: String,
    blocks: Vec<Block>,
}

/// A part of a [`Page`] before it is aligned, for other ways of showing it.
#[derive(Clone)]
pub enum Block {
    Heading(String),
    Line(String),
    Table { columns: Vec<String>, rows: Vec<Vec<String>> },
}

impl Block {
    /// Keeps only the first rows of a table.
    pub fn truncate(&mut self, most: usize) {
        if let Self::Table { rows, .. } = self {
            rows.truncate(most);
        }
    }
}

impl Page {
    pub fn line(&mut self, text: impl AsRef<str>) {
        self.write(text.as_ref());
        self.blocks.push(Block::Line(text.as_ref().to_owned()));
    }

    fn write(&mut self, text: &str) {
        let _ = writeln!(self.text, "{}", printable(text).trim_end());
    }

    /// A line with an empty one before it.
    pub fn heading(&mut self, text: impl AsRef<str>) {
        if !self.text.is_empty() {
            self.write("");
        }
        self.write(text.as_ref());
        self.blocks.push(Block::Heading(text.as_ref().to_owned()));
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
            self.write(&(" ".repeat(indent) + &numbers.collect::<String>() + &row[N - 1]));
        }
        self.blocks.push(Block::Table {
            columns: Vec::new(),
            rows: rows.into_iter().map(Vec::from).collect(),
        });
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
        if let Some(Block::Table { columns, rows }) = self.blocks.last_mut() {
            *columns = rows.remove(0);
        }
        self.more(more);
    }

    /// Says how many rows `--top` left out, if any.
    pub fn more(&mut self, rows: usize) {
        if rows > 0 {
            self.line(format!("  and {} more (see --top)", count(rows as u64)));
        }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn into_blocks(self) -> Vec<Block> {
        self.blocks
    }
}

/// A name or value, cut to fit a line.
pub fn name(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None if text.is_empty() => "(no name)".to_owned(),
        None => text.to_owned(),
    }
}

/// Names the rows of spans, with their programs if there are several.
pub struct SpanTitles {
    has_several_programs: bool,
}

impl SpanTitles {
    pub fn new<'a>(spans: impl IntoIterator<Item = &'a SpanSummary>) -> Self {
        let mut programs = spans.into_iter().map(|span| &span.program);
        let first = programs.next();
        Self { has_several_programs: programs.any(|program| Some(program) != first) }
    }

    pub fn of(&self, span: &SpanSummary) -> String {
        match span.program.as_deref().filter(|_| self.has_several_programs) {
            Some(program) => format!("{}  {}", name(&span.title()), name(program)),
            None => name(&span.title()),
        }
    }
}

/// A thread, with its process unless that is `home`'s.
pub fn place(place: &Place, home: Option<&Place>) -> String {
    let thread = if place.thread.is_empty() { "thread".to_owned() } else { name(&place.thread) };
    let is_implied =
        home.is_some_and(|home| is_same_process(place, home)) || place.thread == place.process;
    let process = if is_implied { String::new() } else { format!(" of {}", name(&place.process)) };
    format!("{thread} ({}){process}", place.tid)
}

/// The kernel gives pids out again, so the names must match too.
pub fn is_same_process(one: &Place, other: &Place) -> bool {
    (one.pid, &one.process) == (other.pid, &other.process)
}
