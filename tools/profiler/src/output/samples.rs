//! Names unwound samples, writes them and counts them.

use super::heap::Heaps;
use crate::observer::Stalls;
use crate::summary::Summary;
use crate::unwound::{self, Header};
use fxtrace_format::TraceWriter;
use fxtrace_format::stacks::{Frame, Kinds, MAX_STACK_FRAMES, Module, Sample, Stack};
use fxtrace_symbols::{HeldStacks, Named, Namer, Unwound};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The caches of [`KernelNames`] start afresh past this many frames.
const MAX_CACHED_FRAMES: usize = 1 << 18;

pub struct Samples {
    namer: Namer,
    /// The samples whose JIT frames may get names later.
    held: HeldStacks<Header>,
    no_stack: Stack,
    named: NamedSamples,
}

/// What a sample passes through once it has its names.
#[derive(Default)]
struct NamedSamples {
    kernel_names: KernelNames,
    stalls: Option<Stalls>,
    heaps: Heaps,
}

impl Samples {
    pub fn new(stalls: Option<Stalls>) -> Self {
        let (held, no_stack) = Default::default();
        Self {
            namer: Namer::new(),
            held,
            no_stack,
            named: NamedSamples { stalls, ..Default::default() },
        }
    }

    pub fn heaps(&mut self) -> &mut Heaps {
        &mut self.named.heaps
    }

    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn begin_batch(&mut self, now_ns: u64) {
        self.namer.begin_batch(now_ns);
        self.named.heaps.begin_batch(now_ns);
    }

    pub fn add(
        &mut self,
        sample: unwound::Sample,
        addresses: &[u64],
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        let unwound::Sample { header, ref space, end, .. } = sample;
        let (kernel, user) = addresses[sample.addresses].split_at(sample.kernel_frames);
        if header.wait.is_some() && kernel.is_empty() && user.is_empty() {
            let named = Named { stack: self.no_stack.clone(), cut: None, awaits_jit_names: false };
            return self.named.write(header, named, writer, summary);
        }
        let unwound = Unwound { space, time_ns: header.time_ns, kernel, user, end };
        match self.namer.name(&unwound) {
            named if named.awaits_jit_names => self.held.hold(&unwound, header),
            named => self.named.write(header, named, writer, summary),
        }
    }

    /// Writes the held samples that can be named by now, or `all` of them.
    pub fn end_batch(&mut self, all: bool, writer: &mut TraceWriter, summary: &mut Summary) {
        self.held.release(&mut self.namer, all, |header, named| {
            self.named.write(header, named, writer, summary);
        });
        self.named.heaps.end_batch(all, !self.held.is_empty(), writer);
        summary.heap = self.named.heaps.totals();
        summary.findings.clone_from(self.namer.findings());
    }
}

impl NamedSamples {
    fn write(
        &mut self,
        header: Header,
        named: Named,
        writer: &mut TraceWriter,
        summary: &mut Summary,
    ) {
        let Header { time_ns, pid, tid, cpu, kind, weight, wait, block } = header;
        if Kinds::ON_CPU.contains(kind) {
            summary.samples += 1;
            summary.weight += weight;
            if let Some(cause) = named.cut {
                *summary.cut_stacks.entry(cause).or_default() += 1;
            }
        } else if wait.as_ref().is_some_and(|details| !details.wait.continued) {
            summary.waits += 1;
            summary.waits_without_stack += u64::from(named.stack.is_empty());
        }
        let (stack, wait) = match wait {
            Some(details) => (
                self.kernel_names.append(named.stack, details.kernel_functions),
                Some(details.wait),
            ),
            None => (named.stack, None),
        };
        let sample =
            Sample { time_ns, pid, tid, cpu: cpu.into(), kind, weight, stack, wait, block: None };
        self.stalls.iter_mut().for_each(|stalls| stalls.check(&sample));
        match block {
            Some(block) => self.heaps.allocate(sample, *block, writer),
            None => writer.write_sample(&sample),
        }
    }
}

/// Adds kernel frames that are known by name alone. Equal results share one allocation, which is how
/// the trace comes to define each once.
#[derive(Default)]
struct KernelNames {
    frames: FxHashMap<String, Arc<Frame>>,
    /// By the user stack's address and the names. Holding that stack keeps its address taken.
    stacks: FxHashMap<(usize, Arc<[String]>), [Stack; 2]>,
    cached_frames: usize,
}

impl KernelNames {
    fn append(&mut self, user: Stack, functions: Arc<[String]>) -> Stack {
        if functions.is_empty() || user.is_empty() {
            return user;
        }
        if self.cached_frames > MAX_CACHED_FRAMES {
            *self = Self::default();
        }
        let key = (Arc::as_ptr(&user).addr(), functions);
        let [_, whole] = self.stacks.entry(key).or_insert_with_key(|(_, functions)| {
            let kernel = functions.iter().map(|function| {
                let frame = self.frames.entry(function.clone()).or_insert_with(|| {
                    let module =
                        Arc::new(Module { path: "[kernel]".to_owned(), ..Module::default() });
                    Arc::new(Frame { function: function.clone(), module, ..Frame::default() })
                });
                frame.clone()
            });
            let whole: Stack = user.iter().cloned().chain(kernel).take(MAX_STACK_FRAMES).collect();
            self.cached_frames += whole.len();
            [user, whole]
        });
        whole.clone()
    }
}
