//! `SETUP WIRING`: installs a subscriber, and does the same work once and then again for each line of input.
//!
//! All that the subscriber's layers produce goes to the standard output, with no times or random ids.

mod opentelemetry;
mod setups;
mod spy;
mod work;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [setup, wiring] = &arguments[..] else { panic!("two arguments") };
    let installed = setups::install(setup, wiring);
    let rounds = std::iter::once(()).chain(std::io::stdin().lines().map(drop));
    for (round, ()) in rounds.enumerate() {
        work::run(round);
        if let Some(second) = &installed.second {
            tracing::dispatcher::with_default(second, || work::run(round));
        }
        if let Some(reload) = &installed.reload {
            for filter in ["warn", "debug", "info,noisy=off"] {
                reload(filter);
                work::run(round);
            }
        }
        println!("round {round} done");
    }
}
