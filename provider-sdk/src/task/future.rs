//! Traces a future without the `tracing` crate.

use super::poll::Label;
use super::running;
use super::state::TaskState;
use super::wakeups::Wakeups;
use crate::clock;
use crate::registry::Literal;
use crate::site::{Enabled, Interned, Off, Site, ThisThread};
use crate::value::Values;
use crate::write::Serials;
use fxtrace_format::record::Value;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A task that has been created, from [`task!`](crate::task). It ends when dropped.
#[must_use = "give it a future with `wrap`"]
pub struct Task {
    site: &'static Site,
    /// Absent until a recording wants the task.
    recorded: Option<Box<RecordedTask>>,
}

struct RecordedTask {
    state: TaskState,
    wakeups: Wakeups,
}

impl Task {
    /// Makes each poll of `future` a poll of this task.
    pub fn wrap<F: IntoFuture>(self, future: F) -> Traced<F::IntoFuture> {
        Traced { future: future.into_future(), task: self }
    }

    #[inline(always)]
    pub(crate) fn unrecorded(site: &'static Site) -> Self {
        Self { site, recorded: None }
    }

    /// The task's id and wake-ups, once a recording has wanted it.
    #[inline(always)]
    pub(super) fn wakeups(&self) -> Option<(u64, &Wakeups)> {
        self.recorded.as_ref().map(|it| (it.state.id, &it.wakeups))
    }

    /// Polls `future` as this task. A task that is older than the recording is made by `start_late`.
    #[inline(always)]
    pub(super) fn poll<F: Future>(
        &mut self,
        future: Pin<&mut F>,
        context: &mut Context<'_>,
        start_late: impl FnOnce(Enabled<ThisThread>) -> Self,
    ) -> Poll<F::Output> {
        let recorded = self.site.enabled(ThisThread).and_then(|on| {
            if self.recorded.is_none() {
                *self = start_late(on);
            }
            self.recorded.as_deref_mut()
        });
        let poll = match recorded {
            Some(RecordedTask { state, wakeups }) => {
                let polling = Polling::begin(state);
                let poll = wakeups.poll(context.waker(), |context| future.poll(context));
                if poll.is_pending() {
                    polling.0.ensure_async_span();
                }
                poll
            }
            None => future.poll(context),
        };
        if poll.is_ready() {
            self.finish();
        }
        poll
    }

    #[inline]
    fn finish(&mut self) {
        if !cfg!(feature = "disabled")
            && let Some(mut recorded) = self.recorded.take()
        {
            recorded.wakeups.end_wait();
            recorded.state.finish();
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
        self.task_with(&values.get(), None)
    }

    /// A task with `values` for the site's first keys, and perhaps one more field.
    #[inline(never)]
    pub(crate) fn task_with(self, values: &[Value], more: Option<(Literal, Value)>) -> Task {
        let mut state = TaskState::default();
        let fields = values.iter().enumerate().map(|(at, value)| (self.key(at), *value));
        fields.chain(more).for_each(|(key, value)| state.fields.push(key, value));
        let label = Label { category: self.category(), name: self.literal_name() };
        state.start(label, running::current(), clock::now());
        let wakeups = Wakeups::new(state.id, label.category);
        Task { site: self.site, recorded: Some(Box::new(RecordedTask { state, wakeups })) }
    }
}

impl Off<ThisThread> for Task {
    #[inline(always)]
    fn off(_: ThisThread, site: &'static Site) -> Self {
        Self::unrecorded(site)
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
    /// A future whose polls and wake-ups are recorded. See [`task!`](crate::task).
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
        this.task.poll(this.future, context, |on| on.task_with(&[], None))
    }
}
