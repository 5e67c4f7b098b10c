//! What an explanation says. Its JSON has the same fields.

use crate::processes::Place;
use crate::waits::WaitDetail;
use serde::Serialize;
use serde_json::{Map, Value as Json};

/// One instance of a span, and where its time went.
#[derive(Debug, Serialize)]
pub struct Explanation {
    /// The span's name.
    pub name: String,
    /// The same, or for a request also its route.
    pub title: String,
    /// When it began.
    pub at_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// The span's end is not in the trace, so the span lasted at least that long.
    pub unfinished: bool,
    /// For a watched future that was waiting when the recording began: its age then.
    pub earlier_ns: Option<u64>,
    /// Where it began.
    pub place: Place,
    /// Its arguments.
    pub arguments: Map<String, Json>,
    /// What the span's own thread, or its own polls, were doing.
    pub cpu: CpuTime,
    /// The duration by cause. The main cause comes first, and the shares add up to the duration.
    pub shares: Vec<Share>,
    /// The same time in order, from the span's start to its end.
    pub stretches: Vec<Stretch>,
    /// What the span did, in order, as a tree in preorder.
    pub steps: Vec<Step>,
    /// The spans and tasks that descend from it, here or in other processes, likewise. Polls are left out.
    pub children: Vec<Step>,
    /// The commonest stacks sampled in it and in the work done for it.
    pub stacks: Vec<SampledStack>,
    /// How many samples there were in all.
    pub samples: u64,
    /// Unrelated spans on other threads that began and ended at about the same times.
    pub meanwhile: Vec<Activity>,
}

/// A span's duration by the state of its own thread.
#[derive(Debug, Default, Serialize)]
pub struct CpuTime {
    /// On a CPU.
    pub running_ns: u64,
    /// Asleep in the kernel.
    pub blocked_ns: u64,
    /// Ready, but without a CPU.
    pub preempted_ns: u64,
    /// On a thread whose states are not in the trace.
    pub unknown_ns: u64,
    /// On no thread.
    pub between_polls_ns: u64,
}

/// What was happening for a part of a span's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A thread ran.
    Computing,
    /// A thread slept in the kernel.
    Blocked,
    /// A thread was ready, and had no CPU.
    Preempted,
    /// A thread was in the span, and its states are not in the trace.
    Inside,
    /// A thread waited for room in its trace buffer.
    Tracing,
    /// A flow had been sent, and the span that took it had not begun.
    Queued,
    /// The task was ready, or no worker was free to notice that, and other work held a worker.
    WorkerHeld,
    /// The same, and the worker had no CPU.
    WorkerPreempted,
    /// The task was ready, and the trace does not show what its worker did.
    Ready,
    /// The task awaited a timer.
    Timer,
    /// The task awaited I/O, or a network client's answer.
    Io,
    /// The task awaited an async lock or semaphore.
    Lock,
    /// The task awaited a channel or a notification.
    Channel,
    /// The task awaited the end of a spawned or blocking task.
    Join,
    /// The task was not ready, and no stack says what it awaited.
    Awaiting,
    /// The task was between polls, and the trace has no wake-up that says why.
    Idle,
}

/// An unbroken part of a span's life that has one cause.
#[derive(Debug, Serialize)]
pub struct Stretch {
    /// When it began, counted from the span's start.
    pub start_ns: u64,
    /// When it ended, counted likewise.
    pub end_ns: u64,
    /// What was happening.
    pub cause: Cause,
    /// The position in [`Explanation::shares`] of the share that it is part of.
    pub share: usize,
}

/// How work is tied to the span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    /// The work is the span's own.
    Own,
    /// The work is in a task that descends from the span.
    Task,
    /// A flow leads to the work, or from it.
    Flow,
    /// The work is in another process, under the same trace id.
    Trace,
}

/// The part of a span's life that has one cause.
#[derive(Debug, Serialize)]
pub struct Share {
    /// What was happening.
    pub cause: Cause,
    /// How the thread or task is tied to the explained span.
    pub link: Link,
    /// The innermost span that it happened in, if any. For [`Cause::WorkerHeld`], that on the worker.
    pub span: String,
    /// On which thread, or the first of several.
    pub place: Place,
    /// For how long.
    pub duration_ns: u64,
    /// For [`Cause::WorkerHeld`]: the request or outermost span that held the worker, if it has one.
    pub held_by: Option<String>,
    /// The function that most of the samples in that time were in.
    pub function: Option<String>,
    /// The user's functions that called it, innermost first.
    pub callers: Vec<String>,
    /// For [`Cause::Preempted`]: what the span computed while it did have a CPU.
    pub otherwise: Option<Box<Share>>,
    /// What the thread was blocked on, if it was and the trace says.
    pub wait: Option<BlockedOn>,
    /// What the task awaited, if it was not ready. With a cause about workers, none was free to notice it.
    pub awaited: Option<Awaited>,
}

