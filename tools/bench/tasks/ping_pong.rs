//! Two tasks that wake each other. The workers of fxtrace and of dial9 both include this file.

use std::pin::Pin;
use std::time::Instant;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const POLLS: u32 = 400_000;
const ROUNDS: usize = 7;

pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The nanoseconds for each of the `count` steps of `round`, in its median round.
pub fn time(count: u32, mut round: impl FnMut()) -> f64 {
    let mut times = [(); ROUNDS].map(|()| {
        let started = Instant::now();
        round();
        started.elapsed()
    });
    times.sort();
    times[ROUNDS / 2].as_nanos() as f64 / f64::from(count)
}

/// The nanoseconds for one wake-up and the poll that follows it.
pub fn wake_and_poll(runtime: &Runtime, spawn: fn(Task) -> JoinHandle<()>) -> f64 {
    time(POLLS, || {
        runtime.block_on(async {
            let ((ping, mut pinged), (pong, mut ponged)) = (mpsc::channel(1), mpsc::channel(1));
            let echo = spawn(Box::pin(async move {
                while let Some(()) = pinged.recv().await {
                    pong.send(()).await.unwrap();
                }
            }));
            let caller = spawn(Box::pin(async move {
                for _ in 0..POLLS / 2 {
                    ping.send(()).await.unwrap();
                    ponged.recv().await.unwrap();
                }
            }));
            caller.await.unwrap();
            echo.await.unwrap();
        });
    })
}
