//! Tasks that compute and pass messages on tokio's threads, as a program to profile.

use std::hint::black_box;
use tokio::sync::mpsc;

#[inline(never)]
fn checksum(seed: u64) -> u64 {
    let (mut sum, mut turn) = (seed, 0);
    while turn < 20_000 {
        (sum, turn) = (sum >> 1 ^ turn, turn + 1);
    }
    sum
}

async fn produce(sender: mpsc::Sender<u64>) {
    for seed in 0..20_000 {
        sender.send(checksum(seed)).await.unwrap();
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let (sender, mut receiver) = mpsc::channel(16);
    for sender in [sender.clone(), sender.clone(), sender.clone(), sender] {
        tokio::spawn(produce(sender));
    }
    while let Some(sum) = receiver.recv().await {
        black_box(sum);
    }
}
