//! The pass that notes each span's parent, and hands spans and instants to the sort.

use super::item::{Id, Item};
use super::node::{Node, OWN_PREFIX, is_own_argument};
use crate::error::{Error, Result};
use crate::events;
use crate::external_sort::Sorter;
use crate::names::{Name, Names};
use crate::timeline::{Analysis, ResolvedEvent, Span, SpanKind};
use fxtrace_format::conventions::{OWN_CATEGORY, PARENT_ARGUMENT, STILL_OPEN, TASK_ARGUMENT};
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Value};
use fxtrace_format::stacks::Kinds;
use rustc_hash::FxHashSet;
use std::cell::Cell;

#[derive(Default)]
pub struct Collector {
    pub sorter: Sorter,
    pub async_names: FxHashSet<(u64, Name)>,
    pub stopped_pids: FxHashSet<u64>,
    serials: u64,
    mark: Vec<u64>,
}

#[derive(Default)]
pub struct Opened {
    id: Id,
    serial: u64,
    /// The innermost task that is running here, which may be this span.
    task: Option<u64>,
    parent: Id,
    /// The first flow that the span took.
    flow: Cell<Id>,
    category: Name,
    depth: u64,
    events: Vec<u64>,
}

/// What an event's arguments hold.
#[derive(Default)]
struct Found {
    task: Option<u64>,
    parent: Option<u64>,
    has_fields: bool,
}

impl Found {
    fn in_event(event: &Event, tables: &Tables) -> Self {
        let mut found = Self::default();
        for argument in event.arguments.iter() {
            match (tables.bytes(argument.name), argument.value) {
                (name, Value::U64(id)) if name == TASK_ARGUMENT.as_bytes() => found.task = Some(id),
                (name, Value::U64(id)) if name == PARENT_ARGUMENT.as_bytes() => {
                    found.parent = Some(id)
                }
                (name, _) => found.has_fields |= !is_own_argument(name),
            }
        }
        found
    }
}

impl Analysis for Collector {
    type Extra = Opened;

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn begin(&mut self, seen: ResolvedEvent, name: Name, around: Option<&Opened>) -> Opened {
        let ResolvedEvent { event, tables, names, .. } = seen;
        let found = Found::in_event(event, tables);
        let task =
            if event.kind == EventKind::AsyncBegin { Some(event.detail) } else { found.task };
        let running = around.and_then(|around| around.task);
        self.serials += 1;
        let mut opened = Opened {
            id: task.map_or(Id::Serial(self.serials), Id::Task),
            serial: self.serials,
            task: task.or(running),
            // A task may be polled inside a stranger, so only its parent's spans count as around it.
            parent: match around {
                Some(around) if task.is_none() || found.parent == running => around.id,
                _ => found.parent.map_or(Id::None, Id::Task),
            },
            category: names.of(event.category, tables),
            depth: around.map_or(0, |around| around.depth + 1),
            ..Opened::default()
        };
        if found.has_fields || name == Name::OTHER {
            events::hold(event, tables, &mut opened.events);
        }
        opened
    }

    fn end(&mut self, opened: &mut Opened, event: &Event, tables: &Tables) {
        if Found::in_event(event, tables).has_fields {
            events::hold(event, tables, &mut opened.events);
        }
    }

    fn span(&mut self, span: &Span, opened: Opened, _: &Names) {
        let Opened { serial, parent, flow, category, depth, events, .. } = opened;
        match span.kind {
            _ if category == Name::OWN_CATEGORY && span.kind != SpanKind::Async => return,
            SpanKind::Poll if events.is_empty() => return,
            SpanKind::Async => _ = self.async_names.insert((span.thread.pid, span.name)),
            SpanKind::Poll | SpanKind::Thread => {}
        }
        let node = Node { span: *span, category, depth, events };
        Item::Span { node, serial, parent, flow: flow.get() }.write(&mut self.sorter);
    }

    fn moment(&mut self, seen: ResolvedEvent, enclosing: Option<&Opened>) {
        let ResolvedEvent { event, tables, time, thread, .. } = seen;
        let name = tables.bytes(event.name);
        if tables.bytes(event.category) == OWN_CATEGORY.as_bytes() || name.starts_with(OWN_PREFIX) {
            self.stopped_pids.extend((name == STILL_OPEN.as_bytes()).then_some(thread.pid));
            return;
        }
        if let (EventKind::FlowStep | EventKind::FlowEnd, Some(taker)) = (event.kind, enclosing)
            && taker.flow.get() == Id::None
        {
            taker.flow.set(Id::Flow(event.detail));
        }
        let enclosing = enclosing.map(|enclosing| enclosing.id);
        let owner = match event.kind {
            EventKind::AsyncInstant => Some(Id::Task(event.detail)),
            EventKind::Instant => Found::in_event(event, tables).parent.map(Id::Task).or(enclosing),
            EventKind::FlowBegin | EventKind::FlowStep => enclosing,
            _ => None,
        };
        if let Some(owner) = owner {
            self.mark.clear();
            events::hold(event, tables, &mut self.mark);
            Item::Mark { time, owner, event: &self.mark }.write(&mut self.sorter);
        }
    }

    fn drain(&mut self) -> Result<()> {
        self.sorter.drain().map_err(Error::Temporary)
    }
}
