//! Builds a profile from a trace.

use super::labels::FunctionFinder;
use super::measure::{Measure, ProfileChoice};
use super::profile::{Node, Profile};
use crate::error::{Error, Result};
use crate::functions::FunctionTable;
use crate::names::{Name, Names};
use crate::processes::{Place, ProcessTable};
use crate::stacks::{Amount, StackCache, StackCounts};
use crate::timeline::{Analysis, Outline, ResolvedEvent, Span, Timeline, Together};
use crate::waits::{Owner, ThreadClocks, ThreadTime, WaitSite, owner};
use fxtrace_format::record::Thread;
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{Frame, Kind, Kinds, LiveBlocks, MAX_STACK_FRAMES, Sample, WaitCause};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The name of the profile of spans, among those of [`build_all_profiles`].
pub(crate) const SPANS_PROFILE: &str = "spans";
/// The frame above every idle wait of a process, which keeps those apart from the rest.
pub(crate) const IDLE_FRAME: &str = "[idle]";
const BLOCKED_FRAME: &str = "[blocked, no stack]";
const RUNNING_FRAME: &str = "[running, no stack]";
const RUNNABLE_FRAME: &str = "[waiting for a CPU]";

/// What tells frames apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Functions,
    Lines,
    ThreadsAndFunctions,
    ThreadsAndLines,
}

pub(crate) fn build_profile(
    mut timeline: Timeline,
    detail: Detail,
    choice: ProfileChoice,
    keeps_idle: bool,
) -> Result<(Profile, Outline)> {
    let (functions, outline) = timeline.prepare(FunctionFinder::default)?;
    let measure = Measure::new(choice, &outline)?;
    let builder = Builder::new(measure, detail, keeps_idle, functions.table, &outline);
    let (builder, outline) = timeline.replay(builder, outline.names)?;
    let profile = builder.finish(&outline);
    if profile.leaves().next().is_none() {
        let lacks = match choice {
            ProfileChoice::Automatic => "neither CPU samples nor spans",
            ProfileChoice::Spans => "no spans",
            ProfileChoice::Live => "no block that was still live at its end, and so nothing",
            _ => "nothing",
        };
        return Err(Error::Refused(format!("{} has {lacks} to draw", timeline.input().name())));
    }
    Ok((profile, outline))
}

/// Every profile that has something to show, with its name, from two passes.
pub(crate) fn build_all_profiles(timeline: &mut Timeline) -> Result<Vec<(&'static str, Profile)>> {
    let (functions, outline) = timeline.prepare(FunctionFinder::default)?;
    let (names, measures): (Vec<_>, Vec<_>) = Measure::of_samples(&outline).into_iter().unzip();
    let builder =
        |measure| Builder::new(measure, Detail::Lines, true, functions.table.clone(), &outline);
    let together = Together {
        of_samples: measures.into_iter().map(builder).collect(),
        of_spans: builder(Measure::Spans),
    };
    let (together, outline) = timeline.replay(together, outline.names)?;
    let builders = together.of_samples.into_iter().chain([together.of_spans]);
    let profiles = names
        .into_iter()
        .chain([SPANS_PROFILE])
        .zip(builders.map(|builder| builder.finish(&outline)));
    Ok(profiles.filter(|(_, profile)| profile.total.weight > 0).collect())
}

struct Builder {
    profile: Profile,
    detail: Detail,
    process_table: ProcessTable,
    has_thread_spans: bool,
    functions: FunctionTable,
    /// By [`Self::root_key`], for a wait by its cause, and for a heap block by its size.
    stack_counts: StackCounts<(Thread, Option<Arc<WaitCause>>, Option<u64>)>,
    live_blocks: LiveBlocks,
    keeps_idle: bool,
    sites: StackCache<WaitSite>,
    clocks: ThreadClocks,
    frames: FxHashMap<Frame, usize>,
    span_frames: FxHashMap<Name, usize>,
    roots: FxHashMap<Thread, usize>,
    nodes: FxHashMap<(Option<usize>, usize), usize>,
}

impl Builder {
    fn new(
        measure: Measure,
        detail: Detail,
        keeps_idle: bool,
        functions: FunctionTable,
        outline: &Outline,
    ) -> Self {
        Self {
            profile: Profile {
                measure,
                frames: Vec::new(),
                nodes: Vec::new(),
                total: Amount::default(),
                blocks: FxHashMap::default(),
                threads: FxHashMap::default(),
            },
            detail,
            process_table: outline.process_table.clone(),
            has_thread_spans: outline.has_thread_spans,
            functions,
            stack_counts: StackCounts::default(),
            live_blocks: LiveBlocks::default(),
            keeps_idle,
            sites: StackCache::default(),
            clocks: ThreadClocks::default(),
            frames: FxHashMap::default(),
            span_frames: FxHashMap::default(),
            roots: FxHashMap::default(),
            nodes: FxHashMap::default(),
        }
    }

    fn finish(mut self, outline: &Outline) -> Profile {
        std::mem::take(&mut self.live_blocks).iter().for_each(|it| self.add_sample(it.clone()));
        self.add_stacks();
        self.add_time_without_stacks(outline);
        self.profile
    }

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

    fn keeps_threads(&self) -> bool {
        matches!(self.detail, Detail::ThreadsAndFunctions | Detail::ThreadsAndLines)
    }

