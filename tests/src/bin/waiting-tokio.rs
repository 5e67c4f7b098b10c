//! A tokio program with no spans, which blocks in the way that its argument names until its input ends.

use std::io::Read;
use std::time::Duration;

#[inline(never)]
fn await_input() {
    println!("ready");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[inline(never)]
fn append_audit_log() {
    // More stack than a CPU sample copies.
    let buffer = std::hint::black_box([0u8; 48 << 10]);
    std::thread::sleep(Duration::from_millis(300));
    std::hint::black_box(&buffer);
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let task = match std::env::args().nth(1).as_deref() {
        Some("hang") => tokio::spawn(async { await_input() }),
        Some("once") => tokio::spawn(async { append_audit_log() }),
        _ => tokio::spawn(async {
            tokio::task::spawn_blocking(append_audit_log).await.unwrap();
            tokio::task::block_in_place(append_audit_log);
        }),
    };
    task.await.unwrap();
}
