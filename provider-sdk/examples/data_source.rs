//! A data source that dumps a cache's state into each recording that asks for it.
//!
//! `trace record --data-source 'cache={"detail":true}' -- target/debug/examples/data_source`

use fxtrace::{DataSource, Instance, Setup, StopToken, Track};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

static CACHE: Mutex<BTreeMap<u64, u64>> = Mutex::new(BTreeMap::new());

struct CacheState {
    track: Track,
    has_detail: bool,
}

impl CacheState {
    fn dump(&self) {
        for (key, hits) in CACHE.lock().unwrap().iter().filter(|_| self.has_detail) {
            fxtrace::instant!(on: self.track, "cache", "entry", "key" => key, "hits" => hits);
        }
    }
}

impl Instance for CacheState {
    fn start(&mut self) {
        self.dump();
    }

    fn tick(&mut self) -> Option<Duration> {
        fxtrace::counter!(on: self.track, "cache", "cache", "entries" => CACHE.lock().unwrap().len());
        Some(Duration::from_millis(20))
    }

    /// The first dump may have left a circular buffer, or be in an earlier file.
    fn clear_incremental_state(&mut self) {
        self.dump();
    }

    fn stop(&mut self, done: StopToken) {
        self.dump();
        done.finish();
    }
}

fn main() {
    fxtrace::init();
    let set_up = |setup: Setup| CacheState {
        has_detail: setup.config.contains(r#""detail":true"#),
        track: setup.track,
    };
    DataSource::new("cache", set_up).register();

    for request in 0..500u64 {
        fxtrace::duration!("app", "request");
        *CACHE.lock().unwrap().entry(request * request % 97).or_default() += 1;
        std::thread::sleep(Duration::from_millis(1));
    }
}
