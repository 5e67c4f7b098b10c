//! Futexes that work between processes, and leave `errno` alone.

use rustix::thread::futex;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Sleeps for at most `limit` if `word` holds `value`. It may return early for any reason.
pub fn wait(word: &AtomicU32, value: u32, limit: Duration) {
    let _ = futex::wait(word, futex::Flags::empty(), value, limit.try_into().ok().as_ref());
}

/// Wakes every sleeper, and returns how many there were.
pub fn wake_all(word: &AtomicU32) -> usize {
    futex::wake(word, futex::Flags::empty(), i32::MAX.cast_unsigned()).unwrap_or(0)
}
