//! A task that a recording finds even if it hung before the recording began.

use super::await_sites;
use super::description::Description;
use super::future::Task;
use super::waiting::{Recorded, Registration};
use crate::registry::Literal;
use crate::site::ThisThread;
use fxtrace_format::conventions::wakeups::AGE_ARGUMENT;
use fxtrace_format::record::Value;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Records when `future` is polled and woken, and who woke it, so that `trace report` can say why it
/// waited. The `tracing` spans inside it share its wake-ups. It works on any executor.
///
/// If the future is already waiting when a recording starts, it is polled once more to show where. For that,
/// the program gets one thread of the SDK's.
///
/// ```
/// # async fn drain_queue() {}
/// # async fn start() {
/// tokio::spawn(fxtrace::watch(drain_queue()));
/// # }
/// ```
#[track_caller]
#[inline]
pub fn watch<F: IntoFuture>(future: F) -> Watched<F::IntoFuture> {
    let description = Description::Watch(Location::caller());
    let task = match description.site().enabled(ThisThread) {
        Some(on) => on.task_with(&description.values(), None),
        None => Task::unrecorded(description.site()),
    };
    Watched::new(future.into_future(), task, description)
}

pin_project_lite::pin_project! {
    /// A future whose polls and wake-ups are recorded. See [`watch`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Watched<F> {
        // Dropped first, so that a cancelled task outlasts the tasks inside it.
        #[pin]
        future: F,
        watcher: Watcher,
    }
}

struct Watcher {
    task: Task,
    description: Description,
    /// Absent until the future first waits.
    registration: Option<Registration>,
}

impl<F> Watched<F> {
    #[inline(always)]
    pub(crate) fn new(future: F, task: Task, description: Description) -> Self {
        Self { future, watcher: Watcher { task, description, registration: None } }
    }
}

impl Watcher {
    #[inline(never)]
    fn keep_waiting(&mut self, waker: &Waker) {
        let recorded = self.task.wakeups().map(|(task, it)| Recorded { task, sites: it.sites() });
        let recorded = recorded.unwrap_or_default();
        let is_collecting = recorded.sites.is_some();
        let register = || match &self.registration {
            Some(registration) => registration.update(waker, recorded),
            None => self.registration = Some(Registration::new(&self.description, waker, recorded)),
        };
        if is_collecting { await_sites::ignoring(register) } else { register() }
    }
}

impl<F: Future> Future for Watched<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Watcher { task, description, registration } = this.watcher;
        let poll = task.poll(this.future, context, |on| {
            let age = registration.as_ref().map(|it| Value::U64(it.age_ns()));
            on.task_with(&description.values(), age.map(|age| (Literal::inline(AGE_ARGUMENT), age)))
        });
        match poll {
            Poll::Pending if !cfg!(feature = "disabled") => {
                this.watcher.keep_waiting(context.waker())
            }
            _ => *registration = None,
        }
        poll
    }
}
