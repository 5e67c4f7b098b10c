//! The service that the API calls.

use crate::work::{millis, spin};
use crate::{Outcome, server};
use axum::{Router, routing::get};
use tracing::instrument;

pub async fn run(address: &str) -> Outcome {
    let router = Router::new()
        .route("/quote", get(|| async { "42" }))
        .route("/slow", get(price_model))
        .route("/wait", get(await_market));
    server::serve(router, address).await
}

#[instrument]
async fn price_model() {
    spin(millis(100));
}

#[instrument]
async fn await_market() {
    tokio::time::sleep(millis(100)).await;
}
