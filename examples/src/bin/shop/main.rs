//! A tokio service that gets its prices from a C++ helper. Four of its 100,000 requests are slow,
//! each for another reason. `docs/analysis.md` shows how to catch and explain them.
//!
//! It has one worker and one client, so that each slow request has exactly one cause.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Notify;
use tracing::instrument;
use tracing_subscriber::prelude::*;

const REQUESTS: u64 = 100_000;
const HUGE_BASKET: u64 = 20_000;
const SLOW_DISK: u64 = 40_000;
const FULL_CACHE: u64 = 60_000;
const STALE_RATES: u64 = 80_000;
const SLOW: Duration = Duration::from_millis(100);

struct Shop {
    to_pricer: ChildStdin,
    from_pricer: ChildStdout,
    cache_is_full: Arc<Notify>,
}

impl Shop {
    #[instrument(skip(self))]
    async fn request(&mut self, id: u64) -> io::Result<u64> {
        let item = validate(id);
        if id == FULL_CACHE {
            self.cache_is_full.notify_one();
            tokio::task::yield_now().await;
        }
        let price = self.price(item, id == STALE_RATES).await?;
        write_journal(id);
        Ok(price)
    }

    /// The flow's id travels with the question, which ties the helper's work to this request.
    #[instrument(skip_all)]
    async fn price(&mut self, item: u64, needs_new_rates: bool) -> io::Result<u64> {
        let flow = fxtrace::new_id();
        fxtrace::flow_begin!("shop", "quote", flow);
        let question = [flow, item, needs_new_rates.into()].map(u64::to_le_bytes);
        self.to_pricer.write_all(question.as_flattened()).await?;
        let price = self.from_pricer.read_u64_le().await?;
        fxtrace::flow_end!("shop", "quote", flow);
        Ok(price)
    }
}

#[instrument(skip_all)]
fn validate(id: u64) -> u64 {
    checksum(id, if id == HUGE_BASKET { SLOW } else { Duration::ZERO }) % 1000
}

/// The sleep stands for a blocking call in async code.
#[instrument(skip_all)]
fn write_journal(id: u64) {
    if id == SLOW_DISK {
        std::thread::sleep(SLOW);
    }
}

/// Never yields, so every other task on its worker waits.
#[instrument]
fn compact_cache() {
    std::hint::black_box(checksum(0, SLOW));
}

#[inline(never)]
fn checksum(mut sum: u64, at_least: Duration) -> u64 {
    let started = Instant::now();
    loop {
        for _ in 0..2000 {
            sum = (sum ^ sum >> 29).wrapping_mul(0x2545_f491_4f6c_dd1d).wrapping_add(1);
        }
        if started.elapsed() >= at_least {
            return sum;
        }
    }
}

#[tokio::main(worker_threads = 1)]
async fn main() -> io::Result<()> {
    tracing_subscriber::registry().with(fxtrace::layer()).init();
    let helper =
        std::env::args_os().nth(1).ok_or_else(|| io::Error::other("usage: shop PATH-OF-PRICER"))?;
    let mut pricer = Command::new(helper).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (to_pricer, from_pricer) =
        pricer.stdin.take().zip(pricer.stdout.take()).expect("both are piped");
    let cache_is_full = Arc::new(Notify::new());
    let mut shop = Shop { to_pricer, from_pricer, cache_is_full: cache_is_full.clone() };
    tokio::spawn(async move {
        cache_is_full.notified().await;
        compact_cache();
    });
    let client = tokio::spawn(fxtrace::watch(async move {
        let mut takings = 0;
        for id in 1..=REQUESTS {
            takings += shop.request(id).await?;
        }
        io::Result::Ok(takings)
    }));
    println!("served {REQUESTS} requests for {} cents", client.await??);
    pricer.wait().await.map(drop)
}
