//! Takes sorted items, and tells a visitor when each span begins and ends.

use super::item::{Id, Item};
use super::node::Node;
use crate::error::Result;
use crate::events;
use crate::timeline::{Ending, SpanKind};
use fxtrace_format::record::Event;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A task can begin after its parent has ended. Two generations of this many ended spans are kept for that.
const GENERATION: usize = 100_000;

/// Hears of spans and their instants in time order.
pub trait TreeVisitor {
    /// What a span's children get to know of it.
    type Context: Copy;
    /// What else is kept with a span until its end.
    type Extra: Default;

    fn begin(&mut self, node: &Node, parent: Option<Self::Context>) -> Self::Context;
    /// A task without an end, which would have carried its later fields, has got some from a poll.
    fn fields_added(&mut self, _node: &Node, _context: &mut Self::Context) {}
    /// An instant, with its time in nanoseconds and its references inline, and the open span that it is in.
    fn instant(&mut self, event: &Event, owner: Option<(Self::Context, &mut Self::Extra)>);
    fn end(&mut self, node: &Node, context: Self::Context, extra: Self::Extra);
    /// Called often: the place to write output and to fail.
    fn drain(&mut self) -> Result<()>;
}

struct Open<V: TreeVisitor> {
    node: Node,
    context: V::Context,
    extra: V::Extra,
    /// The span's own events may lack some of its fields.
    takes_poll_fields: bool,
}

pub struct Walk<'a, V: TreeVisitor> {
    visitor: &'a mut V,
    open: FxHashMap<Id, Open<V>>,
    /// The open spans by end. Of those that end together, the last to begin comes first.
    ends: BinaryHeap<(Reverse<u64>, u64, Id)>,
    begun: u64,
    /// The spans that have ended or have sent a flow, the recent ones first.
    remembered: [FxHashMap<Id, V::Context>; 2],
}

impl<'a, V: TreeVisitor> Walk<'a, V> {
    pub fn new(visitor: &'a mut V) -> Self {
        let (open, ends, remembered) = Default::default();
        Self { visitor, open, ends, begun: 0, remembered }
    }

    pub fn take(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Span { node, .. } if node.span.kind == SpanKind::Poll => self.add_poll(node),
            Item::Span { node, serial, parent, flow } => {
                let start = node.span.start;
                self.end_while(start, |end| {
                    end < start || (end == start && node.span.end > start)
                })?;
                self.begin(node, serial, parent, flow);
            }
            Item::Mark { time, owner, event } => {
                self.end_while(time, |end| end < time)?;
                events::held(event).for_each(|event| self.mark(&event, owner));
            }
        }
        self.visitor.drain()
    }

    pub fn finish(mut self) -> Result<()> {
        self.end_while(u64::MAX, |_| true)
    }

    fn begin(&mut self, node: Node, serial: u64, mut parent: Id, flow: Id) {
        let is_async = node.span.kind == SpanKind::Async;
        let mut id =
            if is_async || node.span.id != 0 { Id::Task(node.span.id) } else { Id::Serial(serial) };
        // Async spans that share an id nest.
        if self.open.contains_key(&id) {
            (parent, id) = (if parent == Id::None { id } else { parent }, Id::Serial(serial));
        }
        let parent = self.context(parent).or_else(|| self.context(flow));
        let context = self.visitor.begin(&node, parent);
        // A life that was pieced together from polls has no begin, and so no serial.
        let takes_poll_fields = is_async && (node.span.ending != Ending::Seen || serial == 0);
        self.begun += 1;
        self.ends.push((Reverse(node.span.end), self.begun, id));
        self.open.insert(id, Open { node, context, extra: Default::default(), takes_poll_fields });
    }

    fn add_poll(&mut self, poll: Node) {
        /// A task that records a field in each poll must not grow without end.
        const MAX_WORDS: usize = 1 << 13;
        if let Some(task) = self.open.get_mut(&Id::Task(poll.span.id))
            && task.takes_poll_fields
            && task.node.events.len() < MAX_WORDS
        {
            if poll.span.label != poll.span.name {
                task.node.span.label = poll.span.label;
            }
            task.node.events.extend(poll.events);
            self.visitor.fields_added(&task.node, &mut task.context);
        }
    }

    fn mark(&mut self, event: &Event, owner: Id) {
        if !event.kind.is_flow() {
            let owner = self.open.get_mut(&owner).map(|open| (open.context, &mut open.extra));
            self.visitor.instant(event, owner);
        } else if let Some(sender) = self.context(owner) {
            self.remember(Id::Flow(event.detail), sender);
        }
    }

    fn end_while(&mut self, now: u64, is_over: impl Fn(u64) -> bool) -> Result<()> {
        while let Some(&(Reverse(end), _, id)) = self.ends.peek().filter(|next| is_over(next.0.0)) {
            self.ends.pop();
            let Some(Open { node, context, extra, .. }) = self.open.remove(&id) else { continue };
            // A thread's span can have no later child, except an empty one at its very end.
            if matches!(id, Id::Task(_)) || end == now {
                self.remember(id, context);
            }
            self.visitor.end(&node, context, extra);
            self.visitor.drain()?;
        }
        Ok(())
    }

    fn context(&self, id: Id) -> Option<V::Context> {
        if id == Id::None {
            return None;
        }
        let remembered = || self.remembered.iter().find_map(|spans| spans.get(&id));
        self.open.get(&id).map(|open| &open.context).or_else(remembered).copied()
    }

    fn remember(&mut self, id: Id, context: V::Context) {
        if self.remembered[0].len() == GENERATION {
            self.remembered.swap(0, 1);
            self.remembered[0].clear();
        }
        self.remembered[0].insert(id, context);
    }
}
