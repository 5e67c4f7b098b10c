//! A tokio program that already uses `tracing`, with its log beside the recording.
//!
//! ```sh
//! cargo build -p fxtrace --features tracing --example tokio_tracing
//! RUST_LOG=warn trace record --level debug -o tokio.fxt -- target/debug/examples/tokio_tracing
//! ```

use std::time::Duration;
use tokio::time::{sleep, timeout};
use tracing::{Span, field::Empty, instrument};
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

#[instrument(level = "debug")]
fn render(rows: u64) -> usize {
    (0..rows * 1000).map(|cell| cell.to_string().len()).sum()
}

#[instrument(fields(rows = Empty))]
async fn query(table: &str, milliseconds: u64) -> u64 {
    sleep(Duration::from_millis(milliseconds)).await;
    let rows = milliseconds * 3;
    Span::current().record("rows", rows);
    rows
}

#[instrument]
async fn request(user: u64) {
    let slow = timeout(Duration::from_millis(8), query("orders", user * 3));
    match tokio::join!(query("users", 2), slow) {
        (users, Ok(orders)) => tracing::info!(bytes = render(users + orders), "served"),
        (_, Err(error)) => tracing::warn!(%error, "gave up on the orders"),
    }
}

#[tokio::main]
async fn main() {
    let logs =
        tracing_subscriber::registry().with(EnvFilter::from_default_env()).with(fmt::layer());
    fxtrace::subscriber(logs).init();
    tokio::task::JoinSet::from_iter((1..=4).map(request)).join_all().await;
}
