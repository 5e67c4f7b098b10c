//! Serves a few requests through `tracing`. Each learns its status only after its first poll.

use tracing::{field, info_span};
use tracing_subscriber::prelude::*;

fn main() {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    for (route, status) in [("/cart", 200), ("/order", 200), ("/cart", 500), ("/users/{id}", 404)] {
        let request =
            info_span!("request", route, otel.name = format!("GET {route}"), status = field::Empty);
        request.in_scope(|| info_span!("parse").in_scope(|| ()));
        request.record("status", status);
        request.in_scope(|| ());
    }
}
