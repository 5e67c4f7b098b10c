//! One descriptor that a trace is written to: a file, a pipe or a socket.

use fxtrace_format::TraceWriter;
use fxtrace_format::compression::{Compression, Encoder};
use fxtrace_format::conventions::{Completeness, Missing};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl, fstatvfs};
use rustix::io::{ReadWriteFlags, pwritev2};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Writing stops while a twentieth of the disk, or this much, is still free.
const DISK_RESERVE_BYTES: u64 = 64 << 20;
/// The start of a trace is written even then, so that the file loads.
const ALWAYS_ALLOWED_BYTES: u64 = 1024;
/// More than the note that says why a file ends early.
const NOTE_ROOM_BYTES: u64 = 2048;
/// Perfetto refuses a gzip member that is cut short, so each is finished in memory and written whole.
const MEMBER_BYTES: usize = 1 << 20;
const MEMBER_AGE: Duration = Duration::from_secs(1);
const ABORT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Why an output took no more.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum OutputError {
    #[error("the receiver closed its end")]
    ReceiverGone,
    #[error("the disk is almost full")]
    DiskAlmostFull,
    #[error("the output stopped taking data")]
    Abandoned,
    #[error("cannot write the trace: {0}")]
    Write(io::Error),
}

impl From<io::Error> for OutputError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::ReceiverGone,
            _ => Self::Write(error),
        }
    }
}

/// What a sink's thread shares with its owner. Neither value publishes anything else.
#[derive(Default)]
pub(crate) struct SinkStatus {
    pub written_bytes: AtomicU64,
    pub is_aborted: AtomicBool,
}

/// A gzip member or a zstd frame.
struct Member {
    encoder: Encoder<Vec<u8>>,
    input_bytes: usize,
    started: Instant,
}

/// A descriptor from a consumer. Whoever writes to it must have SIGPIPE and SIGXFSZ blocked or ignored.
pub struct Output {
    file: File,
    /// The flags to put back, for anything but a regular file.
    original_flags: Option<OFlags>,
    compression: Compression,
    member: Option<Member>,
    bytes: u64,
    /// The trace's latest time among the records given so far.
    given_ns: u64,
    /// After each of the last writes, back to [`NOTE_ROOM_BYTES`] before the end: the output's size, and
    /// the trace's latest time.
    ends: VecDeque<(u64, u64)>,
}

impl Output {
    /// Takes over `descriptor`.
    pub fn new(descriptor: OwnedFd, compression: Compression) -> Self {
        let (original_flags, member, bytes, given_ns, ends) = Default::default();
        Self { file: descriptor.into(), original_flags, compression, member, bytes, given_ns, ends }
    }

    /// Called on the sink's thread, since even `fstat` can block.
    pub(crate) fn open(mut self) -> io::Result<Self> {
        if !self.file.metadata()?.is_file() {
            // A blocking write to a stalled reader could never be given up.
            let flags = *self.original_flags.insert(fcntl_getfl(&self.file)?);
            fcntl_setfl(&self.file, flags | OFlags::NONBLOCK)?;
        }
        Ok(self)
    }

    /// How many bytes the descriptor has taken.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Writes whole records.
    pub(crate) fn write(
        &mut self,
        records: &[u8],
        last_ns: u64,
        status: &SinkStatus,
    ) -> Result<(), OutputError> {
        self.given_ns = last_ns;
        if self.compression == Compression::None {
            return self.write_whole(records, status);
        }
        let member = match &mut self.member {
            Some(member) => member,
            None => self.member.insert(Member {
                encoder: Encoder::new(Vec::new(), self.compression)?,
                input_bytes: 0,
                started: Instant::now(),
            }),
        };
        member.encoder.write_all(records)?;
        member.input_bytes += records.len();
        let is_due = member.input_bytes >= MEMBER_BYTES
            || member.started.elapsed() >= MEMBER_AGE
            || self.bytes == 0;
        if is_due { self.flush(status) } else { Ok(()) }
    }

    /// Writes what a pipe, socket or device takes without waiting, whatever flags a consumer has set on
    /// it since. Any error is left for [`Self::write`] to meet.
    pub(crate) fn write_at_once(&mut self, records: &[u8], status: &SinkStatus) -> Option<usize> {
        self.original_flags.filter(|_| self.compression == Compression::None)?;
        let count =
            pwritev2(&self.file, &[IoSlice::new(records)], u64::MAX, ReadWriteFlags::NOWAIT)
                .ok()?;
        self.bytes += count as u64;
        status.written_bytes.fetch_add(count as u64, Relaxed);
        Some(count)
    }

