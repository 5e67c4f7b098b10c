//! Prints the nanoseconds for a wake-up and a poll without dial9, and then with it. Its files go in `dial9/`.

#[path = "../../../tasks/ping_pong.rs"]
mod ping_pong;

use dial9::{Dial9HandleTokioExt, DiskBuffer, TokioAttachOptions};
use ping_pong::wake_and_poll;
use std::time::Duration;
use tokio::runtime::Builder;

fn main() -> std::io::Result<()> {
    let plain = wake_and_poll(&Builder::new_current_thread().build()?, tokio::spawn);
    let files = DiskBuffer::builder().base_path("dial9").max_total_size(4 << 30).build()?;
    let recorder = dial9::recorder(files).build();
    let options = TokioAttachOptions::builder().task_tracking_enabled(true).build();
    let runtime = recorder.handle().attach_tokio_runtime(Builder::new_current_thread(), options)?;
    println!("{plain} {}", wake_and_poll(&runtime, dial9::spawn));
    drop(runtime);
    recorder.graceful_shutdown(Duration::from_secs(5));
    Ok(())
}
