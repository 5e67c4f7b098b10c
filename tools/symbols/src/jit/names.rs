//! The names that one process's generated code has, and has had.

use super::jitdump::Jitdump;
use super::perf_map::PerfMap;
use super::source::{JitCode, JitName, JitSource};
use crate::files::open_regular;
use fxtrace_format::stacks::{Frame, Module};
use fxtrace_ipc::procfs;
use rustix::fs::OFlags;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

const MAX_FUNCTIONS: usize = 1 << 20;
/// Replaced code is kept for the samples that were taken earlier and are named later.
const MAX_REPLACED: usize = 1 << 14;
const MAX_DUMPS: usize = 4;
/// How many forks the names of generated code are followed through.
const MAX_ANCESTORS: usize = 8;

static MODULE: LazyLock<Arc<Module>> =
    LazyLock::new(|| Arc::new(Module { path: "[jit]".to_owned(), ..Module::default() }));

struct Replaced {
    addresses: Range<u64>,
    frame: Arc<Frame>,
    until_ns: u64,
}

#[derive(Default)]
struct Functions {
    /// By first address, each with its end. They do not overlap.
    current: BTreeMap<u64, (u64, Arc<Frame>)>,
    /// In the order in which they were replaced.
    replaced: VecDeque<Replaced>,
}

pub struct JitNames {
    pid: u32,
    sources: Vec<Box<dyn JitSource>>,
    dump_paths: Vec<Vec<u8>>,
    functions: Functions,
    /// The parent's names and their parents', each with the time of the fork.
    ancestors: Vec<(Arc<Mutex<JitNames>>, u64)>,
    read_ns: u64,
    /// Whether the last reading found a file.
    pub has_source: bool,
    /// Whether the process was gone before the last reading, so that no more names can come.
    pub is_final: bool,
}

impl JitNames {
    pub fn new(pid: u32, started_ns: u64) -> Self {
        Self {
            pid,
            sources: vec![Box::new(PerfMap::new(pid, started_ns))],
            dump_paths: Vec::new(),
            functions: Functions::default(),
            ancestors: Vec::new(),
            read_ns: 0,
            has_source: false,
            is_final: false,
        }
    }

    /// The module of every generated frame.
    pub fn module() -> Arc<Module> {
        MODULE.clone()
    }

    /// Lets code that this process does not name keep the name that its parent gave before the fork.
    pub fn inherit(&mut self, parent: &Arc<Mutex<Self>>, fork_ns: u64) {
        self.ancestors = vec![(parent.clone(), fork_ns)];
        self.ancestors.extend(parent.lock().unwrap().ancestors.iter().take(MAX_ANCESTORS).cloned());
    }

    /// Whether a mapping of `path` announces a jitdump.
    pub fn is_dump(path: &[u8]) -> bool {
        let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        path.starts_with(b"/") && name.starts_with(b"jit-") && name.ends_with(b".dump")
    }

    pub fn add_dump(&mut self, path: &[u8]) {
        if self.dump_paths.len() == MAX_DUMPS || self.dump_paths.iter().any(|known| known == path) {
            return;
        }
        let in_root = [format!("/proc/{}/root", self.pid).as_bytes(), path].concat();
        let open = |path| open_regular(Path::new(OsStr::from_bytes(path)), OFlags::NOFOLLOW);
        if let Ok(file) = open(&in_root).or_else(|_| open(path)) {
            let clock_offset_ns = procfs::time_offsets(self.pid).monotonic_ns;
            self.sources.push(Box::new(Jitdump::new(file, clock_offset_ns)));
            self.dump_paths.push(path.to_vec());
        }
    }

    /// Reads what the process has added, unless that was done at `batch_ns` already.
    pub fn update(&mut self, batch_ns: u64) {
        if self.read_ns >= batch_ns || self.is_final {
            return;
        }
        self.read_ns = batch_ns;
        self.is_final = !Path::new(&format!("/proc/{}", self.pid)).exists();
        for source in &mut self.sources {
            self.has_source |= source.read_new(&mut |code| self.functions.add(code));
        }
        // Ancestors never lock their descendants, so this cannot deadlock.
        for (ancestor, _) in &self.ancestors {
            ancestor.lock().unwrap().update(batch_ns);
        }
    }

    /// The function that was at `address` at `time_ns`. Code that ran before it was listed gets the
    /// first name that its address was given.
    pub fn find(&self, address: u64, time_ns: u64) -> Option<Arc<Frame>> {
        let inherited = |(ancestor, fork_ns): &(Arc<Mutex<Self>>, u64)| {
            ancestor.lock().unwrap().functions.find(address, *fork_ns)
        };
        self.functions.find(address, time_ns).or_else(|| self.ancestors.iter().find_map(inherited))
    }
}

impl Functions {
    fn find(&self, address: u64, time_ns: u64) -> Option<Arc<Frame>> {
        let later = self.replaced.partition_point(|old| old.until_ns <= time_ns);
        let old = self.replaced.range(later..).find(|old| old.addresses.contains(&address));
        old.map(|old| &old.frame).or_else(|| self.current_at(address)).cloned()
    }

    fn current_at(&self, address: u64) -> Option<&Arc<Frame>> {
        let (_, (end, frame)) = self.current.range(..=address).next_back()?;
        (address < *end).then_some(frame)
    }

    fn add(&mut self, JitCode { addresses, name, since_ns }: JitCode) {
        let frame = match name {
            JitName::MovedFrom(address) => self.current_at(address).cloned(),
            JitName::Given(function) => {
                let (module, address) = (JitNames::module(), addresses.start);
                Some(Arc::new(Frame { function, module, address, ..Frame::default() }))
            }
        };
        let Some(frame) = frame.filter(|_| !addresses.is_empty()) else { return };
        if self
            .current
            .get(&addresses.start)
            .is_some_and(|old| (old.0, &old.1) == (addresses.end, &frame))
        {
            return;
        }
        // Code that was there before has been freed.
        let until_ns = self.replaced.back().map_or(since_ns, |last| last.until_ns.max(since_ns));
        while let Some((&start, (end, old))) = self.current.range(..addresses.end).next_back()
            && *end > addresses.start
        {
            self.replaced.push_back(Replaced {
                addresses: start..*end,
                frame: old.clone(),
                until_ns,
            });
            self.current.remove(&start);
        }
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED));
        if self.current.len() >= MAX_FUNCTIONS {
            self.current.pop_first();
        }
        self.current.insert(addresses.start, (addresses.end, frame));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_the_name_of_its_time() {
        let mut functions = Functions::default();
        let given = |name: &str| JitName::Given(name.to_owned());
        for (addresses, name, since_ns) in [
            (0x100..0x140, given("first"), 10),
            (0x120..0x130, given("second"), 20),
            (0x200..0x210, JitName::MovedFrom(0x120), 30),
            (0x110..0x130, given("third"), 40),
        ] {
            functions.add(JitCode { addresses, name, since_ns });
        }
        let name =
            |address, time_ns| functions.find(address, time_ns).map(|it| it.function.clone());
        let names = [5, 19, 20, 39, 40].map(|time_ns| name(0x125, time_ns).unwrap());
        assert_eq!(names, ["first", "first", "second", "second", "third"]);
        assert_eq!((name(0x135, 25), name(0x205, 35).unwrap()), (None, "second".to_owned()));
    }
}
