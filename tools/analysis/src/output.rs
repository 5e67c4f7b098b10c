//! Where a result goes. A file appears whole or not at all, and is for its owner only.

use crate::error::{Error, Result};
use crate::input::is_standard;
use flate2::{Compression, write::GzEncoder};
use fxtrace_format::file::{Partial, create_replacing, is_gzip_name};
use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

const BUFFER_BYTES: usize = 256 << 10;

enum Encoding {
    Plain(File),
    Gzip(Box<GzEncoder<File>>),
}

impl Write for Encoding {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A result being written. Dropping it unfinished leaves any earlier file as it was.
pub struct Output {
    name: String,
    sink: BufWriter<Encoding>,
    partial: Option<Partial>,
}

impl Output {
    /// Starts writing `path`, or standard output for `-`. A name that ends in `.gz` compresses.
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
        let encoding = match is_gzip_name(path) {
            true => Encoding::Gzip(Box::new(GzEncoder::new(file, Compression::new(2)))),
            false => Encoding::Plain(file),
        };
        Ok(Self { name, sink: BufWriter::with_capacity(BUFFER_BYTES, encoding), partial })
    }

    /// Starts writing a file that has no name.
    pub(crate) fn temporary(file: File) -> Self {
        let sink = BufWriter::with_capacity(BUFFER_BYTES, Encoding::Plain(file));
        Self { name: "a temporary file".to_owned(), sink, partial: None }
    }

    /// Runs `write` on this output, and names the output if it fails.
    pub fn with<T>(&mut self, write: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T> {
        write(self).map_err(|source| Error::Write { name: self.name.clone(), source })
    }

    /// Whether the bytes are compressed on their way out.
    pub(crate) fn compresses(&self) -> bool {
        matches!(self.sink.get_ref(), Encoding::Gzip(_))
    }

    /// Completes the file and gives it its name.
    pub fn finish(mut self) -> Result<()> {
        self.with(|output| {
            output.sink.flush()?;
            if let Encoding::Gzip(encoder) = output.sink.get_mut() {
                encoder.try_finish()?;
            }
            output.partial.take().map_or(Ok(()), Partial::keep)
        })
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
