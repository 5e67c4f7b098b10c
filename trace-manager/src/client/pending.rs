//! A reply that has not come yet.

use super::{Error, lock};
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

type Callback<T> = Box<dyn FnOnce(Result<T, Error>) + Send>;

enum Slot<T> {
    Empty,
    Awaited(Waker),
    Callback(Callback<T>),
    Done(Result<T, Error>),
}

/// The reply to a request that has already been sent. Dropping it cancels nothing.
pub struct Pending<T>(Arc<Mutex<Slot<T>>>);

impl<T: Send + 'static> Pending<T> {
    /// Blocks until the reply comes.
    pub fn wait(self) -> Result<T, Error> {
        self.into_channel().recv().unwrap_or(Err(Error::Disconnected))
    }

    /// Blocks for at most `limit`.
    pub fn wait_for(self, limit: Duration) -> Option<Result<T, Error>> {
        self.into_channel().recv_timeout(limit).ok()
    }

    /// Has the reply passed to `callback`, on the client's own thread, where it must not wait for another.
    pub fn then(self, callback: impl FnOnce(Result<T, Error>) + Send + 'static) {
        let mut slot = lock(&self.0);
        match std::mem::replace(&mut *slot, Slot::Empty) {
            Slot::Done(result) => {
                drop(slot);
                callback(result);
            }
            _ => *slot = Slot::Callback(Box::new(callback)),
        }
    }

    /// A pending reply, and the function that completes it.
    pub(super) fn new() -> (Self, impl FnOnce(Result<T, Error>) + Send) {
        let shared = Arc::new(Mutex::new(Slot::Empty));
        let pending = Self(shared.clone());
        let complete = move |result| {
            let mut slot = lock(&shared);
            match std::mem::replace(&mut *slot, Slot::Empty) {
                Slot::Callback(callback) => {
                    drop(slot);
                    callback(result);
                }
                earlier => {
                    *slot = Slot::Done(result);
                    drop(slot);
                    if let Slot::Awaited(waker) = earlier {
                        waker.wake();
                    }
                }
            }
        };
        (pending, complete)
    }

    pub(crate) fn ready(result: Result<T, Error>) -> Self {
        Self(Arc::new(Mutex::new(Slot::Done(result))))
    }

    pub(crate) fn and_then<U: Send + 'static>(
        self,
        next: impl FnOnce(T) -> Pending<U> + Send + 'static,
    ) -> Pending<U> {
        let (pending, complete) = Pending::new();
        self.then(|result| match result {
            Ok(value) => next(value).then(complete),
            Err(error) => complete(Err(error)),
        });
        pending
    }

    fn into_channel(self) -> mpsc::Receiver<Result<T, Error>> {
        let (sender, receiver) = mpsc::channel();
        self.then(move |result| _ = sender.send(result));
        receiver
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match std::mem::replace(&mut *lock(&self.0), Slot::Awaited(context.waker().clone())) {
            Slot::Done(result) => Poll::Ready(result),
            _ => Poll::Pending,
        }
    }
}
