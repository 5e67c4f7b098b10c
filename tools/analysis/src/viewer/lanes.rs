//! Gives each request a track to itself, on which its children nest beneath it.
//!
//! Each process has a group of tracks for each name of request, and a request takes the first *lane*
//! there that is free: `request 01`, `request 02` and so on. Slices on one track must nest. So a child
//! that overlaps a sibling, or outlives its parent, takes a lane just below its parent's: `request 01.01`.
//! A lane is not free while any lane below it is in use.

use super::packets::{Label, Packets};
use crate::error::{Error, Result};
use crate::names::Name;
use crate::timeline::SpanKind;
use crate::trees::{Node, Survey, TreeVisitor, user_fields};
use fxtrace_format::conventions::TASK_ARGUMENT;
use fxtrace_format::conventions::wakeups::REQUEST_SPAN;
use fxtrace_format::reader::Tables;
use fxtrace_format::record::{Event, EventKind, Value};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::io::Write;

/// A chain of tasks, each spawned by the last, goes on in a new lane of its own after this many levels.
const MAX_LEVELS: usize = 4;
/// Further names in a trace share one group in each process.
const MAX_GROUPS: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;

/// A lane, or a group, which is level 0 and has no slices.
#[derive(Default)]
struct Lane {
    name: String,
    pid: u64,
    track: u64,
    group_track: u64,
    level: usize,
    above: Option<usize>,
    /// How many lanes are just below this one, and which of those are free.
    below: usize,
    free_below: BTreeSet<usize>,
    /// The number and the end of each open slice, innermost last.
    open: Vec<(u64, u64)>,
    /// The number of the slice that took the lane. It is `None` while the lane is free.
    taken_by: Option<u64>,
}

/// Where a span was put.
#[derive(Clone, Copy)]
pub struct Slice {
    lane: usize,
    number: u64,
}

pub struct Lanes<'a, W> {
    survey: &'a Survey,
    output: W,
    packets: Packets,
    lanes: Vec<Lane>,
    process_tracks: FxHashMap<u64, u64>,
    groups: FxHashMap<(u64, Name), usize>,
    slices: u64,
}

impl<'a, W: Write> Lanes<'a, W> {
    pub fn new(survey: &'a Survey, output: W) -> Self {
        let (packets, lanes, process_tracks, groups) = Default::default();
        Self { survey, output, packets, lanes, process_tracks, groups, slices: 0 }
    }

    pub fn finish(mut self) -> Result<()> {
        self.packets.write_to(&mut self.output, 0).map_err(Error::Temporary)
    }

    /// The lane for a span, unless its thread's track shows it well enough.
    fn choose(&mut self, node: &Node, parent: Option<Slice>) -> Option<usize> {
        let (span, pid) = (&node.span, node.span.thread.pid);
        let is_still_there = |parent: &Slice| {
            let lane = &self.lanes[parent.lane];
            lane.pid == pid && lane.taken_by.is_some_and(|first| first <= parent.number)
        };
        if let Some(parent) = parent.filter(is_still_there) {
            let lane = &self.lanes[parent.lane];
            if lane.open.last().is_some_and(|top| top.0 == parent.number && span.end <= top.1) {
                return Some(parent.lane);
            } else if lane.level < MAX_LEVELS {
                return Some(self.take_below(parent.lane));
            }
        }
        // A request that took only one poll has no async span, and belongs with those that took more.
        let is_request = span.kind == SpanKind::Async
            || (span.id != 0 && self.survey.async_names.contains(&(pid, span.name)));
        let group = is_request.then(|| self.group(pid, span.name))?;
        Some(self.take_below(group))
    }

    fn group(&mut self, pid: u64, name: Name) -> usize {
        let has_room = self.groups.len() < MAX_GROUPS || self.groups.contains_key(&(pid, name));
        let name = if has_room { name } else { Name::OTHER };
        *self.groups.entry((pid, name)).or_insert_with(|| {
            let process =
                self.process_tracks.entry(pid).or_insert_with(|| self.packets.process_track(pid));
            let name = self.survey.outline.names.text(name);
            let track = self.packets.track(*process, &name);
            self.lanes.push(Lane { name, pid, track, group_track: track, ..Lane::default() });
            self.lanes.len() - 1
        })
    }

    fn take_below(&mut self, above: usize) -> usize {
        let at = self.lanes[above].free_below.pop_first().unwrap_or_else(|| {
            self.lanes[above].below += 1;
            let Lane { ref name, pid, group_track, level, below, .. } = self.lanes[above];
            let name = format!("{name}{}{below:02}", if level == 0 { ' ' } else { '.' });
            let (track, level) = (self.packets.track(group_track, &name), level + 1);
            self.lanes.push(Lane {
                name,
                pid,
                track,
                group_track,
                level,
                above: Some(above),
                ..Lane::default()
            });
            self.lanes.len() - 1
        });
        self.lanes[at].taken_by = Some(self.slices);
        at
    }

    fn release(&mut self, mut at: usize) {
        while let lane = &mut self.lanes[at]
            && lane.open.is_empty()
            && lane.free_below.len() == lane.below
            && let Some(above) = lane.above
        {
            lane.taken_by = None;
            self.lanes[above].free_below.insert(at);
            at = above;
        }
    }
}

impl<W: Write> TreeVisitor for Lanes<'_, W> {
    type Context = Option<Slice>;
    type Extra = ();

    fn begin(&mut self, node: &Node, parent: Option<Option<Slice>>) -> Option<Slice> {
        self.slices += 1;
        let slice = Slice { lane: self.choose(node, parent.flatten())?, number: self.slices };
        let (lane, names) = (&mut self.lanes[slice.lane], &self.survey.outline.names);
        lane.open.push((slice.number, node.span.end));
        let mut fields = node.fields();
        let (category, mut name) = (names.text(node.category), node.name(names));
        if let (
            REQUEST_SPAN,
            [(b"method", Value::String(method)), (b"path", Value::String(path)), ..],
        ) = (&*name, &*fields)
        {
            name = [method, path].map(|it| Tables::default().text(*it).into_owned()).join(" ");
        }
        // The polls on the threads' tracks have the same id.
        fields.extend(
            (node.span.id != 0).then_some((TASK_ARGUMENT.as_bytes(), Value::U64(node.span.id))),
        );
        self.packets.begin(lane.track, node.span.start, Label { category, name, fields });
        Some(slice)
    }

    fn instant(&mut self, event: &Event, owner: Option<(Option<Slice>, &mut ())>) {
        let lane = match owner {
            Some((Some(slice), ())) => slice.lane,
            // Other instants stay on their threads.
            _ if event.kind != EventKind::AsyncInstant => return,
            _ => self.group(Tables::default().thread(event.thread).pid, Name::OTHER),
        };
        let [category, name] =
            [event.category, event.name].map(|it| Tables::default().text(it).into());
        let label = Label { category, name, fields: user_fields([*event]) };
        self.packets.instant(self.lanes[lane].track, event.timestamp, label);
    }

    fn end(&mut self, node: &Node, slice: Option<Slice>, (): ()) {
        let Some(Slice { lane, .. }) = slice else { return };
        self.lanes[lane].open.pop();

        self.packets.end(
            self.lanes[lane].track,
            node.span.end,
            node.end_flag().into_iter().collect(),
        );
        self.release(lane);
    }

    fn drain(&mut self) -> Result<()> {
        self.packets.write_to(&mut self.output, BATCH_BYTES).map_err(Error::Temporary)
    }
}
