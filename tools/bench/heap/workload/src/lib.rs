//! Replaces each of 1,024 live blocks in turn, with sizes from 16 to 256 bytes. `workload.c` does the same.
#![allow(unsafe_code)]

use std::hint::black_box;

const ROUNDS: usize = 9;
const ALLOCATIONS: usize = 2_000_000;

/// Runs on as many threads as the first argument says. Prints a thread's CPU time for one allocation and
/// its free in the median round, and the number of allocations.
pub fn run() {
    let threads: usize =
        std::env::args().nth(1).and_then(|it| it.parse().ok()).expect("a number of threads");
    let timed = || (0..ROUNDS).map(|_| round()).collect::<Vec<_>>();
    let threads: Vec<_> = (0..threads).map(|_| std::thread::spawn(timed)).collect();
    let mut rounds: Vec<_> =
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    rounds.sort_by(f64::total_cmp);
    println!("{} {}", rounds[rounds.len() / 2], rounds.len() * ALLOCATIONS);
}

#[inline(never)]
fn round() -> f64 {
    let (mut live, started_ns) = (vec![Vec::<u8>::new(); 1024], thread_cpu_ns());
    for nth in 0..ALLOCATIONS {
        live[nth % 1024] = black_box(Vec::with_capacity(16 + nth % 16 * 16));
    }
    (thread_cpu_ns() - started_ns) / ALLOCATIONS as f64
}

fn thread_cpu_ns() -> f64 {
    let mut time = libc::timespec::default();
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}
