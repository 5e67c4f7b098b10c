//! Reads the clock as often as a case must, and does nothing else.

use fxtrace_bench_worker::{Round, Timing, serve, ticks};
use std::hint::black_box;

fn read_clock<const TIMES: usize>(round: Round) -> Timing {
    round.time(|_| (0..TIMES).for_each(|_| _ = black_box(ticks())))
}

fn main() {
    serve(|case, round| {
        Some(match case {
            "off" => read_clock::<0>(round),
            "phases" | "instant" | "counter" => read_clock::<1>(round),
            "span" | "arguments" | "async" | "name" | "long" => read_clock::<2>(round),
            "flow" => read_clock::<4>(round),
            "tail" => round.time_tail(|_| _ = black_box(ticks())),
            _ => return None,
        })
    });
}
