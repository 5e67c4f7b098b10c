//! A trace to read: plain or compressed, from a file or a stream.

use crate::error::{Error, Result};
use crate::functions::file_name;
use crate::scan::{Scan, Visitor};
use crate::scope::Scope;
use fxtrace_format::Reader;
use fxtrace_format::compression::{Compression, decompress};
use fxtrace_format::conventions::Completeness;
use fxtrace_format::reader::ReadError;
use fxtrace_format::record::{MAGIC, Metadata, Record};
use fxtrace_format::stacks::SampleDecoder;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

/// Is called with the number of bytes that a pass has read, and the input's size if that is known.
pub type Progress = Rc<dyn Fn(u64, Option<u64>)>;

enum Source {
    File(File),
    /// A file that is opened for each pass.
    Closed(PathBuf),
    /// Empty once it has been read.
    Stream(Option<Box<dyn Read>>),
}

/// A trace to read.
pub struct Input {
    name: String,
    source: Source,
    /// The path that `source` was opened by, unless it is standard input or a copy.
    path: Option<PathBuf>,
    progress: Progress,
    scope: Scope,
}

impl Input {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let (name, file) = match is_standard(path) {
            true => (
                "standard input".to_owned(),
                io::stdin().as_fd().try_clone_to_owned().map(File::from),
            ),
            false => (path.display().to_string(), File::open(path)),
        };
        let source = file.and_then(|file| match file.metadata()?.is_file() {
            true => Ok(Source::File(file)),
            false => Ok(Source::Stream(Some(Box::new(file)))),
        });
        match source {
            Ok(source) => Ok(Self {
                name,
                path: (matches!(source, Source::File(_)) && !is_standard(path))
                    .then(|| path.to_owned()),
                source,
                progress: Rc::new(|_, _| {}),
                scope: Scope::default(),
            }),
            Err(source) => Err(Error::Read { name, source }),
        }
    }

    /// Has each pass tell `progress` how far it is.
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Narrows `report`, `cut` and `convert` to a part of the trace.
    pub fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Holds no descriptor between passes, for a job with more inputs than a process may open.
    pub fn closed_between_passes(mut self) -> Self {
        self.source = self.path.take().map_or(self.source, Source::Closed);
        self
    }

    /// The same trace, read from a copy.
    pub(crate) fn with_contents(&self, copy: File) -> Self {
        Self {
            name: self.name.clone(),
            source: Source::File(copy),
            path: None,
            progress: self.progress.clone(),
            scope: self.scope.clone(),
        }
    }

    pub(crate) fn show_progress(&self, done: u64, size: u64) {
        (self.progress)(done, Some(size));
    }

    /// What to call the input in a message.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The input's name without the folders.
    pub(crate) fn file_name(&self) -> &str {
        file_name(&self.name)
    }

    /// Whether more than one pass is possible.
    pub(crate) fn is_rereadable(&self) -> bool {
        !matches!(self.source, Source::Stream(_))
    }

    /// Makes a stream of less than `limit` bytes rereadable, by copying it to a temporary file.
    pub(crate) fn spool(&mut self, limit: u64) -> Result<()> {
        let Source::Stream(stream) = &mut self.source else { return Ok(()) };
        let Some(mut stream) = stream.take() else { return Ok(()) };
        let mut copy = tempfile::tempfile().map_err(Error::Temporary)?;
        let mut start = self.with_progress_reports(stream.by_ref().take(limit), None);
        let copied = io::copy(&mut start, &mut copy).map_err(|error| match start.failed {
            true => self.read_error(error),
            false => Error::Temporary(error),
        })?;
        copy.rewind().map_err(Error::Temporary)?;
        self.source = match copied < limit {
            true => Source::File(copy),
            false => Source::Stream(Some(Box::new(copy.chain(stream)))),
        };
        Ok(())
    }

    /// Reads the whole trace, stepping over damage where it can and stopping where it cannot.
    pub fn scan<V: Visitor>(&mut self, visitor: &mut V) -> Result<Scan> {
        let (compression, plain) = self.unpacked()?;
        let mut reader = Reader::new(plain);
        let (mut scan, mut samples) = (Scan::default(), SampleDecoder::new(visitor.kinds()));
        loop {
            if !V::EVENTS_AS_RECORDS {
                scan.records += reader.buffered_events(
                    #[inline(always)]
                    |event, tables| visitor.event(event, tables),
                );
            }
            match reader.next() {
                Ok(Some(entry)) => {
                    scan.records += 1;
                    match &entry.record {
                        Record::Event(event) if !V::EVENTS_AS_RECORDS => {
                            visitor.event(event, entry.tables);
                        }
                        _ => visitor.record(&entry),
                    }
                    match &entry.record {
                        Record::Blob(blob) => {
                            if let Err(cause) =
                                samples.decode(blob, |sample| visitor.sample(sample))
                            {
                                scan.note_damage(entry.offset, cause);
                            }
                        }
                        Record::Metadata(Metadata::BufferOverflow { .. }) => {
                            scan.buffer_overflows += 1
                        }
                        record @ Record::KernelObject(_) => {
                            if let Some(state) = Completeness::from_record(record, entry.tables) {
                                scan.cut_short = state == Completeness::Growing;
                            }
                        }
                        _ => {}
                    }
                }
                Ok(None) => break,
                Err(ReadError::Damaged { offset, cause }) => scan.note_damage(offset, cause),
                // Only the decompressor makes errors that are not the system's.
                Err(ReadError::Io(error)) if error.raw_os_error().is_none() => {
                    let cause =
                        format!("the {compression} stream is cut short or corrupt ({error})");
                    scan.note_damage(reader.offset(), cause);
                    break;
                }
                Err(error) => return Err(self.explain_error(error)),
            }
            visitor.drain()?;
        }
        visitor.drain()?;
        Ok(Scan { name: self.name.clone(), bytes: reader.offset(), ..scan })
    }

    fn unpacked(&mut self) -> Result<(Compression, Box<dyn Read>)> {
        let (stored, size): (Box<dyn Read>, _) = match &mut self.source {
            Source::Stream(stream) => {
                (stream.take().ok_or_else(|| Error::ReadOnce { name: self.name.clone() })?, None)
            }
            Source::Closed(path) => {
                let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
                let (metadata, file) = opened.map_err(|error| self.read_error(error))?;
                (Box::new(file), Some(metadata.len()))
            }
            Source::File(file) => {
                let again = file.rewind().and_then(|()| Ok((file.try_clone()?, file.metadata()?)));
                let (file, metadata) = again.map_err(|error| self.read_error(error))?;
                (Box::new(file), Some(metadata.len()))
            }
        };
        decompress(self.with_progress_reports(stored, size)).map_err(|error| self.read_error(error))
    }

    fn with_progress_reports<R>(&self, inner: R, size: Option<u64>) -> ProgressReader<R> {
        ProgressReader { inner, done: 0, size, failed: false, progress: self.progress.clone() }
    }

    fn read_error(&self, source: io::Error) -> Error {
        Error::Read { name: self.name.clone(), source }
    }

    fn explain_error(&self, error: ReadError) -> Error {
        let name = self.name.clone();
        match error {
            ReadError::Empty => Error::Empty { name },
            ReadError::NotFxt { start } => Error::NotFxt { name, hint: other_format(&start) },
            ReadError::Io(source) => Error::Read { name, source },
            damage => Error::Read { name, source: io::Error::other(damage) },
        }
    }
}

/// Whether `path` stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// What a file that starts with `start` seems to be.
fn other_format(start: &[u8]) -> &'static str {
    match start {
        _ if MAGIC.to_le_bytes().starts_with(start) => "it ends within its first record",
        _ if Compression::of_contents(start) != Compression::None => "it is compressed twice",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "it is compressed with xz; pipe it through `xz -dc`",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive",
        [0x7f, b'E', b'L', b'F', ..] => "it is a program",
        _ if start.starts_with(b"PERFILE2") => "it is a perf.data file",
        _ if start.starts_with(b"PAR1") => "it is a Parquet file",
        _ if matches!(start.trim_ascii_start(), [b'{' | b'[', ..]) => "it looks like JSON",
        [0x0a, ..] => "it looks like a protobuf, such as Perfetto's own format or pprof",
        _ => "it does not start with FXT's magic number",
    }
}

struct ProgressReader<R> {
    inner: R,
    done: u64,
    size: Option<u64>,
    failed: bool,
    progress: Progress,
}

impl<R: Read> Read for ProgressReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.inner.read(buffer);
        self.failed = result.is_err();
        self.done += *result.as_ref().unwrap_or(&0) as u64;
        (self.progress)(self.done, self.size);
        result
    }
}
