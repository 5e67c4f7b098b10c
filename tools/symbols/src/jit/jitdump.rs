//! `jit-PID.dump`, whose records have times. The format is in the kernel's
//! `tools/perf/Documentation/jitdump-specification.txt`. A process announces the file by mapping it.

use super::source::{JitCode, JitName, JitSource};
use crate::clock;
use crate::files::{Stamp, c_string, u32_at, u64_at};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_BYTES: usize = 40;
/// A header flag: times are the CPU's own counter, not `CLOCK_MONOTONIC`.
const COUNTER_TIMES: u64 = 1;
/// Each record starts with its kind, its size and its time.
const PREFIX_BYTES: usize = 16;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
/// A record's name comes before its machine code, which is skipped.
const MAX_READ_BYTES: usize = 4096;

pub struct Jitdump {
    file: File,
    /// How far the process's time namespace moves its clock.
    clock_offset_ns: i64,
    read_bytes: u64,
}

impl Jitdump {
    pub fn new(file: File, clock_offset_ns: i64) -> Self {
        Self { file, clock_offset_ns, read_bytes: 0 }
    }

    fn read_records(&mut self, add: &mut dyn FnMut(JitCode)) -> Option<()> {
        let (stamp, mut header) = (Stamp::of(&self.file)?, [0; HEADER_BYTES]);
        self.file
            .read_exact_at(&mut header, 0)
            .ok()
            .filter(|()| u32_at(&header, 0) == Some(MAGIC))?;
        self.read_bytes = self.read_bytes.max(u32_at(&header, 8)?.into());
        let mut reader = BufReader::with_capacity(64 << 10, &self.file);
        reader.seek(SeekFrom::Start(self.read_bytes)).ok()?;
        let mut buffer = [0; MAX_READ_BYTES];
        loop {
            reader.read_exact(&mut buffer[..PREFIX_BYTES]).ok()?;
            let bytes = u32_at(&buffer, 4)? as usize;
            if bytes < PREFIX_BYTES || self.read_bytes + bytes as u64 > stamp.bytes {
                return None;
            }
            let record = &mut buffer[..bytes.min(MAX_READ_BYTES)];
            reader.read_exact(&mut record[PREFIX_BYTES..]).ok()?;
            reader.seek_relative((bytes - record.len()) as i64).ok()?;
            self.read_bytes += bytes as u64;
            let since_ns = match u64_at(&header, 32)? & COUNTER_TIMES {
                0 => clock::from_monotonic(
                    i128::from(u64_at(record, 8)?) - i128::from(self.clock_offset_ns),
                ),
                _ => clock::from_file_time(stamp.modified),
            };
            if let Some(code) = parse(record, since_ns) {
                add(code);
            }
        }
    }
}

impl JitSource for Jitdump {
    fn read_new(&mut self, add: &mut dyn FnMut(JitCode)) -> bool {
        self.read_records(add);
        true
    }
}

fn parse(record: &[u8], since_ns: u64) -> Option<JitCode> {
    let (start_at, name) = match u32_at(record, 0)? {
        CODE_LOAD => {
            let name = c_string(record, 56).or(record.get(56..))?;
            (32, JitName::Given(String::from_utf8_lossy(name).into_owned()))
        }
        CODE_MOVE => (40, JitName::MovedFrom(u64_at(record, 32)?)),
        _ => return None,
    };
    let (start, bytes) = (u64_at(record, start_at)?, u64_at(record, start_at + 8)?);
    Some(JitCode { addresses: start..start.checked_add(bytes)?, name, since_ns })
}
