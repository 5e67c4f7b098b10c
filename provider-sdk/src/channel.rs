//! A queue from one thread to another. `std`'s would add 70 KB to every traced program.

use std::collections::VecDeque;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
}

pub(crate) struct Sender<T>(Arc<Shared<T>>);
pub(crate) struct Receiver<T>(Arc<Shared<T>>);

pub(crate) fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Mutex::new(State { items: VecDeque::new(), is_closed: false });
    let shared = Arc::new(Shared { state, changed: Condvar::new() });
    (Sender(shared.clone()), Receiver(shared))
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Sender<T> {
    /// Gives `item` back if the receiver has gone.
    pub fn send(&self, item: T) -> Result<(), T> {
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(item);
        }
        state.items.push_back(item);
        self.0.changed.notify_one();
        Ok(())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_one();
    }
}

impl<T> Receiver<T> {
    /// The next item, or `None` once the sender has gone.
    pub fn receive(&self) -> Option<T> {
        self.receive_within(Duration::MAX).ok()
    }

    pub fn receive_within(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        let is_idle = |state: &mut State<T>| state.items.is_empty() && !state.is_closed;
        let waited = self.0.changed.wait_timeout_while(self.0.lock(), limit, is_idle);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        state.items.pop_front().ok_or(match state.is_closed {
            true => RecvTimeoutError::Disconnected,
            false => RecvTimeoutError::Timeout,
        })
    }
}

/// Drops what has not been received.
impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let unreceived = std::mem::take(&mut state.items);
        drop(state);
        drop(unreceived);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_outlast_the_sender_but_not_the_receiver() {
        let (sender, receiver) = channel();
        assert_eq!(receiver.receive_within(Duration::ZERO), Err(RecvTimeoutError::Timeout));
        std::thread::spawn(move || (0..3).try_for_each(|item| sender.send(item)));
        assert_eq!(std::iter::from_fn(|| receiver.receive()).collect::<Vec<_>>(), [0, 1, 2]);

        let ((sender, receiver), item) = (channel(), Arc::new(()));
        sender.send(item.clone()).unwrap();
        drop(receiver);
        assert_eq!(Arc::strong_count(&item), 1);
        assert!(sender.send(item).is_err());
    }
}
