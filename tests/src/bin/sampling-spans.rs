//! Alternates two spans of 1 ms, each around a function of the same name, and then sleeps in a third.
//!
//! With the argument `requests`, it does that for each line of input.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[inline(always)]
fn spin(mark: u64) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(1) {
        (0..2000).fold(mark, |sum, step| black_box(sum ^ step));
    }
}

#[inline(never)]
fn tick() {
    spin(1);
}

#[inline(never)]
fn tock() {
    spin(2);
}

fn work() {
    for _ in 0..400 {
        let mut span = fxtrace::span!("work", "tick");
        tick();
        span.next("tock");
        tock();
    }
    fxtrace::duration!("work", "nap");
    std::thread::sleep(Duration::from_millis(50));
}

fn main() {
    fxtrace::init();
    if std::env::args().nth(1).is_none() {
        return work();
    }
    println!("ready");
    for _ in std::io::stdin().lines() {
        work();
        println!("done");
    }
}
