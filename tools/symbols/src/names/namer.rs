//! Names stacks as they are recorded.
//!
//! Equal stacks share one allocation, which is how a trace comes to define each once.

use super::findings::Findings;
use super::frames::{ENTRY_BYTES, Frames};
use super::kallsyms::Kallsyms;
use super::resolver::Resolver;
use super::stack::{Named, Unwound};
use crate::binary::Binary;
use crate::clock::SECOND_NS;
use crate::jit::JitNames;
use crate::mapping::Mapping;
use crate::runtime::Runtime;
use crate::tables::SourceLine;
use crate::unwind::End;
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Frame, Lookup, MAX_STACK_FRAMES, Stack};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::sync::{Arc, Weak};

/// The caches start afresh past about this size.
const MAX_CACHED_BYTES: usize = 16 << 20;
/// A binary's DWARF is unloaded when no new address has needed it for this long.
const KEEP_DWARF_NS: u64 = 30 * SECOND_NS;
/// Past this many binaries with loaded DWARF, those that the last batch did not need are unloaded.
const MAX_LOADED_DWARF: usize = 32;
/// Python runs some code as it starts, before `-X perf` takes effect.
const PYTHON_START_NS: u64 = SECOND_NS / 10;

struct BinaryNames {
    binary: Weak<Binary>,
    frames: Frames,
    resolver: Resolver,
    /// When the resolver was last used.
    used_ns: u64,
}

/// Names stacks, and caches the frames and stacks that it has made.
pub struct Namer {
    /// By the address space's version, the end, the count of kernel frames, and the addresses.
    by_addresses: FxHashMap<Box<[u64]>, Named>,
    key: Vec<u64>,
    /// By the frames' allocations.
    by_frames: FxHashMap<Box<[usize]>, Stack>,
    /// About how much memory those two maps take.
    stack_bytes: usize,
    binaries: FxHashMap<u64, BinaryNames>,
    kernel: Frames,
    kallsyms: LazyCell<Kallsyms>,
    unnamed_jit: Arc<Frame>,
    unknown: Frames,
    pub(super) batch_ns: u64,
    findings: Findings,
}

impl Default for Namer {
    fn default() -> Self {
        Self::new()
    }
}

impl Namer {
    /// Has nothing cached yet.
    pub fn new() -> Self {
        Self {
            by_addresses: FxHashMap::default(),
            key: Vec::new(),
            by_frames: FxHashMap::default(),
            stack_bytes: 0,
            binaries: FxHashMap::default(),
            kernel: Frames::named("[kernel]"),
            kallsyms: LazyCell::new(Kallsyms::load),
            unnamed_jit: Frames::new(JitNames::module()).of_function("[jit]"),
            unknown: Frames::named("[unknown]"),
            batch_ns: 1,
            findings: Findings::default(),
        }
    }

    /// Frees what is no longer needed, and has JIT compilers' files read again at their next use.
    pub fn begin_batch(&mut self, now_ns: u64) {
        self.binaries.retain(|_, names| names.binary.strong_count() > 0);
        let loaded = self.binaries.values().filter(|it| it.resolver.has_dwarf_loaded()).count();
        let needed_since_ns = match loaded > MAX_LOADED_DWARF {
            true => self.batch_ns,
            false => now_ns.saturating_sub(KEEP_DWARF_NS),
        };
        for names in self.binaries.values_mut() {
            if names.used_ns < needed_since_ns && names.resolver.has_dwarf_loaded() {
                names.resolver.unload_dwarf();
            }
        }
        let frame_bytes: usize = self.binaries.values().map(|names| names.frames.bytes).sum();
        if self.stack_bytes + self.kernel.bytes + frame_bytes > MAX_CACHED_BYTES {
            (self.by_addresses, self.by_frames, self.stack_bytes) = Default::default();
            self.binaries.values_mut().for_each(|names| names.frames.clear());
            self.kernel.clear();
        }
        self.batch_ns = now_ns;
    }

    /// What has kept code from having names so far.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Names a stack.
    pub fn name(&mut self, stack: &Unwound) -> Named {
        self.key.clear();
        self.key.extend([stack.space.version, stack.end as u64, stack.kernel.len() as u64]);
        self.key.extend_from_slice(stack.kernel);
        self.key.extend_from_slice(stack.user);
        if let Some(named) = self.by_addresses.get(self.key.as_slice()) {
            return named.clone();
        }
        let (named, has_generated_code) = self.name_afresh(stack, true);
        // An address of generated code may mean something else later.
        if !has_generated_code {
            self.stack_bytes += ENTRY_BYTES + size_of_val(&*self.key);
            self.by_addresses.insert(self.key.as_slice().into(), named.clone());
        }
        named
    }

