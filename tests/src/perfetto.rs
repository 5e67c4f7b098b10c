//! Perfetto's own trace processor, as the independent check of a trace.

use std::path::{Path, PathBuf};
use std::process::Command;

const PROBLEMS: &str = "select name, value from stats where severity != 'info' and value > 0";

/// A trace to query. A test that uses it is marked `#[ignore = "needs Perfetto"]`.
pub struct Perfetto(PathBuf);

impl Perfetto {
    /// Refers to the trace at `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(path.as_ref().to_owned())
    }

    /// Loads the trace once, asserts that Perfetto counted no error or data loss, and returns each
    /// query's rows as lines of CSV. Every query must end in a `select`.
    pub fn rows<const N: usize>(&self, queries: [&str; N]) -> [Vec<String>; N] {
        let tool = concat!(env!("CARGO_MANIFEST_DIR"), "/perfetto/perfetto-query");
        let output = Command::new(tool).arg(&self.0).arg(PROBLEMS).args(queries).output();
        let output = output.expect("perfetto-query needs Node.js 20");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let mut tables =
            text.split("\n\n").map(|table| table.lines().skip(1).map(str::to_owned).collect());
        assert_eq!(tables.next(), Some(Vec::new()), "Perfetto reports problems");
        std::array::from_fn(|_| tables.next().expect("one table for each query"))
    }

    /// Like [`Self::rows`], for queries that each give one integer. Null counts as 0.
    pub fn numbers<const N: usize>(&self, queries: [&str; N]) -> [i64; N] {
        let wrapped = queries.map(|query| match query.rsplit_once(';') {
            Some((setup, last)) => format!("{setup}; select coalesce(({last}), 0) as n"),
            None => format!("select coalesce(({query}), 0) as n"),
        });
        let tables = self.rows(wrapped.each_ref().map(String::as_str));
        tables.map(|rows| rows[0].parse().expect("an integer"))
    }
}
