//! The cases, written with fxtrace.

use fxtrace::{async_span, counter, duration, flow_begin, flow_end, instant, span};
use fxtrace_bench_worker::{Round, Timing, long_text, short_text};

/// Runs one round of `case`.
pub fn run(case: &str, round: Round) -> Option<Timing> {
    Some(match case {
        "off" => round.time(|_| {
            duration!("off", "work");
        }),
        "span" => round.time(|_| {
            duration!("on", "work");
        }),
        "arguments" => round.time(|n| {
            duration!("on", "work", "n" => n, "text" => short_text());
        }),
        "phases" => {
            let mut span = span!("on", "first");
            round.time_here(|_| span.next("phase"))
        }
        "instant" => round.time(|_| instant!("on", "tick")),
        "counter" => round.time(|n| counter!("on", "heap", "bytes" => n)),
        "flow" => round.time(|_| {
            duration!("on", "work");
            let id = fxtrace::new_id();
            flow_begin!("on", "call", id);
            flow_end!("on", "call", id);
        }),
        "async" => round.time(|_| drop(async_span!("on", "request"))),
        "name" => round.time(|_| {
            duration!("on", short_text());
        }),
        "long" => {
            let text = long_text();
            round.time(|_| {
                duration!("on", "work", "text" => text);
            })
        }
        "tail" => round.time_tail(|_| instant!("on", "tick")),
        _ => return None,
    })
}
