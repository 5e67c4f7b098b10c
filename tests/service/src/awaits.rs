//! `awaits-fixture CASE`: a span called `subject` waits in one way. A comment with the case's name marks
//! the line that awaits.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use fxtrace::watch;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::runtime::Builder;
use tokio::sync::{Mutex, broadcast, mpsc, oneshot};
use tokio::time::sleep;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

/// Far longer than a loaded machine delays anything.
const LONG: Duration = Duration::from_millis(1000);
const FOR_EVER: Duration = Duration::from_secs(3600);

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

fn main() {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    let case = std::env::args().nth(1).expect("a case");
    let mut builder = match case.as_str() {
        "smol" => return on_smol(),
        case if case.starts_with("one-thread") => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(2).enable_all().build().unwrap().block_on(async {
        match case.as_str() {
            "timeout" => select_with_timeout(LONG, FOR_EVER).await,
            "in-time" => select_with_timeout(FOR_EVER, LONG).await,
            "unordered" => unordered().await,
            "join" => joined_branches().await,
            "broadcast" => broadcast().await,
            "locks" | "one-thread-locks" => three_locks().await,
            "queue" => queue_for_one_lock().await,
            "one-thread-hog" => hogged().await,
            "spawned" => spawned().await,
            "thread" => plain_thread().await,
            "unwatched" => unwatched().await,
            "hung" => hung().await,
            _ => panic!("no case {case}"),
        }
    });
}

fn spawn(
    span: tracing::Span,
    task: impl Future<Output = ()> + Send + 'static,
) -> tokio::task::JoinHandle<()> {
    tokio::spawn(watch(task.instrument(span)))
}

async fn subject(task: impl Future<Output = ()> + Send + 'static) {
    let announced = async {
        HAS_BEGUN.store(true, Relaxed);
        task.await;
    };
    spawn(info_span!("subject"), announced).await.unwrap();
}

/// Sleeps until `duration` after the subject has begun.
async fn outlast(duration: Duration) {
    while !HAS_BEGUN.load(Relaxed) {
        sleep(LONG / 100).await;
    }
    sleep(duration).await;
}

#[inline(never)]
fn crunch(duration: Duration) {
    let started = Instant::now();
    while started.elapsed() < duration {
        (0..10_000).for_each(|number| _ = std::hint::black_box(number));
    }
}

async fn select_with_timeout(limit: Duration, delay: Duration) {
    let (send, mut receive) = mpsc::channel(1);
    spawn(info_span!("producer"), async move {
        outlast(delay).await;
        let _ = send.send(()).await;
    });
    subject(async move {
        tokio::select! { _ = receive.recv() => {}, () = sleep(limit) => {} } // timeout in-time
    })
    .await;
}

/// Starts a task that takes `lock` and then does `meanwhile`, and returns once it has the lock.
async fn hold(
    span: tracing::Span,
    lock: Arc<Mutex<()>>,
    meanwhile: impl Future<Output = ()> + Send + 'static,
) {
    let (has_it, when_held) = oneshot::channel();
    spawn(span, async move {
        let _held = lock.lock().await;
        has_it.send(()).unwrap();
        meanwhile.await;
    });
    when_held.await.unwrap();
}

async fn pass(lock: Arc<Mutex<()>>) {
    drop(lock.lock().await); // queue join
}

async fn unordered() {
    let lock = Arc::new(Mutex::new(()));
    hold(info_span!("holder"), lock.clone(), outlast(LONG)).await;
    subject(async move {
        let part = async |nth: u64| match nth {
            7 => drop(lock.lock().await),
            _ => sleep(Duration::from_millis(nth)).await,
        };
        let mut parts: FuturesUnordered<_> = (0..10).map(part).collect();
        while parts.next().await.is_some() {} // unordered
    })
    .await;
}

/// The other branch's timer polls the subject too.
async fn joined_branches() {
    let lock = Arc::new(Mutex::new(()));
    hold(info_span!("holder"), lock.clone(), outlast(3 * LONG)).await;
    let both = async move {
        HAS_BEGUN.store(true, Relaxed);
        let other = sleep(LONG * 2).instrument(info_span!("other"));
        tokio::join!(other, pass(lock).instrument(info_span!("subject")));
    };
    tokio::spawn(watch(both)).await.unwrap();
}

async fn broadcast() {
    let (send, mut receive) = broadcast::channel(1);
    for mut other in [send.subscribe(), send.subscribe()] {
        spawn(info_span!("listener"), async move { other.recv().await.unwrap() });
    }
    spawn(info_span!("publisher"), async move {
        outlast(LONG).await;
        send.send(()).unwrap();
    });
    subject(async move { receive.recv().await.unwrap() }).await; // broadcast
}

async fn three_locks() {
    let [first, second, third] = <[Arc<Mutex<()>>; 3]>::default();
    hold(info_span!("last"), third.clone(), outlast(LONG)).await;
    hold(info_span!("middle"), second.clone(), async move { drop(third.lock().await) }).await;
    hold(info_span!("nearest"), first.clone(), async move { drop(second.lock().await) }).await;
    subject(async move { drop(first.lock().await) }).await; // locks one-thread-locks
}

async fn queue_for_one_lock() {
    let lock = Arc::new(Mutex::new(()));
    hold(info_span!("holder"), lock.clone(), outlast(LONG)).await;
    for _ in 0..20 {
        spawn(info_span!("bystander"), pass(lock.clone()));
    }
    sleep(LONG / 20).await;
    subject(pass(lock)).await;
}

/// A task with no span computes while the subject is ready.
async fn hogged() {
    let (send, receive) = oneshot::channel();
    let waiting = spawn(info_span!("subject"), async move { receive.await.unwrap() });
    tokio::spawn(async move {
        send.send(()).unwrap();
        crunch(LONG);
    });
    waiting.await.unwrap();
}

#[fxtrace::instrument]
async fn fetch() {
    sleep(LONG).await;
}

async fn spawned() {
    subject(async {
        let _quick = spawn(info_span!("quick"), sleep(LONG / 2));
        tokio::spawn(watch(fetch())).await.unwrap(); // spawned
    })
    .await;
}

async fn plain_thread() {
    let (send, receive) = oneshot::channel();
    std::thread::spawn(move || {
        while !HAS_BEGUN.load(Relaxed) {
            crunch(LONG / 100);
        }
        crunch(LONG);
        send.send(()).unwrap();
    });
    subject(async move { receive.await.unwrap() }).await; // thread
}

/// A sleep that ends just after a long poll of another task, with no wake-ups recorded.
async fn unwatched() {
    for _ in 0..2 {
        tokio::spawn(async {
            sleep(LONG / 3).await;
            info_span!("neighbour").in_scope(|| crunch(LONG * 2 / 3));
        });
    }
    tokio::spawn(sleep(LONG).instrument(info_span!("subject"))).await.unwrap();
}

/// Says "ready" once the future has waited for a while, and ends with its input.
async fn hung() {
    let (_send, receive) = oneshot::channel::<()>();
    tokio::spawn(watch(async move {
        let _ = receive.await; // hung
    }));
    sleep(LONG * 3 / 2).await;
    println!("ready");
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

fn on_smol() {
    let (executor, lock) = (async_executor::Executor::new(), Arc::new(async_lock::Mutex::new(())));
    let held = lock.try_lock_arc().unwrap();
    let holder = fxtrace::task!("test", "holder").wrap(async move {
        async_io::Timer::after(LONG).await;
        drop(held);
    });
    executor.spawn(holder).detach();
    let subject = fxtrace::task!("test", "subject").wrap(async move {
        drop(lock.lock().await); // smol
    });
    async_io::block_on(executor.run(executor.spawn(subject)));
}
