//! The names that a JIT compiler appends to `/tmp/perf-PID.map`, as lines of `START SIZE NAME`.

use crate::clock;
use crate::files::open_regular;
use fxtrace_format::stacks::{Frame, Module};
use fxtrace_ipc::procfs;
use rustix::fs::OFlags;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

/// File times come from a clock that lags by up to a tick.
const FILE_CLOCK_LAG_NS: u64 = 10_000_000;
const MAX_FUNCTIONS: usize = 1 << 20;
/// Reading stops at a longer line, so that a huge file of something else cannot stall the profiler.
const MAX_LINE_BYTES: u64 = 256 << 10;

pub struct PerfMap {
    pid: u32,
    started_ns: u64,
    file: Option<File>,
    read_bytes: u64,
    read_at_ns: u64,
    /// By first address, each with its end. They do not overlap.
    functions: BTreeMap<u64, (u64, Arc<Frame>)>,
}

impl PerfMap {
    pub fn new(pid: u32, started_ns: u64) -> Self {
        Self {
            pid,
            started_ns,
            file: None,
            read_bytes: 0,
            read_at_ns: 0,
            functions: BTreeMap::new(),
        }
    }

    /// Looks `address` up, in a map that is no older than `as_of_ns`.
    pub fn find(
        &mut self,
        address: u64,
        as_of_ns: u64,
        module: &Arc<Module>,
    ) -> Option<Arc<Frame>> {
        if self.read_at_ns < as_of_ns {
            self.read_at_ns = as_of_ns;
            self.file = self.file.take().or_else(|| self.open()).inspect(|file| {
                self.read_new_lines(file, module);
            });
        }
        let (_, (end, frame)) = self.functions.range(..=address).next_back()?;
        (address < *end).then(|| frame.clone())
    }

    fn open(&self) -> Option<File> {
        let pid = self.pid;
        let path = match procfs::status_number(pid, "NSpid") {
            Some(inner_pid) => format!("/proc/{pid}/root/tmp/perf-{inner_pid}.map"),
            None => String::new(),
        };
        [path, format!("/tmp/perf-{pid}.map")].iter().find_map(|path| {
            let file = open_regular(Path::new(path), OFlags::NOFOLLOW)?;
            // These files stay behind, so an older one is from an earlier owner of the pid.
            let metadata = file.metadata().ok()?;
            let written_ns = clock::from_file_time((metadata.mtime(), metadata.mtime_nsec()));
            (written_ns + FILE_CLOCK_LAG_NS >= self.started_ns).then_some(file)
        })
    }

    fn read_new_lines(&mut self, file: &File, module: &Arc<Module>) {
        let mut reader = BufReader::new(file);
        if reader.seek(SeekFrom::Start(self.read_bytes)).is_err() {
            return;
        }
        let mut line = Vec::new();
        while let Ok(length) = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)
            && line.ends_with(b"\n")
        {
            self.read_bytes += length as u64;
            self.add(&String::from_utf8_lossy(&line), module);
            line.clear();
        }
    }

    fn add(&mut self, line: &str, module: &Arc<Module>) -> Option<()> {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let (start, rest) = line.trim().split_once(' ')?;
        let (size, name) = rest.trim_start().split_once(' ')?;
        let start = hex(start)?;
        let end = start.checked_add(hex(size)?).filter(|end| *end > start)?;
        // Code that was there before has been freed.
        while let Some((&old_start, _)) =
            self.functions.range(..end).next_back().filter(|(_, (old_end, _))| *old_end > start)
        {
            self.functions.remove(&old_start);
        }
        if self.functions.len() >= MAX_FUNCTIONS {
            self.functions.pop_first();
        }
        let function = name.trim_start().to_owned();
        let frame = Frame { function, module: module.clone(), address: start, ..Frame::default() };
        self.functions.insert(start, (end, Arc::new(frame)));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn later_lines_replace_earlier_ones_and_half_a_line_waits() {
        let file = tempfile::tempfile().unwrap();
        let mut map = PerfMap { file: file.try_clone().ok(), ..PerfMap::new(1, 0) };
        let mut name =
            |address, time| map.find(address, time, &Arc::default()).map(|it| it.function.clone());
        let first = b"100 40 old one\nnonsense\n0x120 0x10 ne";
        file.write_all_at(first, 0).unwrap();
        assert_eq!(name(0x125, 1).as_deref(), Some("old one"));
        file.write_all_at(b"w\n", first.len() as u64).unwrap();
        assert_eq!(name(0x125, 2).as_deref(), Some("new"));
        assert_eq!((name(0x100, 2), name(0x130, 2)), (None, None));
    }
}
