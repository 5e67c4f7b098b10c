//! `tasks-worker CASE` prints the nanoseconds for one step without the case's tracing, and then with it.

#[path = "../../ping_pong.rs"]
mod ping_pong;

use ping_pong::{time, wake_and_poll};
use std::convert::Infallible;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;
use tracing::Instrument;

const REQUESTS: u32 = 300_000;

/// A service, and its answer, which is ready at its second poll.
struct Answer(bool);

impl Future for Answer {
    type Output = Result<(), Infallible>;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Self::Output> {
        if black_box(std::mem::replace(&mut self.0, true)) {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }
}

impl Service<http::Request<()>> for Answer {
    type Response = ();
    type Error = Infallible;
    type Future = Self;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<()>) -> Self {
        black_box(request);
        Self(false)
    }
}

/// The nanoseconds for a request that waits once, in a task of tokio's.
fn requests<F: Future>(mut serve: impl FnMut(http::Request<()>) -> F) -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let own_waker = std::future::poll_fn(|context| Poll::Ready(context.waker().clone()));
    let waker = runtime.block_on(runtime.spawn(own_waker)).unwrap();
    let uri = http::Uri::from_static("/orders/12345/items");
    time(REQUESTS, || {
        for _ in 0..REQUESTS {
            let mut request = http::Request::new(());
            *request.uri_mut() = uri.clone();
            let mut response = pin!(serve(request));
            while response.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {}
        }
    })
}

fn main() {
    fxtrace::init();
    let case = std::env::args().nth(1).expect("a case");
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let serve = |request| Answer(false).call(request);
    let plain = match case.as_str() {
        "task" | "watch" => wake_and_poll(&runtime, tokio::spawn),
        _ => requests(serve),
    };
    let traced = match case.as_str() {
        "task" => {
            wake_and_poll(&runtime, |it| tokio::spawn(fxtrace::task!("bench", "task").wrap(it)))
        }
        "watch" => wake_and_poll(&runtime, |it| tokio::spawn(fxtrace::watch(it))),
        "request-watch" => requests(|request| fxtrace::watch(serve(request))),
        "request-tower" => {
            let mut service = fxtrace::tower::layer().layer(Answer(false));
            requests(|request| service.call(request))
        }
        "request-span" => {
            tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
            requests(|request| serve(request).instrument(tracing::info_span!("request")))
        }
        _ => panic!("no case {case}"),
    };
    println!("{plain} {traced}");
}
