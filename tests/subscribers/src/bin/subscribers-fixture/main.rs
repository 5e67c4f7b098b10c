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
    if setup == "late-spans" {
        hide_spans_and_wake_the_sdk();
    }
}

/// Gives the SDK's thread a new list of hidden spans to send, just as `exit` sends one.
fn hide_spans_and_wake_the_sdk() {
    macro_rules! spans {
        ($($nth:literal)*) => { $(tracing::info_span!(target: concat!("noisy::", $nth), "late");)* };
    }
    spans!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
    drop(fxtrace::layer::<tracing_subscriber::Registry>());
}
