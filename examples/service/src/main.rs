//! An axum service with a route for each common cause of a slow request. `docs/tutorial.md` uses it.
//!
//! All that it knows of fxtrace is in `server.rs`.

mod api;
mod load;
mod pricing;
mod server;
mod work;

use std::error::Error;
use std::process::ExitCode;

const USAGE: &str = "usage: service api | pricing | load SECONDS ROUTE:CLIENTS:PAUSE_MS...

The addresses come from API (127.0.0.1:27810), PRICING (127.0.0.1:27811) and
REDIS (redis://127.0.0.1:27812).";

type Outcome = Result<(), Box<dyn Error>>;

#[tokio::main]
async fn main() -> ExitCode {
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let (api, pricing) = (setting("API", "127.0.0.1:27810"), setting("PRICING", "127.0.0.1:27811"));
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["api"] => api::run(&api, pricing, setting("REDIS", "redis://127.0.0.1:27812")).await,
        ["pricing"] => pricing::run(&pricing).await,
        ["load", seconds, groups @ ..] if !groups.is_empty() => {
            load::run(&api, seconds, groups).await
        }
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
