//! Logs, trace ids and the listening socket, for both servers.

use crate::Outcome;
use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::middleware::map_request;
use std::hash::{BuildHasher, RandomState};
use tower_http::trace::TraceLayer;
use tracing::{Span, info, info_span};
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

/// The W3C header that carries a request's trace id from one service to the next.
pub const TRACEPARENT: &str = "traceparent";

pub async fn serve(router: Router, address: &str) -> Outcome {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    let logs = tracing_subscriber::registry().with(filter).with(fmt::layer());
    fxtrace::subscriber(logs).init();

    let router = router
        .layer(TraceLayer::new_for_http().make_span_with(request_span))
        .layer(fxtrace::tower::layer())
        .layer(map_request(ensure_trace_id));

    let listener = tokio::net::TcpListener::bind(address).await?;
    info!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, router).await?)
}

fn request_span(request: &Request) -> Span {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    info_span!("request", method = %request.method(), route)
}

/// Starts a trace for a request that comes without one, as a proxy or OpenTelemetry would.
async fn ensure_trace_id(mut request: Request) -> Request {
    request.headers_mut().entry(TRACEPARENT).or_insert_with(|| {
        let [high, low, parent] = [0, 1, 2].map(|nth| RandomState::new().hash_one(nth));
        let header = format!("00-{high:016x}{low:016x}-{parent:016x}-01");
        header.try_into().expect("hex digits are valid in a header")
    });
    request
}
