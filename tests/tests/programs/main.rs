//! Names and callers in real programs, from many compilers, linkers and runtimes.

mod callers;
mod corpus;
mod debug_formats;
mod identity;
mod jit;
mod lab;
#[allow(dead_code, reason = "the sampling suite uses the rest")]
#[path = "../sampling/support.rs"]
mod support;
mod symbolize;
