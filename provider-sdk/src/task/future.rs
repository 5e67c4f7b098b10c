//! Traces a future without the `tracing` crate.

use super::poll::Label;
use super::running;
use super::state::TaskState;
use crate::clock;
use crate::site::{Enabled, Interned, Off, Site, ThisThread};
use crate::value::Values;
use crate::write::Serials;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A task that has been created, from [`task!`](crate::task). It ends when dropped.
#[must_use = "give it a future with `wrap`"]
pub struct Task {
    site: &'static Site,
    /// Absent until a recording wants the task.
    state: Option<Box<TaskState>>,
}

impl Task {
    /// Makes each poll of `future` a poll of this task.
    pub fn wrap<F: IntoFuture>(self, future: F) -> Traced<F::IntoFuture> {
        Traced { future: future.into_future(), task: self }
    }

    /// A task that is older than the recording is recorded from this poll, without its arguments.
    #[inline]
    fn begin_poll(&mut self) -> Option<Polling<'_>> {
        let on = self.site.enabled(ThisThread)?;
        if self.state.is_none() {
            *self = on.task(Interned, ());
        }
        self.state.as_deref_mut().map(Polling::begin)
    }

    #[inline]
    fn finish(&mut self) {
        if !cfg!(feature = "disabled")
            && let Some(mut state) = self.state.take()
        {
            state.finish();
        }
    }
}

impl Drop for Task {
    #[inline]
    fn drop(&mut self) {
        self.finish();
    }
}

impl Enabled<ThisThread> {
    #[inline(never)]
    pub fn task<const N: usize>(self, _: Interned, values: impl Values<N>) -> Task {
        let mut state = Box::<TaskState>::default();
        for (at, value) in values.get().into_iter().enumerate() {
            state.fields.push(self.key(at), value);
        }
        let label = Label { category: self.category(), name: self.literal_name() };
        state.start(label, running::current(), clock::now());
        Task { site: self.site, state: Some(state) }
    }
}

impl Off<ThisThread> for Task {
    #[inline(always)]
    fn off(_: ThisThread, site: &'static Site) -> Self {
        Self { site, state: None }
    }
}

/// Ends a poll when dropped, so that a poll that panics ends too.
struct Polling<'a>(&'a mut TaskState, Serials);

impl<'a> Polling<'a> {
    fn begin(state: &'a mut TaskState) -> Self {
        running::enter(state.id);
        let serials = state.begin_poll();
        Self(state, serials)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.end_poll(self.1);
        running::leave(self.0.id);
    }
}

pin_project_lite::pin_project! {
    /// A future whose polls are recorded. See [`task!`](crate::task).
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Traced<F> {
        // Dropped first, so that a cancelled task outlasts the tasks inside it.
        #[pin]
        future: F,
        task: Task,
    }
}

impl<F: Future> Future for Traced<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut polling = this.task.begin_poll();
        let poll = this.future.poll(context);
        if let (Poll::Pending, Some(polling)) = (&poll, &mut polling) {
            polling.0.ensure_async_span();
        }
        drop(polling);
        if poll.is_ready() {
            this.task.finish();
        }
        poll
    }
}
