//! Watches each request of axum, tonic, hyper or any other tower service.

use crate::site::ThisThread;
use crate::task::description::Description;
use crate::task::description::request::{Request, SITE};
use crate::task::{Task, Watched, waiting};
use fxtrace_format::conventions::wakeups::{TRACEPARENT_ARGUMENT, trace_id_in};
use fxtrace_format::record::{StringRef, Value};
use std::task::{Context, Poll};
use tower_service::Service;

/// Makes each request a task called `http.request`, and does for it what [`watch`](crate::watch) does.
///
/// The task has the request's method, its path without the query, and the trace id from its `traceparent`
/// header. It ends when the response's head is ready. This calls [`init`](crate::init).
///
/// ```
/// # use tower_layer::Layer;
/// # let service = ();
/// let service = fxtrace::tower::layer().layer(service); // or `router.layer(fxtrace::tower::layer())`
/// ```
pub fn layer() -> WatchLayer {
    crate::init();
    waiting::start_listening();
    WatchLayer(())
}

/// See [`layer`].
#[derive(Clone, Copy, Debug)]
pub struct WatchLayer(());

impl<S> tower_layer::Layer<S> for WatchLayer {
    type Service = WatchService<S>;

    fn layer(&self, inner: S) -> WatchService<S> {
        WatchService(inner)
    }
}

/// A service whose requests are watched. See [`layer`].
#[derive(Clone, Copy, Debug)]
pub struct WatchService<S>(S);

impl<S: Service<http::Request<B>>, B> Service<http::Request<B>> for WatchService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Watched<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let (method, path) = (request.method().as_str(), request.uri().path());
        let task = match SITE.enabled(ThisThread) {
            Some(on) => {
                let header = request.headers().get(TRACEPARENT_ARGUMENT);
                let id = header.and_then(|header| trace_id_in(header.as_bytes()));
                let id = id.map(|id| (on.key(2), Value::String(StringRef::Inline(id))));
                on.task_with(&[method, path].map(|text| Value::String(text.into())), id)
            }
            None => Task::unrecorded(&SITE),
        };
        let description = Description::Request(Request::new(method, path));
        Watched::new(self.0.call(request), task, description)
    }
}