    /// Also says whether the stack has generated code. Unless it `may_wait`, missing names are findings.
    pub(super) fn name_afresh(&mut self, stack: &Unwound, may_wait: bool) -> (Named, bool) {
        let (space, mut frames) = (stack.space, Vec::with_capacity(2 * stack.user.len()));
        let (mut jit, mut lacks_jit_names) = (None, false);
        for &address in stack.user.iter().rev() {
            let Some(mapping) = space.find(address) else {
                frames.push(self.unknown.of_function("[unknown]"));
                continue;
            };
            if mapping.may_be_generated() {
                let jit = jit.get_or_insert_with(|| space.jit.lock().unwrap());
                jit.update(self.batch_ns);
                let frame = jit.find(address, stack.time_ns);
                if frame.is_some() || mapping.binary.is_none() {
                    lacks_jit_names |= frame.is_none();
                    frames.push(frame.unwrap_or_else(|| self.unnamed_jit.clone()));
                    continue;
                }
            }
            frames.extend_from_slice(self.binary_frames(mapping, address));
        }
        let (has_generated_code, mut awaits_jit_names) = (jit.is_some(), false);
        if let Some(jit) = jit.take().filter(|_| lacks_jit_names) {
            // node opens its file as it starts, or never.
            let may_come =
                !jit.is_final && (jit.has_source || space.runtime != Some(Runtime::Node));
            awaits_jit_names = may_wait && may_come;
            if !awaits_jit_names && !jit.has_source {
                self.findings.lacks_jit_names(space.runtime);
            }
        }
        drop(jit);
        let cut = stack.cause_of_cut(frames.first());
        self.advise(stack, &frames, has_generated_code, cut.is_some());

        frames.extend(stack.kernel.iter().rev().map(|address| self.kernel_frame(*address)));
        let too_many = (frames.len() >= MAX_STACK_FRAMES).then_some("too many inlined frames");
        let cut = too_many.or(cut).or(frames.is_empty().then_some("the kernel gave no frames"));
        if let Some(cause) = cut {
            let root = self.unknown.of_function(format!("{CUT_STACK_PREFIX}: {cause}]"));
            frames.splice(..(frames.len() + 1).saturating_sub(MAX_STACK_FRAMES), [root]);
        }
        let identity = frames.iter().map(|frame| Arc::as_ptr(frame).addr()).collect();
        let shared = self.by_frames.entry(identity).or_insert_with(|| {
            self.stack_bytes += ENTRY_BYTES + 2 * size_of_val(&*frames);
            frames.into()
        });
        (Named { stack: shared.clone(), cut, awaits_jit_names }, has_generated_code)
    }

    /// Notes the flag that would give the stack's missing callers or interpreted functions.
    fn advise(&mut self, stack: &Unwound, frames: &[Arc<Frame>], is_generated: bool, is_cut: bool) {
        let space = stack.space;
        match space.runtime {
            Some(Runtime::Jvm { has_flag: false }) if is_generated && is_cut => {
                self.findings.lacks_jvm_callers();
            }
            Some(Runtime::Python)
                if !is_generated
                    && stack.time_ns > space.started_ns + PYTHON_START_NS
                    && frames.iter().any(|frame| frame.function == "_PyEval_EvalFrameDefault") =>
            {
                let mut jit = space.jit.lock().unwrap();
                jit.update(self.batch_ns);
                if !jit.has_source {
                    self.findings.lacks_jit_names(space.runtime);
                }
            }
            _ if is_cut && stack.end == End::ThirtyTwoBit => self.findings.lacks_32_bit_callers(),
            _ => {}
        }
    }

    fn binary_frames(&mut self, mapping: &Mapping, address: u64) -> &[Arc<Frame>] {
        let Some(binary) = &mapping.binary else { return &[] };
        let located = mapping.locate(address).map(|(_, address)| address);
        let address = located.unwrap_or_else(|| mapping.file_offset_of(address));
        let names = self.binaries.entry(binary.id).or_insert_with(|| BinaryNames {
            binary: Arc::downgrade(binary),
            frames: Frames::new(binary.module.clone()),
            resolver: Resolver::default(),
            used_ns: 0,
        });
        if names.frames.get(address).is_none() {
            names.used_ns = self.batch_ns;
            let (mut lines, lookup) = match located {
                Some(_) => names.resolver.lines(binary, address, &mut self.findings),
                None => (Vec::new(), Lookup::ByFileOffset),
            };
            if binary.contents.is_none() && binary.module.path.starts_with('/') {
                self.findings.lacks_symbols(&binary.module.path);
            }
            if lines.is_empty() {
                // Unwind tables know where a function starts, which keeps it whole in a flame graph.
                let start = binary.frame_table(address).map_or(address, |(_, start)| start);
                lines.push(SourceLine::in_function(format!("{}+{start:#x}", binary.file_name())));
            }
            return names.frames.insert(address, lines, lookup);
        }
        names.frames.get(address).unwrap_or_default()
    }

    /// The frame has no address, since a shared trace should not give the kernel's layout away.
    fn kernel_frame(&mut self, address: u64) -> Arc<Frame> {
        if let Some([frame]) = self.kernel.get(address) {
            return frame.clone();
        }
        let function = self.kallsyms.function(address).unwrap_or_else(|| {
            self.findings.lacks_symbols("the kernel (see kernel.kptr_restrict)");
            "[kernel]".to_owned()
        });
        let frame = self.kernel.of_function(function);
        self.kernel.remember(address, [frame.clone()].into());
        frame
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::space::AddressSpace;

    #[test]
    fn equal_stacks_are_shared_until_the_caches_start_afresh() {
        let mut namer = Namer::new();
        let (space, end) = (&Arc::new(AddressSpace::new(1, 0)), End::UnknownAddress);
        let name = |namer: &mut Namer, address| {
            namer.name(&Unwound { space, time_ns: 0, kernel: &[], user: &[address], end }).stack
        };
        let first = name(&mut namer, 1);
        assert!(Arc::ptr_eq(&first, &name(&mut namer, 2)));
        for address in 0..(MAX_CACHED_BYTES / ENTRY_BYTES) as u64 {
            name(&mut namer, address);
        }
        namer.begin_batch(1);
        assert_eq!(Arc::strong_count(&first), 1);
        assert_eq!(name(&mut namer, 1), first);
    }
}
