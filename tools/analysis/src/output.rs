//! Where a result goes. A file appears whole or not at all, and is for its owner only.

use crate::error::{Error, Result};
use crate::input::is_standard;
use fxtrace_format::compression::{Compression, Encoder};
use fxtrace_format::file::{Partial, create_replacing};
use std::fs::{self, File};
use std::io::{self, BufWriter, IntoInnerError, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

const BUFFER_BYTES: usize = 256 << 10;

/// A result being written. Dropping it unfinished leaves any earlier file as it was.
pub struct Output {
    name: String,
    sink: BufWriter<Encoder<File>>,
    partial: Option<Partial>,
}

impl Output {
    /// Starts writing `path`, or standard output for `-`. A name that ends in `.gz` or `.zst` compresses.
    pub fn create(path: &Path) -> Result<Self> {
        let (name, opened) = match is_standard(path) {
            true => {
                let stdout = io::stdout().as_fd().try_clone_to_owned();
                ("standard output".to_owned(), stdout.map(|stdout| (stdout.into(), None)))
            }
            false => (path.display().to_string(), create_replacing(path)),
        };
        let (file, partial) =
            opened.map_err(|source| Error::Write { name: name.clone(), source })?;
        let encoder = Encoder::new(file, Compression::of_name(path))
            .map_err(|source| Error::Write { name: name.clone(), source })?;
        Ok(Self { name, sink: BufWriter::with_capacity(BUFFER_BYTES, encoder), partial })
    }

    /// Starts writing a file that has no name.
    pub(crate) fn temporary(file: File) -> Self {
        let sink = BufWriter::with_capacity(BUFFER_BYTES, Encoder::plain(file));
        Self { name: "a temporary file".to_owned(), sink, partial: None }
    }

    /// Runs `write` on this output, and names the output if it fails.
    pub fn with<T>(&mut self, write: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T> {
        write(self).map_err(|source| Error::Write { name: self.name.clone(), source })
    }

    /// Whether the bytes are compressed on their way out.
    pub(crate) fn compresses(&self) -> bool {
        self.sink.get_ref().compresses()
    }

    /// Completes the file and gives it its name.
    pub fn finish(self) -> Result<()> {
        let Self { name, sink, partial } = self;
        let encoder = sink.into_inner().map_err(IntoInnerError::into_error);
        let kept = encoder
            .and_then(Encoder::finish)
            .and_then(|_file| partial.map_or(Ok(()), Partial::keep));
        kept.map_err(|source| Error::Write { name, source })
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sink.write(bytes)
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sink.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}

/// Refuses an `output` that is one of the `inputs`, or a terminal if the result is not text.
pub fn check_output(output: &Path, inputs: &[impl AsRef<Path>], is_binary: bool) -> Result<()> {
    let identity = |path: &Path, standard| {
        let found = fs::metadata(if is_standard(path) { Path::new(standard) } else { path }).ok();
        found.filter(|found| found.is_file()).map(|file| (file.dev(), file.ino()))
    };
    let target = identity(output, "/dev/stdout");
    let is_target = |input: &_| identity(AsRef::as_ref(input), "/dev/stdin") == target;
    let refusal = if target.is_some() && inputs.iter().any(is_target) {
        format!("{} is an input too; write the result to another file", output.display())
    } else if is_binary && is_standard(output) && io::stdout().is_terminal() {
        "the result is binary, and standard output is a terminal; name a file with -o".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::Refused(refusal))
}

/// Makes a folder for results, unless it is there.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(|source| Error::writing(path, source))
}
