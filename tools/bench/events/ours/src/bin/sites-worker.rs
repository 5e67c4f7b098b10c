//! Writes spans from 5,000 call sites in turn, each in a function of its own and with its own name.

use fxtrace_bench_worker::{serve, ticks};
use std::hint::black_box;

include!(concat!(env!("OUT_DIR"), "/sites.rs"));

/// The floor of one such function. Its number keeps the compiler from merging it with the others.
fn read_clock_twice<const SITE: usize>() {
    black_box(ticks());
    black_box((ticks(), SITE));
}

fn main() {
    fxtrace::init();
    serve(|case, round| {
        let functions = match case {
            "sites" => &TRACED,
            "floor" => &FLOORS,
            _ => return None,
        };
        let mut functions = functions.iter().cycle();
        Some(round.time_here(|_| functions.next().into_iter().for_each(|function| function())))
    });
}
