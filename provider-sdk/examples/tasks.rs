//! Traces functions and futures without the `tracing` crate.
//!
//! ```sh
//! cargo build -p fxtrace --features instrument --example tasks
//! trace record -o tasks.fxt -- target/debug/examples/tasks
//! ```

use std::time::Duration;
use tokio::time::sleep;

#[fxtrace::instrument]
fn checksum(page: &[u8]) -> u64 {
    page.iter().map(|byte| u64::from(*byte)).sum()
}

#[fxtrace::instrument("store", "page" => number)]
async fn load(number: u8) -> u64 {
    sleep(Duration::from_millis(number.into())).await;
    checksum(&vec![number; 1 << 20])
}

#[tokio::main]
async fn main() {
    fxtrace::init();
    let both = async { tokio::join!(load(2), load(5)) };
    let sums = tokio::spawn(fxtrace::task!("store", "scan", "pages" => 2).wrap(both)).await;
    println!("{:?}", sums.unwrap());
}