    pub(crate) fn flush(&mut self, status: &SinkStatus) -> Result<(), OutputError> {
        let Some(member) = self.member.take() else { return Ok(()) };
        self.write_whole(&member.encoder.finish()?, status)
    }

    /// Notices a dead receiver, and passes on what is held back, while there is nothing to write.
    pub(crate) fn idle(&mut self, status: &SinkStatus) -> Result<(), OutputError> {
        let mut watched = [PollFd::new(&self.file, PollFlags::empty())];
        match poll(&mut watched, Some(&Timespec::default())) {
            Ok(1) => Err(OutputError::ReceiverGone),
            _ => self.flush(status),
        }
    }

    /// Leaves a regular file with all of `bytes` or none, so that it always loads.
    fn write_whole(&mut self, bytes: &[u8], status: &SinkStatus) -> Result<(), OutputError> {
        let is_regular = self.original_flags.is_none();
        if is_regular
            && self.bytes + bytes.len() as u64 > ALWAYS_ALLOWED_BYTES
            && !self.disk_has_room(bytes.len())
        {
            return Err(OutputError::DiskAlmostFull);
        }
        let mut rest = bytes;
        while !rest.is_empty() {
            match self.file.write(rest) {
                Ok(count @ 1..) => {
                    rest = &rest[count..];
                    status.written_bytes.fetch_add(count as u64, Relaxed);
                }
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) =>
                {
                    if status.is_aborted.load(Relaxed) {
                        return Err(OutputError::Abandoned);
                    }
                    let _ =
                        poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&ABORT_CHECK));
                }
                failure => {
                    if is_regular {
                        let _ = self.take_back((bytes.len() - rest.len()) as u64);
                    }
                    return Err(failure.err().unwrap_or(io::ErrorKind::WriteZero.into()).into());
                }
            }
        }
        self.bytes += bytes.len() as u64;
        self.ends.push_back((self.bytes, self.given_ns));
        while self.ends.get(1).is_some_and(|(end, _)| end + NOTE_ROOM_BYTES <= self.bytes) {
            self.ends.pop_front();
        }
        Ok(())
    }

    /// Has a regular file say why it ends early. If not even that fits, the last writes make way for the note.
    pub(crate) fn note_failure(&mut self, error: &OutputError) {
        if self.original_flags.is_some() {
            return;
        }
        let missing = Missing::new("the rest of the recording", error.to_string());
        for (bytes, last_ns) in std::mem::take(&mut self.ends).into_iter().rev() {
            if self.take_back(self.bytes - bytes).is_err() {
                return;
            }
            self.bytes = bytes;
            if self.append_note(&missing, last_ns).is_ok() {
                return;
            }
        }
    }

    fn append_note(&mut self, missing: &Missing, time_ns: u64) -> io::Result<()> {
        // The trace's own writer has moved on, so a new one defines what the note needs.
        let mut writer = TraceWriter::new(None);
        writer.write_missing(missing, time_ns);
        writer.write_completeness(Completeness::Complete);
        let mut encoder = Encoder::new(Vec::new(), self.compression)?;
        writer.flush_to(&mut encoder)?;
        let bytes = encoder.finish()?;
        let written = self.file.write(&bytes)?;
        if written < bytes.len() {
            return self.take_back(written as u64).and(Err(io::ErrorKind::WriteZero.into()));
        }
        self.bytes += written as u64;
        Ok(())
    }

    /// Cuts the last `count` bytes off a regular file.
    fn take_back(&mut self, count: u64) -> io::Result<()> {
        let end = self.file.seek(SeekFrom::Current(-count.cast_signed()))?;
        self.file.set_len(end)
    }

    fn disk_has_room(&self, bytes: usize) -> bool {
        // Some file systems report no size.
        fstatvfs(&self.file).ok().filter(|disk| disk.f_blocks > 0).is_none_or(|disk| {
            let reserve =
                (disk.f_blocks.saturating_mul(disk.f_frsize) / 20).min(DISK_RESERVE_BYTES);
            disk.f_bavail.saturating_mul(disk.f_frsize) >= reserve + bytes as u64
        })
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(flags) = self.original_flags {
            let _ = fcntl_setfl(&self.file, flags);
        }
    }
}
