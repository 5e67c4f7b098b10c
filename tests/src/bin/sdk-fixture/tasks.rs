//! Async programs.

use crate::layer::install;
use std::fmt::Display;
use std::future::pending;
use std::pin::Pin;
use std::task::{Context, Waker};
use tokio::runtime::Builder;
use tokio::task::yield_now;
use tracing::{Instrument, info_span};

fn poll_once(future: Pin<&mut impl Future>) {
    let _ = future.poll(&mut Context::from_waker(Waker::noop()));
}

#[tracing::instrument]
async fn step(yields: u32) {
    for _ in 0..yields {
        yield_now().await;
    }
}

#[tracing::instrument]
async fn request(number: u32) {
    tokio::join!(step(1), step(3));
    tokio::spawn(step(2).instrument(info_span!("spawned"))).await.unwrap();
    tokio::select! {
        biased;
        () = pending().instrument(info_span!("cancelled")) => {}
        () = step(1) => {}
    }
}

pub fn tokio_patterns() {
    install();
    Builder::new_multi_thread().worker_threads(3).build().unwrap().block_on(async {
        let mut tasks = tokio::task::JoinSet::from_iter((0..50).map(request));
        for _ in 0..50 {
            tasks.spawn(async {
                let span = info_span!("held");
                let _guard = span.enter();
                for _ in 0..5 {
                    yield_now().await;
                }
            });
        }
        tasks.join_all().await;
    });
}

/// The guard is entered on the main thread and dropped on another.
pub fn guard_across_await() {
    install();
    let mut future = Box::pin(async {
        let span = info_span!("held");
        let _guard = span.enter();
        yield_now().await;
    });
    poll_once(future.as_mut());
    let finish = move || {
        info_span!("elsewhere").in_scope(|| poll_once(future.as_mut()));
        fxtrace::instant!("mark", "finished");
    };
    std::thread::spawn(finish).join().unwrap();
    info_span!("next").in_scope(|| {});
}

/// Polls a task once, and never again.
pub fn hung() {
    install();
    wait_for_recording();
    let mut future = Box::pin(pending::<()>().instrument(info_span!("request")));
    poll_once(future.as_mut());
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// Leaves two spans waiting whose call sites gave no sign that they would.
pub fn waiting() {
    install();
    wait_for_recording();
    let mut future = Box::pin(pending::<()>().instrument(info_span!("first future")));
    poll_once(future.as_mut());
    let new = || info_span!("usually brief");
    (0..100).for_each(|_| new().in_scope(|| {}));
    let span = new();
    span.in_scope(|| {});
    println!("waiting");
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// Is killed while its second request waits.
pub fn killed() {
    install();
    let request = || Box::pin(pending::<()>().instrument(info_span!("request")));
    poll_once(request().as_mut());
    let mut waiting = request();
    poll_once(waiting.as_mut());
    // SAFETY: it only sends a signal.
    unsafe { libc::raise(libc::SIGKILL) };
}

fn wait_for_recording() {
    crate::wait_until(|| !info_span!("probe").is_disabled());
}

/// Prints the heap's size after a tenth of its tasks, and after all.
pub fn many() {
    install();
    Builder::new_multi_thread().worker_threads(2).build().unwrap().block_on(async {
        for batches in [100, 900] {
            for _ in 0..batches {
                tokio::task::JoinSet::from_iter((0..200).map(|_| step(1))).join_all().await;
            }
            println!("{}", crate::allocator::live_bytes());
        }
    });
}

struct Store(u32);

impl Store {
    #[fxtrace::instrument("store", "key" => key, "size" => self.0)]
    async fn get(&self, key: &str) -> Result<Box<dyn Display>, std::num::ParseIntError> {
        yield_now().await;
        if key.is_empty() {
            return Ok(Box::new("nothing"));
        }
        Ok(Box::new(parse(key)?))
    }

    /// What `async-trait` turns an async method into.
    #[fxtrace::instrument("store", "boxed method")]
    fn boxed(&self) -> Pin<Box<dyn Future<Output = u32> + '_>> {
        Box::pin(async move { self.0 })
    }
}

#[fxtrace::instrument("text" => text)]
fn parse(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.parse()
}

#[fxtrace::instrument("store")]
async fn keys() -> impl Iterator<Item = &'static str> {
    ["7"].into_iter()
}

pub fn instrumented() {
    install();
    let work = async {
        let store = Store(3);
        let key = keys().await.next().unwrap();
        println!("{} {}", store.get(key).await.unwrap(), store.boxed().await);
        poll_once(std::pin::pin!(fxtrace::task!("store", "cancelled").wrap(pending::<()>())));
        info_span!("through tracing").in_scope(|| {});
    };
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(fxtrace::task!("store", "all", "jobs" => 4).wrap(work));
}
