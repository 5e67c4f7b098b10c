//! Opens what a trace is written to. The manager opens nothing itself.

use crate::error::Error;
use fxtrace_format::compression::Compression;
use fxtrace_format::file::{self, Partial};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

/// Where a trace goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// A regular file, which is replaced, or a device or FIFO, which is written in place.
    File(PathBuf),
    /// A file that gets a number added to its name if the name is taken.
    NewFile(PathBuf),
    /// Standard output.
    Stdout,
    /// A listening Unix stream socket.
    Unix(PathBuf),
    /// A listening TCP socket, as `HOST:PORT`.
    Tcp(String),
}

impl Destination {
    /// Reads `-`, `unix:PATH`, `tcp:HOST:PORT` or a path.
    pub fn parse(text: &OsStr) -> Self {
        let after =
            |prefix: &str| text.as_bytes().strip_prefix(prefix.as_bytes()).map(OsStr::from_bytes);
        match (after("unix:"), after("tcp:")) {
            (Some(path), _) => Self::Unix(path.into()),
            (_, Some(address)) => {
                Self::Tcp(address.to_string_lossy().trim_start_matches("//").to_owned())
            }
            _ if text == "-" => Self::Stdout,
            _ => Self::File(text.into()),
        }
    }

    /// The path, if this destination is a regular file or would become one.
    pub fn regular_file(&self) -> Option<&Path> {
        let (Self::File(path) | Self::NewFile(path)) = self else { return None };
        (!path.exists() || path.is_file()).then_some(path)
    }

    /// A regular file has a temporary name until [`Output::keep`].
    pub(crate) fn open(&self) -> Result<Output, Error> {
        let direct =
            |descriptor: OwnedFd| Output { descriptor, compress: Compression::None, partial: None };
        let opened = match self {
            Self::File(path) => open_replacing(path),
            Self::NewFile(path) => file::create_new(path)
                .map(|(file, partial)| Output::for_file(path, file, Some(partial))),
            Self::Stdout => io::stdout().as_fd().try_clone_to_owned().map(direct),
            Self::Unix(path) => UnixStream::connect(path).map(|socket| direct(socket.into())),
            Self::Tcp(address) => TcpStream::connect(address)
                .and_then(|socket| socket.set_nodelay(true).map(|()| direct(socket.into()))),
        };
        let terminal = || {
            io::Error::other("it is a terminal, and a trace is binary; redirect it or name a file")
        };
        let checked = opened.and_then(|output| {
            if output.descriptor.is_terminal() { Err(terminal()) } else { Ok(output) }
        });
        checked.map_err(|cause| self.error(cause))
    }

    pub(crate) fn error(&self, cause: io::Error) -> Error {
        Error::Output { destination: self.to_string(), cause }
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) | Self::NewFile(path) => path.display().fmt(formatter),
            Self::Stdout => formatter.write_str("standard output"),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
            Self::Tcp(address) => write!(formatter, "tcp:{address}"),
        }
    }
}

/// An open [`Destination`]. Dropping an output removes its temporary file.
pub(crate) struct Output {
    descriptor: OwnedFd,
    /// What the file's name asks for.
    pub compress: Compression,
    partial: Option<Partial>,
}

impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Output {
    /// The name that a regular file will get.
    pub fn path(&self) -> Option<&Path> {
        self.partial.as_ref().map(Partial::path)
    }

    /// What to call the output in a message, if it was opened for `destination`.
    pub fn label(&self, destination: &Destination) -> String {
        self.path().map_or_else(|| destination.to_string(), |path| path.display().to_string())
    }

    /// Whether [`Self::keep`] would replace a file that has something in it.
    pub fn would_replace(&self) -> bool {
        self.partial
            .as_ref()
            .is_some_and(|it| it.target().metadata().is_ok_and(|old| old.len() > 0))
    }

    /// Whether somebody has deleted the temporary file, or its folder.
    pub fn is_deleted(&self) -> bool {
        self.partial.is_some()
            && self.file().and_then(|file| file.metadata()).is_ok_and(|it| it.nlink() == 0)
    }

    /// Copies all that a regular file holds to `other`.
    pub fn copy_to(&self, other: &Self) -> io::Result<()> {
        let mut original = self.file()?;
        original.rewind()?;
        io::copy(&mut original, &mut other.file()?).map(drop)
    }

    /// Like [`Self::keep`], for an output that nothing writes to any more. If its file has been deleted,
    /// the contents are saved from the descriptor.
    pub fn keep_finished(mut self) -> Result<Option<PathBuf>, Error> {
        if let Some(deleted) = self.is_deleted().then(|| self.partial.take()).flatten() {
            let target = deleted.target().to_owned();
            // Dropping it removes whichever file has its name, so that must come first.
            drop(deleted);
            let _ = fs::create_dir_all(target.with_file_name(""));
            let destination = Destination::File(target);
            let copy = destination.open()?;
            self.copy_to(&copy).map_err(|cause| destination.error(cause))?;
            self = copy;
        }
        self.keep()
    }

    /// Another handle to the descriptor.
    pub fn file(&self) -> io::Result<File> {
        self.descriptor.try_clone().map(File::from)
    }

    /// Gives a regular file its name, and returns that.
    pub fn keep(&mut self) -> Result<Option<PathBuf>, Error> {
        let Some(partial) = self.partial.take() else { return Ok(None) };
        let path = partial.path().to_owned();
        match partial.keep() {
            Ok(()) => Ok(Some(path)),
            Err(cause) => Err(Destination::File(path).error(cause)),
        }
    }

    fn for_file(path: &Path, file: File, partial: Option<Partial>) -> Self {
        Self { descriptor: file.into(), compress: Compression::of_name(path), partial }
    }
}

fn open_replacing(path: &Path) -> io::Result<Output> {
    if fs::metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        return Err(io::Error::other("it is a socket; write unix:PATH"));
    }
    file::create_replacing(path).map(|(file, partial)| Output::for_file(path, file, partial))
}
