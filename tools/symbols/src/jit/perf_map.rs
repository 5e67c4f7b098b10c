//! `/tmp/perf-PID.map`, whose lines are `START SIZE NAME`.

use super::source::{JitCode, JitName, JitSource};
use crate::clock;
use crate::files::{Stamp, descriptor_path, open_regular};
use fxtrace_ipc::clock::trace_time_ns;
use fxtrace_ipc::procfs;
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

/// File times come from a clock that lags by up to a tick.
const FILE_CLOCK_LAG_NS: u64 = 10_000_000;
/// Lines that are found together are taken to have been written within this time.
const MAX_SPREAD_NS: u64 = 250_000_000;
/// Reading stops at a longer line, so that a huge file of something else cannot stall the profiler.
const MAX_LINE_BYTES: u64 = 256 << 10;

pub struct PerfMap {
    pid: u32,
    started_ns: u64,
    /// The process's own `/tmp` and pid, which differ in a container. The folder is kept open because
    /// the map may be written as the process exits.
    own_view: Option<(OwnedFd, u32)>,
    file: Option<File>,
    read_bytes: u64,
    read_ns: u64,
    /// The line that ends at `read_bytes`. If it is no longer there, the file was written afresh.
    last_line: Vec<u8>,
}

impl PerfMap {
    pub fn new(pid: u32, started_ns: u64) -> Self {
        let (own_view, file, last_line) = (None, None, Vec::new());
        Self { pid, started_ns, own_view, file, read_bytes: 0, read_ns: 0, last_line }
    }

    fn open(&mut self) -> Option<File> {
        let pid = self.pid;
        self.own_view = self.own_view.take().or_else(|| {
            let (path, flags) = (format!("/proc/{pid}/root/tmp"), OFlags::PATH | OFlags::CLOEXEC);
            rustix::fs::open(path, flags, Mode::empty())
                .ok()
                .zip(procfs::status_number(pid, "NSpid"))
        });
        let path = match &self.own_view {
            Some((folder, own_pid)) => descriptor_path(folder).join(format!("perf-{own_pid}.map")),
            None => format!("/tmp/perf-{pid}.map").into(),
        };
        // These files stay behind, so an older file is from an earlier owner of the pid.
        let file = open_regular(&path, OFlags::NOFOLLOW).ok()?;
        let written_ns = clock::from_file_time(Stamp::of(&file)?.modified);
        (written_ns + FILE_CLOCK_LAG_NS >= self.started_ns).then_some(file)
    }

    fn read_lines(&mut self, file: &File, add: &mut dyn FnMut(JitCode)) -> Option<()> {
        let (stamp, mut line) = (Stamp::of(file)?, self.last_line.clone());
        let line_start = self.read_bytes - line.len() as u64;
        if file.read_exact_at(&mut line, line_start).is_err() || line != self.last_line {
            (self.read_bytes, self.last_line) = (0, Vec::new());
        }
        // Lines have no times. The last new line was written at the file's time, and the other lines
        // are spread evenly over the time since the last reading.
        let written_ns = clock::from_file_time(stamp.modified);
        let spread_ns = written_ns.saturating_sub(self.read_ns).min(MAX_SPREAD_NS);
        let new_bytes = stamp.bytes.saturating_sub(self.read_bytes);
        self.read_ns = trace_time_ns();

        let mut reader = BufReader::new(file);
        reader.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        while self.read_bytes < stamp.bytes {
            line.clear();
            reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).ok()?;
            line.ends_with(b"\n").then_some(())?;
            self.read_bytes += line.len() as u64;
            let later_share = stamp.bytes.saturating_sub(self.read_bytes) as f64 / new_bytes as f64;
            let since_ns = written_ns - (spread_ns as f64 * later_share) as u64;
            if let Some((addresses, name)) = parse(&String::from_utf8_lossy(&line)) {
                add(JitCode { addresses, name: JitName::Given(name.to_owned()), since_ns });
            }
            std::mem::swap(&mut line, &mut self.last_line);
        }
        Some(())
    }
}

impl JitSource for PerfMap {
    fn read_new(&mut self, add: &mut dyn FnMut(JitCode)) -> bool {
        let Some(file) = self.open().or_else(|| self.file.take()) else { return false };
        self.read_lines(&file, add);
        self.file = Some(file);
        true
    }
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    Some((hex(start)?..hex(start)?.checked_add(hex(size)?)?, name.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_line_waits_and_a_rewritten_map_is_read_again() {
        let file = tempfile::tempfile().unwrap();
        let mut map = PerfMap { file: file.try_clone().ok(), ..PerfMap::new(u32::MAX, 0) };
        let mut after_writing = |text: &str, offset| {
            file.write_all_at(text.as_bytes(), offset).unwrap();
            let mut found = Vec::new();
            map.read_new(&mut |code| {
                let JitName::Given(name) = code.name else { unreachable!() };
                found.push(format!("{:x?} {name}", code.addresses));
            });
            found
        };
        let first = "100 40 old one\nnonsense\n0x120 0x10 ne";
        assert_eq!(after_writing(first, 0), ["100..140 old one"]);
        assert_eq!(after_writing("w\n", first.len() as u64), ["120..130 new"]);
        let name = "x".repeat(first.len());
        assert_eq!(after_writing(&format!("1 1 {name}\n"), 0), [format!("1..2 {name}")]);
    }
}
