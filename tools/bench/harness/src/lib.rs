//! What the benchmark suites share.
//!
//! A *suite* is a package in a folder beside this one. Its `main` hands a function to [`Report::run`],
//! which asks [`Report::wants`] before it measures each row.

mod build;
mod os;
mod report;
mod sandbox;

pub use build::{build_binary, is_installed, repository, suites_folder, trace_binary};
pub use os::{is_root, process_cpu, thread_cpu};
pub use report::{Figure, Report, Target, median};
pub use sandbox::{Running, Sandbox, Usage, run};
