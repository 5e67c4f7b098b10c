//! `SUBSCRIBER CASE ITERATIONS`: runs one case, and prints one figure.

use std::hint::black_box;
use std::time::Instant;
use tracing::{Instrument, Level, info, info_span};
use tracing_subscriber::{filter::Targets, layer::Identity, prelude::*, registry};

/// The fastest of this many parts counts, as in `worker.c`.
const PARTS: u64 = 10;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [subscriber, case, iterations] = &arguments[..] else { panic!("three arguments") };
    let iterations = iterations.parse().unwrap();
    let mut _flushes_at_exit = None;
    match subscriber.as_str() {
        "none" => fxtrace::init(),
        "registry" => registry().with(Identity::new()).init(),
        "filtered" => registry().with(Targets::new().with_target("another", Level::INFO)).init(),
        "fxtrace" => registry().with(fxtrace::layer()).init(),
        "chrome" => {
            let builder = tracing_chrome::ChromeLayerBuilder::new().include_args(case != "span");
            let (layer, guard) = builder.writer(std::io::sink()).build();
            _flushes_at_exit = Some(guard);
            registry().with(layer).init();
        }
        _ => panic!("no such subscriber"),
    }
    let text = || black_box("hello");
    let figure = match case.as_str() {
        "span" => time(iterations, |_| drop(info_span!("work").entered())),
        "fields" => time(iterations, |n| drop(info_span!("work", n, text = text()).entered())),
        "event" => time(iterations, |n| info!(n, "something happened")),
        "macro" => time(iterations, |_| drop(fxtrace::span!("on", "work"))),
        "macro-arguments" => {
            time(iterations, |n| drop(fxtrace::span!("on", "work", "n" => n, "text" => text())))
        }
        "tasks" => anonymous_mebibytes_after_tasks(iterations),
        _ => panic!("no such case"),
    };
    println!("{figure}");
}

/// Nanoseconds for one iteration.
#[inline(never)]
fn time(iterations: u64, body: impl Fn(u64)) -> f64 {
    let part = |_| {
        let started = Instant::now();
        (0..iterations / PARTS).for_each(|iteration| body(black_box(iteration)));
        started.elapsed().as_nanos() as f64 / (iterations / PARTS) as f64
    };
    (0..PARTS).map(part).fold(f64::INFINITY, f64::min)
}

fn anonymous_mebibytes_after_tasks(tasks: u64) -> f64 {
    const BATCH: u64 = 200;
    let task = |n| tokio::task::yield_now().instrument(info_span!("task", n));
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let batches = runtime.spawn(async move {
        for _ in 0..tasks / BATCH {
            tokio::task::JoinSet::from_iter((0..BATCH).map(task)).join_all().await;
        }
    });
    runtime.block_on(batches).unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<f64>().unwrap() / 1024.0
}
