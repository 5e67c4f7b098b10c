//! Stands in for the example's module of this name, with each tracer's own set-up.

use crate::{Outcome, tracer};
use axum::Router;
use axum::extract::{MatchedPath, Request};
use dial9_utils::tracing_layer::Dial9TracingLayer;
use tower_http::trace::TraceLayer;
use tracing::{Span, info_span};
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

pub const TRACEPARENT: &str = "traceparent";

pub async fn serve(router: Router, address: &str) -> Outcome {
    let logs = tracing_subscriber::registry().with(EnvFilter::new("info")).with(fmt::layer());
    let router = router.layer(TraceLayer::new_for_http().make_span_with(request_span));
    let listener = tokio::net::TcpListener::bind(address).await?;
    match tracer().as_str() {
        "fxtrace" => {
            fxtrace::subscriber(logs).init();
            axum::serve(listener, router.layer(fxtrace::tower::layer())).await?
        }
        "dial9" => {
            logs.with(Dial9TracingLayer::new()).init();
            let serve =
                dial9_utils::dial9_axum::axum_0_8::serve(listener, router.into_make_service());
            serve.with_executor(|future| drop(dial9::spawn(future))).await?
        }
        _ => {
            logs.init();
            axum::serve(listener, router).await?
        }
    }
    Ok(())
}

fn request_span(request: &Request) -> Span {
    let route = request.extensions().get::<MatchedPath>().map(MatchedPath::as_str);
    info_span!("request", method = %request.method(), route)
}
