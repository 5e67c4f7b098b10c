//! Clients that call the API in a loop, and say how long it took.

use crate::Outcome;
use crate::work::millis;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Each of `groups` is `ROUTE:CLIENTS:PAUSE_MS`.
pub async fn run(api: &str, seconds: &str, groups: &[&str]) -> Outcome {
    let end = Instant::now() + Duration::try_from_secs_f64(seconds.parse()?)?;
    let mut started = Vec::new();
    for group in groups {
        let [route, clients, pause] = group.split(':').collect::<Vec<_>>()[..] else {
            return Err(format!("expected ROUTE:CLIENTS:PAUSE_MS, not {group}").into());
        };
        let (url, pause) = (format!("http://{api}/{route}"), millis(pause.parse()?));
        let clients = (0..clients.parse::<u32>()?).map(|_| call_until(end, url.clone(), pause));
        started.push((route, clients.collect::<JoinSet<_>>()));
    }
    for (route, clients) in started {
        let times: Result<Vec<_>, _> = clients.join_all().await.into_iter().collect();
        let mut times = times?.concat();
        times.sort();
        if let Some(longest) = times.last() {
            let [p50, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
            let count = times.len();
            println!("/{route}: {count} requests, p50 {p50:.1?}, p99 {p99:.1?}, max {longest:.1?}");
        }
    }
    Ok(())
}

async fn call_until(end: Instant, url: String, pause: Duration) -> reqwest::Result<Vec<Duration>> {
    let client = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build()?;
    let mut times = Vec::new();
    while times.is_empty() || Instant::now() < end {
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let started = Instant::now();
        client.get(&url).send().await?.error_for_status()?.bytes().await?;
        times.push(started.elapsed());
    }
    Ok(times)
}