/// What a task awaited, and who ended that.
#[derive(Debug, Serialize)]
pub struct Awaited {
    /// In words, such as `a semaphore`. Empty if no stack says.
    pub object: &'static str,
    /// Where the task awaited. The site that goes with `object` comes first.
    pub sites: Vec<CodeSite>,
    /// Absent if nothing woke the task before it was dropped or the trace ended.
    pub woken_by: Option<WokenBy>,
    /// What held the workers for most of the wait, so that a timer may have been noticed late.
    pub late: Option<Box<Share>>,
}

/// A line of the user's code that awaited something, or ended another task's wait for it.
#[derive(Debug, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct CodeSite {
    /// As in [`Awaited`].
    pub object: &'static str,
    pub function: String,
    /// Empty without debug info.
    pub file: String,
    pub line: u32,
}

/// Who made a task ready.
#[derive(Debug, Serialize)]
pub struct WokenBy {
    /// The thread.
    pub place: Place,
    /// The request or outermost span that it was in, or the joined task.
    pub task: Option<String>,
    /// The user's code that did it.
    pub site: Option<CodeSite>,
    /// From the leaf to the root.
    pub stack: Vec<String>,
    /// For how much of the wait that task existed.
    pub duration_ns: u64,
    /// Without a task: the span that ended on the thread just before, and all of its name that ended during
    /// the wait.
    pub after: Option<Activity>,
    /// What the task, or a thread that is no worker, mostly did during the wait.
    pub activity: Option<Box<Share>>,
}

/// A wait, and who could have ended it.
#[derive(Debug, Serialize)]
pub struct BlockedOn {
    /// Where the thread waited, and on what.
    #[serde(flatten)]
    pub detail: WaitDetail,
    /// The thread or process that it waited for, if the trace shows one.
    pub other_side: Option<OtherSide>,
}

/// The thread or process that a blocked thread waited for.
#[derive(Debug, Serialize)]
pub struct OtherSide {
    /// What this side is to the blocked thread.
    pub relation: Relation,
    /// The thread, or for a process the thread that was busiest meanwhile.
    pub place: Place,
    /// What that thread mostly did meanwhile, if it was recorded.
    pub activity: Option<Box<Share>>,
}

/// What the [`OtherSide`] of a wait is to the blocked thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// The thread that held the lock.
    Holder,
    /// The lock does not name its holder, and the states of the other threads leave only this one.
    OnlyPossibleHolder,
    /// The thread that woke the blocked thread.
    Waker,
    /// The process at the other end of the pipe or socket, or the awaited child.
    Peer,
}

/// A watched future that was in a long wait when the trace ended.
#[derive(Debug, Serialize)]
pub struct WaitingTask {
    /// `watch` or `http.request`.
    pub name: String,
    /// Its process.
    pub process: String,
    /// That process's id.
    pub pid: u64,
    /// How long ago it first had to wait.
    pub age_ns: u64,
    /// How long ago it was last polled.
    pub waiting_ns: u64,
    /// Its arguments.
    pub arguments: Map<String, Json>,
    /// Where it waits.
    pub sites: Vec<CodeSite>,
}

/// A thread that was blocked at some moment.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct BlockedThread {
    pub place: Place,
    pub wait: WaitDetail,
}

/// What a [`Step`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// A span on a thread.
    Span,
    /// A poll of a task.
    Poll,
    /// The time between two polls.
    Gap,
    /// A task that descends from the span.
    Task,
    /// The span at the other end of a flow.
    Flow,
    /// An instant.
    Event,
}

/// One thing that a span did.
#[derive(Debug, Serialize)]
pub struct Step {
    /// How many steps are around this step.
    pub depth: usize,
    /// The sort of step.
    pub kind: StepKind,
    /// The span's or event's name. It is empty on a step that sums up several names.
    pub name: String,
    /// When the step began, counted from the span's start.
    pub offset_ns: u64,
    /// How long it lasted.
    pub duration_ns: u64,
    /// For a step that sums up shorter steps: how many of those there are.
    pub stands_for: Option<u64>,
    /// The step's thread, unless the enclosing step has the same thread.
    pub place: Option<Place>,
    /// Its arguments.
    pub arguments: Map<String, Json>,
    /// For a gap: what the thread of the next poll did.
    pub meanwhile: Vec<Activity>,
}

/// Spans of one name on one thread.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Activity {
    pub name: String,
    pub place: Place,
    pub count: u64,
    /// Within the time in question.
    pub duration_ns: u64,
}

/// The samples with one stack.
#[derive(Debug, Serialize)]
pub struct SampledStack {
    /// How many.
    pub samples: u64,
    /// The process that the samples are from.
    pub process: String,
    /// From the leaf to the root.
    pub functions: Vec<String>,
}

/// The spans that a thread was in, outermost first.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct OpenSpans {
    pub place: Place,
    pub spans: Vec<OpenSpan>,
}

/// A span that had not ended yet.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct OpenSpan {
    pub name: String,
    pub open_for_ns: u64,
    pub arguments: Map<String, Json>,
}
