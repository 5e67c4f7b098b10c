//! Writes events to whichever manager there is. Its case `init` says how long `init` took.

use fxtrace_bench_worker::{Round, serve};

fn main() {
    let init = Round::ONCE.time_here(|_| fxtrace::init());
    serve(|case, round| match case {
        "init" => Some(init),
        _ => fxtrace_bench_ours::run(case, round),
    });
}
