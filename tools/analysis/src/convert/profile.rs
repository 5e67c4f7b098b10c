//! A call tree, of a trace's samples or of its spans.

use super::labels::FunctionFinder;
use super::measure::{Measure, ProfileChoice};
use crate::error::{Error, Result};
use crate::functions::FunctionTable;
use crate::names::{Name, Names};
use crate::processes::ProcessTable;
use crate::stacks::{Amount, StackCounts};
use crate::timeline::{Analysis, Outline, ResolvedEvent, Span, Timeline};
use fxtrace_format::stacks::{Frame, Kinds, MAX_STACK_FRAMES, Sample};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::sync::Arc;

/// What tells frames apart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Functions,
    Lines,
}

pub(super) struct Node {
    /// The caller's node, which stands earlier in the list. A process's node has no parent.
    pub parent: Option<usize>,
    pub frame: usize,
    /// The samples, or the time, in this frame's own code.
    pub own: Amount,
}

/// Each root is a process, whose frame holds its name.
pub(super) struct Profile {
    pub measure: Measure,
    pub frames: Vec<Frame>,
    pub nodes: Vec<Node>,
    pub total: Amount,
}

impl Profile {
    pub fn read(
        mut timeline: Timeline,
        detail: Detail,
        choice: ProfileChoice,
    ) -> Result<(Self, Outline)> {
        let (functions, outline) = timeline.prepare(FunctionFinder::default)?;
        let measure = Measure::new(choice, &outline)?;
        let Outline { process_table, has_thread_spans, names, .. } = outline;
        let builder = Builder {
            profile: Self {
                measure,
                frames: Vec::new(),
                nodes: Vec::new(),
                total: Amount::default(),
            },
            detail,
            process_table,
            has_thread_spans,
            functions: functions.table,
            stack_counts: StackCounts::default(),
            frames: FxHashMap::default(),
            span_frames: FxHashMap::default(),
            processes: FxHashMap::default(),
            nodes: FxHashMap::default(),
        };
        let (mut builder, outline) = timeline.replay(builder, names)?;
        builder.add_stacks();
        if builder.profile.leaves().next().is_none() {
            let lacks = match choice {
                ProfileChoice::Automatic => "neither CPU samples nor spans",
                ProfileChoice::Spans => "no spans",
                _ => "nothing",
            };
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
    pub fn leaves(&self) -> impl Iterator<Item = (usize, Amount)> {
        self.nodes.iter().map(|node| node.own).enumerate().filter(|(_, own)| own.weight > 0)
    }

    /// The weight of an average sample.
    pub fn period(&self) -> u64 {
        (self.total.weight / self.total.samples.max(1)).max(1)
    }

    /// What folded stacks and flame graphs show for `weight`. CPU samples can differ in weight, so
    /// they are counted in average samples, which keeps each stack's share of the time.
    pub fn shown(&self, weight: u64) -> u64 {
        match self.measure.counts_samples() {
            true => (weight.saturating_add(self.period() / 2) / self.period()).max(1),
            false => weight,
        }
    }

    pub fn write_folded(
        &self,
        printable: fn(&str) -> String,
        output: &mut impl Write,
    ) -> io::Result<()> {
        // The format has no escapes, so a name's own semicolons become full-width ones.
        let label = |frame: &Frame| printable(&frame.function).replace(';', "\u{ff1b}");
        let labels: Vec<_> = self.frames.iter().map(label).collect();
        self.leaves().try_for_each(|(node, own)| {
            let mut stack: Vec<_> = self.path(node).map(|frame| labels[frame].as_str()).collect();
            stack.reverse();
            writeln!(output, "{} {}", stack.join(";"), self.shown(own.weight))
        })
    }
}

struct Builder {
    profile: Profile,
    detail: Detail,
    process_table: ProcessTable,
    has_thread_spans: bool,
    functions: FunctionTable,
    /// By pid.
    stack_counts: StackCounts<u32>,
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
            self.profile.nodes.push(Node { parent, frame, own: Amount::default() });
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

    fn weigh(&mut self, node: usize, amount: Amount) {
        self.profile.nodes[node].own += amount;
        self.profile.total += amount;
    }

    fn function_frame(&mut self, frame: &Frame) -> usize {
        let function = self.functions.label_of(frame);
        match self.detail {
            Detail::Functions => self.named_frame(function),
            Detail::Lines => self.frame(Frame { function, ..frame.clone() }),
        }
    }

    fn add_stacks(&mut self) {
        // Stacks share their frames, so each frame is looked up by name only once.
        let mut known = FxHashMap::default();
        for (pid, stack, amount) in self.stack_counts.take() {
            let mut node = self.process(pid.into());
            for frame in stack.iter() {
                let frame =
                    *known.entry(Arc::as_ptr(frame)).or_insert_with(|| self.function_frame(frame));
                node = self.node(Some(node), frame);
            }
            self.weigh(node, amount);
        }
    }
}

impl Analysis for Builder {
    /// The span's node and its depth.
    type Extra = Option<(usize, usize)>;

    fn kinds(&self) -> Kinds {
        self.profile.measure.kinds()
    }

    fn begin(
        &mut self,
        resolved: ResolvedEvent,
        name: Name,
        parent: Option<&Self::Extra>,
    ) -> Self::Extra {
        // An async span's life covers time that its polls, or other spans, have already.
        if self.profile.measure != Measure::Spans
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
            self.weigh(node, Amount { weight: span.self_ns(), samples: 1 });
        }
    }

    fn sample(&mut self, sample: Sample) {
        let amount = Amount::of(&sample);
        self.stack_counts.add(sample.pid, sample.stack, amount);
        if self.stack_counts.is_full() {
            self.add_stacks();
        }
    }
}
