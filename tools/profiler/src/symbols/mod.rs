//! Turns lists of addresses into named stacks.
//!
//! Equal frames and stacks share one allocation, which is how the trace comes to define each once.

mod debug_file;
mod kallsyms;
mod perf_map;
mod resolver;

pub use perf_map::PerfMap;

use crate::binary::Binary;
use crate::output::Unwound;
use crate::space::AddressSpace;
use crate::unwind::End;
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Frame, MAX_STACK_FRAMES, Module, Stack};
use kallsyms::Kallsyms;
use resolver::{Line, Resolver};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::LazyCell;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

/// The caches start afresh past about this size.
const MAX_CACHED_BYTES: usize = 128 << 20;
/// What an entry of a cache takes, beside its text or its list.
const ENTRY_BYTES: usize = 128;
/// Each holds two descriptors, and the debug information that it has parsed.
const MAX_RESOLVERS: usize = 64;
const MAX_REPORTED_BINARIES: usize = 1000;

/// Where threads begin, for stacks whose end the unwinder could not judge.
const ROOT_FUNCTIONS: [&str; 12] = [
    "_start",
    "_dl_start_user",
    "__libc_start_main",
    "__libc_start_call_main",
    "libc_start_main_stage2",
    "main",
    "start_thread",
    "thread_start",
    "clone",
    "__clone",
    "runtime.goexit",
    "runtime.goexit.abi0",
];