    /// The same for all threads that share a [`Self::root`].
    fn root_key(&self, thread: Thread) -> Thread {
        Thread { tid: if self.keeps_threads() { thread.tid } else { 0 }, ..thread }
    }

    /// The node of the thread or its process, below which its stacks go.
    fn root(&mut self, thread: Thread) -> usize {
        if let Some(node) = self.roots.get(&thread) {
            return *node;
        }
        let frame = self.named_frame(self.process_table.process_label(thread.pid));
        let mut node = self.node(None, frame);
        if self.keeps_threads() {
            let Place { thread: name, tid, .. } = self.process_table.place(thread);
            node = self.named_child(node, format!("{name} ({tid})").trim_start().to_owned());
            self.profile.threads.insert(node, thread);
        }
        self.roots.insert(thread, node);
        node
    }

    fn weigh(&mut self, node: usize, amount: Amount) {
        self.profile.nodes[node].own += amount;
        self.profile.total += amount;
    }

    fn function_frame(&mut self, frame: &Frame) -> usize {
        let function = self.functions.label_of(frame);
        match self.detail {
            Detail::Functions | Detail::ThreadsAndFunctions => self.named_frame(function),
            Detail::Lines | Detail::ThreadsAndLines => {
                self.frame(Frame { function, ..frame.clone() })
            }
        }
    }

    fn add_sample(&mut self, sample: Sample) {
        if self.kinds().contains(Kind::Wait) {
            self.clocks.sample(&sample, false);
        }
        let root = self.root_key(sample.thread());
        let (amount, cause) = (Amount::of(&sample), sample.wait.map(|wait| wait.cause));
        let mut is_idle = |cause| self.sites.get(&sample.stack, WaitSite::of).is_idle(cause);
        if self.keeps_idle || !cause.as_deref().is_some_and(&mut is_idle) {
            self.stack_counts.add(
                (root, cause, sample.block.map(|it| it.size)),
                sample.stack,
                amount,
            );
        }
        if self.stack_counts.is_full() {
            self.add_stacks();
        }
    }

    fn add_stacks(&mut self) {
        // Stacks share their frames, so each frame is looked up by name only once.
        let mut known = FxHashMap::default();
        for ((thread, cause, block_size), stack, amount) in self.stack_counts.take() {
            let mut node = self.root(thread);
            let wait = cause.map(|cause| {
                let site = self.sites.get(&stack, WaitSite::of);
                (
                    site.is_idle(&cause),
                    WaitCause {
                        object: site.object(&cause).to_owned(),
                        ..WaitCause::clone(&cause)
                    },
                )
            });
            if let Some((true, _)) = wait {
                node = self.named_child(node, IDLE_FRAME.to_owned());
            }
            // Nearly every allocation ends in the same few functions of a standard library.
            let last_shown =
                block_size.and_then(|_| stack.iter().rposition(|it| owner(it) != Owner::System));
            for frame in &stack[..last_shown.map_or(stack.len(), |at| at + 1)] {
                let frame =
                    *known.entry(Arc::as_ptr(frame)).or_insert_with(|| self.function_frame(frame));
                node = self.node(Some(node), frame);
            }
            if let Some((_, cause)) = wait {
                if stack.is_empty() {
                    node = self.named_child(node, BLOCKED_FRAME.to_owned());
                }
                if cause != WaitCause::default() {
                    node = self.named_child(node, format!("[{cause}]"));
                }
            }
            self.weigh(node, amount);
            if let Some(size) = block_size {
                *self.profile.blocks.entry(node).or_default() +=
                    amount.weight as f64 / size.max(1) as f64;
            }
        }
    }

    /// Adds the time that thread states show and that no sample stands for.
    fn add_time_without_stacks(&mut self, outline: &Outline) {
        let mut by_root = BTreeMap::<Thread, ThreadTime>::new();
        for (thread, time) in self.clocks.finish(outline) {
            *by_root.entry(self.root_key(thread)).or_default() += time;
        }
        for (thread, time) in by_root {
            let parts = [
                (BLOCKED_FRAME, time.blocked_ns.saturating_sub(time.waited_ns)),
                (RUNNING_FRAME, time.running_ns.saturating_sub(time.sampled_ns)),
                (RUNNABLE_FRAME, time.runnable_ns),
            ];
            let wanted =
                if self.profile.measure == Measure::Wall { &parts[..] } else { &parts[..1] };
            for (name, weight) in wanted {
                let root = self.root(thread);
                let node = self.named_child(root, name.to_string());
                self.weigh(node, Amount { weight: *weight, samples: 0 });
            }
        }
    }

    fn named_child(&mut self, parent: usize, name: String) -> usize {
        let frame = self.named_frame(name);
        self.node(Some(parent), frame)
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
            parent.copied().flatten().unwrap_or_else(|| (self.root(resolved.thread), 0));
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

    fn schedule(&mut self, event: ScheduleEvent) {
        if self.kinds().contains(Kind::Wait) {
            self.clocks.schedule(event);
        }
    }

    fn sample(&mut self, sample: Sample) {
        match self.profile.measure {
            Measure::Live => _ = self.live_blocks.apply(&sample),
            _ => self.add_sample(sample),
        }
    }
}
