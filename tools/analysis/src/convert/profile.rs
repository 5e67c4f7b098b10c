//! A call tree, of a trace's samples or else of its spans.

use crate::error::{Error, Result};
use crate::names::{Name, Names};
use crate::processes::ProcessTable;
use crate::stacks::{StackCounts, function_of};
use crate::timeline::{Analysis, Outline, ResolvedEvent, Span, Timeline};
use fxtrace_format::stacks::{Frame, MAX_STACK_FRAMES, Sample};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// What tells frames apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Functions,
    Lines,
}

/// What weights count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Samples,
    Nanoseconds,
}

pub(super) struct Node {
    /// The caller's node, which stands earlier in the list. A process's node has no parent.
    pub parent: Option<usize>,
    pub frame: usize,
    pub self_weight: u64,
}

/// Each root is a process, whose frame holds its name.
pub(super) struct Profile {
    pub unit: Unit,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
}

impl Profile {
    pub fn read(
        mut timeline: Timeline,
        detail: Detail,
        prefer_spans: bool,
    ) -> Result<(Self, Outline)> {
        let Outline { process_table, samples, has_thread_spans, names, .. } = timeline.outline()?;
        let unit = if samples == 0 || prefer_spans { Unit::Nanoseconds } else { Unit::Samples };
        let builder = Builder {
            profile: Self { unit, frames: Vec::new(), nodes: Vec::new() },
            detail,
            process_table,
            has_thread_spans,
            stack_counts: StackCounts::default(),
            frames: FxHashMap::default(),
            span_frames: FxHashMap::default(),
            processes: FxHashMap::default(),
            nodes: FxHashMap::default(),
        };
        let (mut builder, outline) = timeline.replay(builder, names)?;
        builder.add_stacks();
        if builder.profile.nodes.iter().all(|node| node.self_weight == 0) {
            let lacks = if prefer_spans { "no spans" } else { "neither CPU samples nor spans" };
            return Err(Error::Refused(format!("{} has {lacks} to draw", timeline.input().name())));
        }
        Ok((builder.profile, outline))
    }

    /// The frames from `node` up to its process.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |node| self.nodes[*node].parent)
            .map(|node| self.nodes[node].frame)
    }

    /// Each node that has weight of its own, with that weight.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, u64)> {
        self.nodes.iter().map(|node| node.self_weight).enumerate().filter(|(_, weight)| *weight > 0)
    }

    pub fn write_folded(
        &self,
        printable: fn(&str) -> String,
        output: &mut impl Write,
    ) -> io::Result<()> {
        // The format has no escapes, so a name's own semicolons become full-width ones.
        let label = |frame: &Frame| printable(&frame.function).replace(';', "\u{ff1b}");
        let labels: Vec<_> = self.frames.iter().map(label).collect();
        self.leaves().try_for_each(|(node, weight)| {
            let mut stack: Vec<_> = self.path(node).map(|frame| labels[frame].as_str()).collect();
            stack.reverse();
            writeln!(output, "{} {weight}", stack.join(";"))
        })
    }
}

struct Builder {
    profile: Profile,
    detail: Detail,
    process_table: ProcessTable,
    has_thread_spans: bool,
    stack_counts: StackCounts,
    frames: FxHashMap<Frame, usize>,
    span_frames: FxHashMap<Name, usize>,
    processes: FxHashMap<u64, usize>,
    nodes: FxHashMap<(Option<usize>, usize), usize>,
}

impl Builder {
    fn frame(&mut self, frame: Frame) -> usize {
        *self.frames.entry(frame).or_insert_with_key(|frame| {
            self.profile.frames.push(frame.clone());
            self.profile.frames.len() - 1
        })
    }

    fn named_frame(&mut self, name: String) -> usize {
        let function = if name.is_empty() { "(no name)".to_owned() } else { name };
        self.frame(Frame { function, ..Frame::default() })
    }

    fn node(&mut self, parent: Option<usize>, frame: usize) -> usize {
        *self.nodes.entry((parent, frame)).or_insert_with(|| {
            self.profile.nodes.push(Node { parent, frame, self_weight: 0 });
            self.profile.nodes.len() - 1
        })
    }

    fn process(&mut self, pid: u64) -> usize {
        if let Some(node) = self.processes.get(&pid) {
            return *node;
        }
        let frame = self.named_frame(self.process_table.process_label(pid));
        let node = self.node(None, frame);
        self.processes.insert(pid, node);
        node
    }

    fn weigh(&mut self, node: usize, weight: u64) {
        let own = &mut self.profile.nodes[node].self_weight;
        *own = own.saturating_add(weight);
    }

    fn add_stacks(&mut self) {
        for (pid, stack, count) in self.stack_counts.take() {
            let mut node = self.process(pid.into());
            for frame in stack.iter() {
                let function = function_of(frame).into_owned();
                let frame = match self.detail {
                    Detail::Functions => self.named_frame(function),
                    Detail::Lines => self.frame(Frame { function, ..Frame::clone(frame) }),
                };
                node = self.node(Some(node), frame);
            }
            self.weigh(node, count);
        }
    }
}

impl Analysis for Builder {
    /// The span's node and its depth.
    type Extra = Option<(usize, usize)>;

    fn begin(
        &mut self,
        resolved: ResolvedEvent,
        name: Name,
        parent: Option<&Self::Extra>,
    ) -> Self::Extra {
        // An async span's life covers time that its polls, or other spans, have already.
        if self.profile.unit == Unit::Samples
            || (resolved.event.kind.is_async() && self.has_thread_spans)
        {
            return None;
        }
        let (parent, depth) =
            parent.copied().flatten().unwrap_or_else(|| (self.process(resolved.thread.pid), 0));
        if depth == MAX_STACK_FRAMES {
            return Some((parent, depth));
        }
        let frame = self.span_frames.get(&name).copied().unwrap_or_else(|| {
            let frame = self.named_frame(resolved.names.text(name));
            self.span_frames.insert(name, frame);
            frame
        });
        Some((self.node(Some(parent), frame), depth + 1))
    }

    fn span(&mut self, span: &Span, extra: Self::Extra, _: &Names) {
        if let Some((node, _)) = extra {
            self.weigh(node, span.self_ns());
        }
    }

    fn sample(&mut self, sample: Sample) {
        if self.profile.unit == Unit::Samples {
            self.stack_counts.add(sample.pid, sample.stack);
        }
        if self.stack_counts.is_full() {
            self.add_stacks();
        }
    }
}
