//! The API. `/order` is its ordinary request, and each other route causes one kind of incident.

use crate::Outcome;
use crate::server::{self, TRACEPARENT};
use crate::work::{millis, spin};
use axum::http::HeaderMap;
use axum::{Router, extract::State, routing::get};
use deadpool_redis::{Config, Connection, Pool, PoolConfig, Runtime, redis};
use std::collections::HashMap;
use std::hint::black_box;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use tracing::{info_span, instrument};

const CONNECTIONS: usize = 4;

struct App {
    cache: Mutex<HashMap<u64, u64>>,
    config: tokio::sync::Mutex<u64>,
    pool: Pool,
    http: reqwest::Client,
    pricing: String,
    jobs: mpsc::Sender<oneshot::Sender<()>>,
    sessions: Mutex<Vec<Vec<u8>>>,
    waiters: Mutex<Vec<oneshot::Sender<()>>>,
}

type Shared = State<Arc<App>>;

pub async fn run(address: &str, pricing: String, redis: String) -> Outcome {
    let redis = Config { pool: Some(PoolConfig::new(CONNECTIONS)), ..Config::from_url(redis) };
    let (jobs, queue) = mpsc::channel(64);
    tokio::spawn(serve_queue(queue));
    let app = App {
        cache: Mutex::default(),
        config: tokio::sync::Mutex::default(),
        pool: redis.create_pool(Some(Runtime::Tokio1))?,
        http: reqwest::Client::builder().no_proxy().build()?,
        pricing,
        jobs,
        sessions: Mutex::default(),
        waiters: Mutex::default(),
    };
    let router = Router::new()
        .route("/order", get(order))
        .route("/reindex", get(reindex))
        .route("/reload", get(reload))
        .route("/export", get(export))
        .route("/slowquote", get(slow_quote))
        .route("/waitquote", get(waiting_quote))
        .route("/audit", get(audit))
        .route("/auditbg", get(audit_in_background))
        .route("/login", get(login))
        .route("/submit", get(submit))
        .route("/hang", get(hang))
        .route("/churn", get(churn))
        .route("/leak", get(leak))
        .route("/backoff", get(backoff))
        .route("/thumbnail", get(thumbnail))
        .route("/health", get(|| async { "ok" }));
    server::serve(router.with_state(Arc::new(app)), address).await
}

/// The victim of most incidents.
async fn order(State(app): Shared, headers: HeaderMap) -> String {
    cache_lookup(&app);
    read_config(&app).await;
    load_user(&app).await;
    get_quote(&app, &headers, "quote").await;
    render()
}

#[instrument(skip_all)]
fn cache_lookup(app: &App) -> u64 {
    *app.cache.lock().unwrap().entry(1).or_default()
}

#[instrument(skip_all)]
async fn read_config(app: &App) -> u64 {
    *app.config.lock().await
}

#[instrument(skip_all)]
async fn load_user(app: &App) {
    let mut connection = app.pool.get().await.unwrap();
    read_key(&mut connection, "user:1").await;
}

async fn read_key(connection: &mut Connection, key: &str) -> Option<String> {
    redis::cmd("GET").arg(key).query_async(connection).await.unwrap()
}

#[instrument(skip(app, headers))]
async fn get_quote(app: &App, headers: &HeaderMap, kind: &str) -> String {
    let request = app.http.get(format!("http://{}/{kind}", app.pricing));
    let response = request.header(TRACEPARENT, &headers[TRACEPARENT]).send().await.unwrap();
    response.text().await.unwrap()
}

#[instrument]
fn render() -> String {
    spin(Duration::from_micros(100)).to_string()
}

/// Holds a `std` mutex on a blocking thread, so that orders block their workers.
async fn reindex(State(app): Shared) {
    let span = info_span!("rebuild_index");
    let rebuild = move || {
        let _entered = span.enter();
        let _cache = app.cache.lock().unwrap();
        spin(millis(120));
    };
    tokio::task::spawn_blocking(rebuild).await.unwrap();
}

/// Holds a tokio mutex across a slow call.
#[instrument(skip_all)]
async fn reload(State(app): Shared) {
    let _config = app.config.lock().await;
    sleep(millis(150)).await;
}

/// Keeps a pooled connection for long. Four of these empty the pool.
#[instrument(skip_all)]
async fn export(State(app): Shared) {
    let mut connection = app.pool.get().await.unwrap();
    read_key(&mut connection, "orders").await;
    sleep(millis(200)).await;
}

/// The pricing service computes for long.
async fn slow_quote(State(app): Shared, headers: HeaderMap) -> String {
    get_quote(&app, &headers, "slow").await
}

/// The pricing service waits for long.
async fn waiting_quote(State(app): Shared, headers: HeaderMap) -> String {
    get_quote(&app, &headers, "wait").await
}

/// Blocks a worker.
async fn audit() {
    append_audit_log();
}

/// Blocks two workers, in tasks that have no span.
async fn audit_in_background() {
    for _ in 0..2 {
        tokio::spawn(async { append_audit_log() });
    }
}

#[inline(never)]
fn append_audit_log() {
    let mut file = std::fs::File::create("audit.bin").unwrap();
    file.write_all(&[7; 4096]).unwrap();
    file.sync_all().unwrap();
    std::thread::sleep(millis(120));
}

/// Computes in `spawn_blocking`, with no span handed over.
#[instrument]
async fn login() {
    tokio::task::spawn_blocking(hash_password).await.unwrap();
}

#[inline(never)]
fn hash_password() -> u64 {
    black_box(spin(millis(80))) + 1
}

/// Joins a queue that has one consumer.
#[instrument(skip_all)]
async fn submit(State(app): Shared) {
    let (done, when_done) = oneshot::channel();
    app.jobs.send(done).await.unwrap();
    when_done.await.unwrap();
}

async fn serve_queue(mut queue: mpsc::Receiver<oneshot::Sender<()>>) {
    while let Some(done) = queue.recv().await {
        run_job().await;
        let _ = done.send(());
    }
}

#[instrument]
async fn run_job() {
    sleep(millis(20)).await;
}

/// Never answers.
async fn hang(State(app): Shared) {
    load_user(&app).await;
    wait_for_ack(&app).await;
}

#[instrument(skip_all)]
async fn wait_for_ack(app: &App) {
    let (ack, when_acked) = oneshot::channel();
    app.waiters.lock().unwrap().push(ack);
    let _ = when_acked.await;
}

/// Allocates a lot, and frees all of it.
async fn churn() -> String {
    black_box(build_rows()).to_string()
}

#[inline(never)]
fn build_rows() -> usize {
    let rows: Vec<_> = (0..60_000).map(|row| vec![row as u8; 40 + row % 300]).collect();
    black_box(rows.clone()).len()
}

/// Keeps 16 KiB for ever.
async fn leak(State(app): Shared) {
    remember_session(&app);
}

#[inline(never)]
fn remember_session(app: &App) {
    app.sessions.lock().unwrap().push(vec![1; 16 << 10]);
}

/// No incident: this request means to take 100 ms.
#[instrument]
async fn backoff() {
    sleep(millis(100)).await;
}

/// No incident: a busy neighbour that delays others only a little.
#[instrument]
async fn thumbnail() {
    spin(millis(15));
}
