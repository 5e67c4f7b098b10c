//! The queues between the profiler's threads, and the cap on what they hold.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

/// A queue that either side can close, which frees what it holds even if the other side is stuck.
pub struct Queue<T> {
    /// `None` once closed.
    items: Mutex<Option<VecDeque<T>>>,
    changed: Condvar,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { items: Mutex::new(Some(VecDeque::new())), changed: Condvar::new() }
    }
}

impl<T> Queue<T> {
    /// Adds `item`, or drops it if the queue is closed.
    pub fn push(&self, item: T) {
        if let Some(items) = &mut *self.items.lock().unwrap() {
            items.push_back(item);
        }
        self.changed.notify_one();
    }

    pub fn close(&self) {
        self.items.lock().unwrap().take();
        self.changed.notify_one();
    }

    /// Dropping the consumer, as a panic does, closes the queue.
    pub fn consume(&self) -> Consumer<'_, T> {
        Consumer(self)
    }
}

/// Waits for each item in turn.
pub struct Consumer<'a, T>(&'a Queue<T>);

impl<T> Consumer<'_, T> {
    /// Whether `timeout` passes with the queue open and empty.
    pub fn stays_empty_for(&self, timeout: Duration) -> bool {
        let items = self.0.items.lock().unwrap();
        self.0.changed.wait_timeout_while(items, timeout, is_empty).unwrap().1.timed_out()
    }
}

fn is_empty<T>(items: &mut Option<VecDeque<T>>) -> bool {
    items.as_ref().is_some_and(VecDeque::is_empty)
}

impl<T> Iterator for Consumer<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let mut items = self.0.changed.wait_while(self.0.items.lock().unwrap(), is_empty).unwrap();
        items.as_mut()?.pop_front()
    }
}

impl<T> Drop for Consumer<'_, T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Counts the bytes in flight. The count guards no other memory, so its accesses are relaxed.
#[derive(Clone)]
pub struct Budget {
    pub cap: usize,
    used: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(cap: usize) -> Self {
        Self { cap, used: Arc::default() }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// Counts `bytes` until the result is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Charge { bytes, used: self.used.clone() }
    }
}

/// Bytes that count against a [`Budget`] until this is dropped.
pub struct Charge {
    bytes: usize,
    used: Arc<AtomicUsize>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Empties `list`, and leaves it room for as many items again, which saves growing step by step.
pub fn take_contents<T>(list: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(list, Vec::with_capacity(list.len() + list.len() / 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closing_frees_what_waits_and_what_comes_later() {
        let (budget, queue) = (Budget::new(100), Queue::default());
        queue.push(budget.charge(30));
        queue.push(budget.charge(40));
        let mut consumer = queue.consume();
        drop(consumer.next());
        assert_eq!(budget.used(), 40);
        queue.close();
        queue.push(budget.charge(5));
        assert_eq!(budget.used(), 0);
        assert!(consumer.next().is_none());
    }
}
