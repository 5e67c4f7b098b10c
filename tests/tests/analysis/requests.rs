//! A trace of overlapping requests, for the commands that show each with its children.

use crate::script::{HELPER, MAIN, Script, WORKER, number, text};
use fxtrace_format::conventions::{PARENT_ARGUMENT, TASK_ARGUMENT};
use fxtrace_format::record::{Argument, EventKind};
use std::ops::Range;

pub const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

impl Script {
    /// The async span of a task, with `fields` on its end.
    pub fn task(
        &mut self,
        time: Range<u64>,
        name: &str,
        id: u64,
        parent: u64,
        fields: &[Argument],
    ) -> &mut Self {
        let parent = [number(PARENT_ARGUMENT, parent)];
        let parent = if parent[0] == number(PARENT_ARGUMENT, 0) { &[][..] } else { &parent };
        self.event(EventKind::AsyncBegin, time.start, name, id, parent);
        self.event(EventKind::AsyncEnd, time.end, name, id, fields)
    }

    /// Two requests that overlap. `/order` awaits two children at once, and spawns one that outlives it.
    /// `/cart` has a child that takes one poll, and calls the helper.
    pub fn add_overlapping_requests(&mut self) -> &mut Self {
        self.on(MAIN).begin_poll(100, "request", 1).span(110..130, "parse");
        self.event(EventKind::Instant, 140, "cache miss", 0, &[text("key", "user:1")]).end(150);
        self.on(WORKER).begin_poll(200, "request", 2);
        let render = [number(TASK_ARGUMENT, 21), number(PARENT_ARGUMENT, 2)];
        self.event(EventKind::Begin, 210, "render", 0, &render).span(220..230, "escape");
        self.flow(EventKind::FlowBegin, 235, 7).end(240).end(250);
        self.on(HELPER).begin(300, "lookup").flow(EventKind::FlowEnd, 301, 7).end(320);
        self.on(MAIN).task(160..500, "load_user", 11, 1, &[]).task(170..300, "query", 12, 11, &[]);
        self.task(400..700, "get_quote", 13, 1, &[]).task(450..600, "connect", 14, 13, &[]);
        self.task(950..2000, "audit", 15, 1, &[]);
        let order =
            [text("otel.name", "/order"), text("otel.kind", "Server"), text("trace_id", TRACE_ID)];
        self.task(100..1000, "request", 1, 0, &order);
        let cart = [
            text("otel.name", "/cart"),
            text("otel.status_code", "ERROR"),
            number("user", u64::MAX),
        ];
        self.on(WORKER).task(200..900, "request", 2, 0, &cart)
    }
}