/// A stack, and why it is cut if it is.
type Named = (Stack, Option<&'static str>);

/// The frames of one binary, of the kernel, or of no code at all.
struct Frames {
    module: Arc<Module>,
    /// From the outermost function to the innermost inlined one.
    by_address: FxHashMap<u64, Box<[Arc<Frame>]>>,
    by_line: FxHashMap<Line, Arc<Frame>>,
}

impl Frames {
    fn new(module: Arc<Module>) -> Self {
        Self { module, by_address: FxHashMap::default(), by_line: FxHashMap::default() }
    }

    fn named(name: &str) -> Self {
        Self::new(Arc::new(Module { path: name.to_owned(), ..Module::default() }))
    }

    /// A line's frame carries the first address at which it was seen.
    fn of_line(&mut self, line: Line, address: u64, cached_bytes: &mut usize) -> Arc<Frame> {
        let frame = self.by_line.entry(line).or_insert_with_key(|line| {
            *cached_bytes += 2 * (ENTRY_BYTES + line.function.len() + line.file.len());
            let Line { function, file, number } = line.clone();
            Arc::new(Frame {
                function,
                module: self.module.clone(),
                address,
                file,
                line: number,
                ..Frame::default()
            })
        });
        frame.clone()
    }

    fn of_function(&mut self, function: String, cached_bytes: &mut usize) -> Arc<Frame> {
        self.of_line(Line { function, ..Line::default() }, 0, cached_bytes)
    }

    fn clear(&mut self) {
        *self = Self::new(self.module.clone());
    }
}

struct OpenResolver {
    /// `None` if the binary cannot be read.
    resolver: Option<Resolver>,
    used_ns: u64,
}

pub struct Symbols {
    debug_dirs: Vec<PathBuf>,
    /// By the address space's version, the end, the count of kernel frames, and the addresses.
    by_addresses: FxHashMap<Box<[u64]>, Named>,
    key: Vec<u64>,
    /// By the frames' allocations.
    by_frames: FxHashMap<Box<[usize]>, Stack>,
    binaries: FxHashMap<u64, (Weak<Binary>, Frames)>,
    resolvers: FxHashMap<u64, OpenResolver>,
    kernel: Frames,
    kallsyms: LazyCell<Kallsyms>,
    jit: Frames,
    unknown: Frames,
    cached_bytes: usize,
    batch_ns: u64,
    reported: FxHashSet<String>,
    to_report: Vec<String>,
}

impl Symbols {
    pub fn new(debug_dirs: Vec<PathBuf>) -> Self {
        let debug_dirs = debug_dirs.into_iter().filter_map(|dir| std::path::absolute(dir).ok());
        Self {
            debug_dirs: debug_dirs.chain([debug_file::SYSTEM_DEBUG_DIR.into()]).collect(),
            by_addresses: FxHashMap::default(),
            key: Vec::new(),
            by_frames: FxHashMap::default(),
            binaries: FxHashMap::default(),
            resolvers: FxHashMap::default(),
            kernel: Frames::named("[kernel]"),
            kallsyms: LazyCell::new(Kallsyms::load),
            jit: Frames::named("[jit]"),
            unknown: Frames::named("[unknown]"),
            cached_bytes: 0,
            batch_ns: 0,
            reported: FxHashSet::default(),
            to_report: Vec::new(),
        }
    }

    /// Frees what is no longer needed, and has perf maps read again at their next use.
    pub fn begin_batch(&mut self, now_ns: u64) {
        self.batch_ns = now_ns;
        self.binaries.retain(|_, (binary, _)| binary.strong_count() > 0);
        self.resolvers.retain(|id, _| self.binaries.contains_key(id));
        if self.cached_bytes > MAX_CACHED_BYTES {
            (self.by_addresses, self.by_frames, self.cached_bytes) = Default::default();
            self.binaries.values_mut().for_each(|(_, frames)| frames.clear());
            self.kernel.clear();
        }
    }

    /// The binaries that were found to lack symbols since the last call.
    pub fn take_unnamed_binaries(&mut self) -> Vec<String> {
        std::mem::take(&mut self.to_report)
    }

    pub fn stack(&mut self, sample: &Unwound, addresses: &[u64]) -> Named {
        self.key.clear();
        self.key.extend([sample.space.version, sample.end as u64, sample.kernel_frames as u64]);
        self.key.extend_from_slice(addresses);
        if let Some(named) = self.by_addresses.get(self.key.as_slice()) {
            return named.clone();
        }

        let (kernel, user) = addresses.split_at(sample.kernel_frames);
        let (mut frames, mut is_lasting) = (Vec::new(), true);
        for address in user.iter().rev() {
            is_lasting &= self.push_user_frames(*address, &sample.space, &mut frames);
        }
        let cut = cause_of_cut(sample.end, &frames, user.len());
        for address in kernel.iter().rev() {
            frames.push(self.kernel_frame(*address));
        }
        let too_many = (frames.len() >= MAX_STACK_FRAMES).then_some("too many inlined frames");
        let cut = too_many.or(cut).or(frames.is_empty().then_some("the kernel gave no frames"));
        if let Some(cause) = cut {
            let root = self
                .unknown
                .of_function(format!("{CUT_STACK_PREFIX}: {cause}]"), &mut self.cached_bytes);
            frames.splice(..(frames.len() + 1).saturating_sub(MAX_STACK_FRAMES), [root]);
        }

        let identity = frames.iter().map(|frame| Arc::as_ptr(frame).addr()).collect();
        let stack = self.by_frames.entry(identity).or_insert_with(|| {
            self.cached_bytes += ENTRY_BYTES + 2 * size_of_val(&*frames);
            frames.into()
        });
        let named = (stack.clone(), cut);
        if is_lasting {
            self.cached_bytes += ENTRY_BYTES + size_of_val(&*self.key);
            self.by_addresses.insert(self.key.as_slice().into(), named.clone());
        }
        named
    }

    /// False if the address may mean something else later, as one of JIT code may.
    fn push_user_frames(
        &mut self,
        address: u64,
        space: &AddressSpace,
        out: &mut Vec<Arc<Frame>>,
    ) -> bool {
        let Some(mapping) = space.find(address) else {
            out.push(self.unknown.of_function("[unknown]".to_owned(), &mut self.cached_bytes));
            return true;
        };
        let place = mapping.locate(address);
        let is_file = place.is_some_and(|(binary, _)| binary.is_readable());
        let from_map =
            || space.perf_map.lock().unwrap().find(address, self.batch_ns, &self.jit.module);
        match ((!is_file).then(from_map).flatten(), place) {
            (Some(frame), _) => out.push(frame),
            (None, Some((binary, address))) => self.push_binary_frames(binary, address, out),
            (None, None) => {
                self.report("JIT code without a perf map");
                out.push(self.jit.of_function("[jit]".to_owned(), &mut self.cached_bytes));
            }
        }
        is_file
    }

    fn push_binary_frames(
        &mut self,
        binary: &Arc<Binary>,
        address: u64,
        out: &mut Vec<Arc<Frame>>,
    ) {
        let cached =
            self.binaries.get(&binary.id).and_then(|(_, frames)| frames.by_address.get(&address));
        if let Some(cached) = cached {
            return out.extend_from_slice(cached);
        }
        let lines = self.look_up(binary, address);
        let new = || (Arc::downgrade(binary), Frames::new(binary.module.clone()));
        let (_, frames) = self.binaries.entry(binary.id).or_insert_with(new);
        let found: Box<[_]> = lines
            .into_iter()
            .map(|line| frames.of_line(line, address, &mut self.cached_bytes))
            .collect();
        out.extend_from_slice(&found);
        self.cached_bytes += ENTRY_BYTES;
        frames.by_address.insert(address, found);
    }

    fn look_up(&mut self, binary: &Binary, address: u64) -> Vec<Line> {
        if self.resolvers.len() >= MAX_RESOLVERS && !self.resolvers.contains_key(&binary.id) {
            let idlest =
                self.resolvers.iter().min_by_key(|(_, open)| open.used_ns).map(|(id, _)| *id);
            self.resolvers.retain(|id, _| Some(*id) != idlest);
        }
        let open =
            || OpenResolver { resolver: Resolver::open(binary, &self.debug_dirs), used_ns: 0 };
        let open = self.resolvers.entry(binary.id).or_insert_with(open);
        open.used_ns = self.batch_ns;
        let lines =
            open.resolver.as_mut().map(|resolver| resolver.lines(address)).unwrap_or_default();
        if !lines.is_empty() {
            return lines;
        }
        let path = &binary.module.path;
        if !open.resolver.as_ref().is_some_and(|resolver| resolver.has_symbols)
            && path.starts_with('/')
        {
            self.report(path);
        }
        // The unwind tables know where a function starts, which keeps it in one piece in a flame graph.
        let function = binary.tables().and_then(|tables| tables.function_at(address));
        let start = function.map_or(address, |function| function.addresses.start);
        let name = path.rsplit('/').next().unwrap_or(path);
        vec![Line { function: format!("{name}+{start:#x}"), ..Line::default() }]
    }

    /// Its address is left out, since a shared trace should not give the kernel's layout away.
    fn kernel_frame(&mut self, address: u64) -> Arc<Frame> {
        if let Some(cached) = self.kernel.by_address.get(&address) {
            return cached[0].clone();
        }
        let function = self.kallsyms.function(address).unwrap_or_else(|| {
            self.report("the kernel (see kernel.kptr_restrict)");
            "[kernel]".to_owned()
        });
        let frame = self.kernel.of_function(function, &mut self.cached_bytes);
        self.cached_bytes += ENTRY_BYTES;
        self.kernel.by_address.insert(address, [frame.clone()].into());
        frame
    }

    fn report(&mut self, binary: &str) {
        if self.reported.len() < MAX_REPORTED_BINARIES && !self.reported.contains(binary) {
            self.reported.insert(binary.to_owned());
            self.to_report.push(binary.to_owned());
        }
    }
}

/// `user_frames` start at the root, and came from `depth` addresses.
fn cause_of_cut(end: End, user_frames: &[Arc<Frame>], depth: usize) -> Option<&'static str> {
    let looks_like_root = user_frames.first().is_some_and(|frame| {
        // A stripped C library does not name the functions that call `main` and start threads.
        let is_unnamed_libc = frame.function.starts_with("libc.so.6+") && depth > 1;
        is_unnamed_libc || ROOT_FUNCTIONS.contains(&frame.function.as_str())
    });
    let is_in_doubt = matches!(end, End::FramePointersEnded | End::NoUnwindInfo);
    end.cause().filter(|_| !(is_in_doubt && looks_like_root))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_stacks_are_shared_until_the_caches_start_afresh() {
        let mut symbols = Symbols::new(Vec::new());
        let space = Arc::new(AddressSpace::new(PerfMap::new(1, 0)));
        let (addresses, end) = (0..0, End::UnknownAddress);
        let sample =
            Unwound { time_ns: 0, pid: 1, tid: 1, cpu: 0, space, addresses, kernel_frames: 0, end };
        let (first, _) = symbols.stack(&sample, &[1]);
        assert!(Arc::ptr_eq(&first, &symbols.stack(&sample, &[2]).0));
        for address in 0..(MAX_CACHED_BYTES / ENTRY_BYTES) as u64 {
            symbols.stack(&sample, &[address]);
        }
        symbols.begin_batch(1);
        assert_eq!(Arc::strong_count(&first), 1);
        assert_eq!(symbols.stack(&sample, &[1]).0, first);
    }
}
