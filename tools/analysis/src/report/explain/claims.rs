//! Divides a thread's time by its innermost span, its state and its waits.

use super::entries::{KeptWait, State};
use super::explanation::{Cause, Link};
use super::index::SpanIndex;
use super::primitives::{AwaitStack, Primitive};
use super::wakeups::TaskEvent;
use super::work::Piece;
use crate::names::Name;
use crate::ranges::overlap;
use fxtrace_format::record::Thread;
use std::ops::Range;
use std::rc::Rc;

/// A possible cause for a stretch of time.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub cause: Cause,
    pub link: Link,
    /// The empty name outside any span.
    pub span: Name,
    pub thread: Thread,
    pub wait: Option<&'a KeptWait>,
    pub awaiting: Option<Awaiting<'a>>,
    /// The outermost slice of the task that held the worker, or that ended the await.
    pub holder: Option<usize>,
}

/// What is known of a task that was not ready.
#[derive(Clone, Copy)]
pub(super) struct Awaiting<'a> {
    pub primitive: Primitive,
    pub site: Option<&'a AwaitStack>,
    pub sites: &'a [Rc<AwaitStack>],
    pub wake: Option<&'a TaskEvent>,
}

impl Claim<'_> {
    pub fn new(index: &SpanIndex, cause: Cause, link: Link, slice: usize) -> Self {
        Self { cause, link, span: index.span(slice).name, ..Self::outside(index.thread(slice)) }
    }

    /// The time of a thread that is in no span.
    fn outside(thread: Thread) -> Self {
        let (cause, link, span) = (Cause::Inside, Link::Own, Name::default());
        Self { cause, link, span, thread, wait: None, awaiting: None, holder: None }
    }
}

pub(super) type Claims<'a> = Vec<(Claim<'a>, Range<u64>)>;

pub(super) fn divide_slice<'a>(index: &'a SpanIndex, link: Link, piece: &Piece) -> Claims<'a> {
    let mut claims = Vec::new();
    for slice in piece.descendants(index) {
        let whole = overlap(&index.range(slice), &piece.range);
        let inside = Claim::new(index, Cause::Inside, link, slice);
        divide_between(index, inside, index.children.of(slice), &whole, &mut claims);
    }
    claims
}

/// Like [`divide_slice`], for all that `thread` did in `range`, in spans or not.
pub(super) fn divide_thread<'a>(
    index: &'a SpanIndex,
    thread: Thread,
    range: &Range<u64>,
) -> Claims<'a> {
    let (roots, link, mut claims) = (index.roots.of(thread), Link::Own, Vec::new());
    divide_between(index, Claim::outside(thread), roots, range, &mut claims);
    for root in index.touching(roots, range) {
        claims.extend(divide_slice(index, link, &Piece { slice: *root, range: range.clone() }));
    }
    claims
}

/// Adds claims like `base` for the parts of `whole` that none of `children` covers.
fn divide_between<'a>(
    index: &'a SpanIndex,
    base: Claim<'a>,
    children: &[usize],
    whole: &Range<u64>,
    claims: &mut Claims<'a>,
) {
    let children = index.touching(children, whole).iter().map(|child| index.range(*child));
    for between in gaps(whole, children) {
        for (range, state) in index.states_in(base.thread, &between) {
            let cause = match state {
                _ if base.span == Name::WAIT_SPAN => Cause::Tracing,
                State::Running => Cause::Computing,
                State::Blocked => Cause::Blocked,
                State::Woken | State::Preempted => Cause::Preempted,
                State::Unknown => Cause::Inside,
            };
            let may_wait = matches!(cause, Cause::Blocked | Cause::Inside);
            let waits = if may_wait { index.waits_in(base.thread, &range) } else { &[] };
            claims.extend(waits.iter().map(|kept| {
                (
                    Claim { cause: Cause::Blocked, wait: Some(kept), ..base },
                    overlap(&kept.range, &range),
                )
            }));
            let rest = gaps(&range, waits.iter().map(|kept| kept.range.clone()));
            claims.extend(rest.map(|rest| (Claim { cause, ..base }, rest)));
        }
    }
}

/// The parts of `whole` outside `parts`, which are in time order.
fn gaps(
    whole: &Range<u64>,
    parts: impl Iterator<Item = Range<u64>>,
) -> impl Iterator<Item = Range<u64>> {
    let mut since = whole.start;
    let gaps = parts
        .chain(std::iter::once(whole.end..whole.end))
        .map(move |part| overlap(&(std::mem::replace(&mut since, part.end)..part.start), whole));
    gaps.filter(|gap| !gap.is_empty())
}
