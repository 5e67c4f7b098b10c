//! The names of code that a process generates as it runs.

mod perf_map;

pub use perf_map::PerfMap;
