//! Opens what a trace is written to. The manager opens nothing itself.

use super::SessionError;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const MAX_LINKS: usize = 40;

/// Where a trace goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// A regular file, which is replaced, or a device or FIFO, which is written in place.
    File(PathBuf),
    /// A file that gets a number added to its name if one of that name exists.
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

    /// Whether a file of this name is written as gzip.
    pub fn compresses(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
    }

    /// Opens it. A regular file replaces none, and does not stay, until [`NewOutput::keep`].
    pub fn open(&self) -> Result<NewOutput, SessionError> {
        let direct = |descriptor: OwnedFd| NewOutput { descriptor, compress: false, file: None };
        let opened = match self {
            Self::File(path) => open_file(path, true),
            Self::NewFile(path) => open_file(path, false).and_then(NewOutput::reserve),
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

    pub(super) fn error(&self, cause: io::Error) -> SessionError {
        SessionError::Output { destination: self.to_string(), cause }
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

/// An open [`Destination`]. Dropping it removes its temporary file.
pub struct NewOutput {
    descriptor: OwnedFd,
    /// Whether its name ends in `.gz`.
    pub compress: bool,
    file: Option<Unnamed>,
}

/// A regular file that is removed unless it is kept.
struct Unnamed {
    temporary: TempPath,
    /// As the user wrote it.
    path: PathBuf,
    naming: Naming,
}

enum Naming {
    /// It takes the place of this file, to which any links lead.
    Replace(PathBuf),
    /// It gets its path, or that with a number if another file has it.
    Unique,
    /// It has its path already.
    Done,
}

impl AsFd for NewOutput {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl NewOutput {
    /// The name that a regular file will get.
    pub fn path(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
    }

    /// Another handle to it.
    pub fn file(&self) -> io::Result<File> {
        self.descriptor.try_clone().map(File::from)
    }

    /// Gives a regular file its name for good, and returns that.
    pub fn keep(&mut self) -> Result<Option<PathBuf>, SessionError> {
        let Some(file) = self.file.take() else { return Ok(None) };
        let destination = Destination::File(file.path.clone());
        let mut named = file.into_named().map_err(|cause| destination.error(cause))?;
        named.temporary.disable_cleanup(true);
        Ok(Some(named.path))
    }

    /// Takes a new file's name at once, so that it can be told to others.
    fn reserve(self) -> io::Result<Self> {
        Ok(Self { file: self.file.map(Unnamed::into_named).transpose()?, ..self })
    }
}

impl Unnamed {
    fn into_named(self) -> io::Result<Self> {
        let Self { mut temporary, mut path, naming } = self;
        match naming {
            Naming::Done => return Ok(Self { temporary, path, naming }),
            Naming::Replace(target) => temporary.persist(target)?,
            Naming::Unique => {
                let wanted = path.clone();
                for number in 2.. {
                    temporary = match temporary.persist_noclobber(&path) {
                        Ok(()) => break,
                        Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => {
                            taken.path
                        }
                        Err(failure) => return Err(failure.error),
                    };
                    path = with_suffix(&wanted, &format!("_{number}"));
                }
            }
        }
        Ok(Self { temporary: TempPath::try_from_path(&path)?, path, naming: Naming::Done })
    }
}

fn open_file(path: &Path, replaces: bool) -> io::Result<NewOutput> {
    let compress = Destination::compresses(path);
    match fs::metadata(path) {
        Ok(found) if found.file_type().is_socket() => {
            return Err(io::Error::other("it is a socket; write unix:PATH"));
        }
        Ok(found) if replaces => {
            // This also refuses a folder, and a file that is read-only.
            let descriptor = File::options().write(true).open(path)?.into();
            if !found.is_file() {
                return Ok(NewOutput { descriptor, compress, file: None });
            }
        }
        Err(error)
            if error.kind() != io::ErrorKind::NotFound
                || path.as_os_str().as_bytes().ends_with(b"/") =>
        {
            return Err(error);
        }
        _ => {}
    }
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let target = std::iter::successors(Some(std::path::absolute(path)?), follow)
        .take(MAX_LINKS)
        .last()
        .unwrap_or_default();
    // The folder's own error reads better than one about a temporary name.
    let folder = target.with_file_name("");
    rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK)?;
    // Only the owner may read it: a trace holds arguments, paths and stacks.
    let (file, temporary) = tempfile::Builder::new()
        .prefix(".trace-")
        .suffix(".partial")
        .tempfile_in(folder)?
        .into_parts();
    let naming = if replaces { Naming::Replace(target) } else { Naming::Unique };
    let file_name = Unnamed { temporary, path: path.to_owned(), naming };
    Ok(NewOutput { descriptor: file.into(), compress, file: Some(file_name) })
}

/// A file's name before, and from, its extensions: `out` and `.fxt.gz`.
fn split_name(path: &Path) -> (&OsStr, &OsStr) {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let plain = name.strip_suffix(b".gz").unwrap_or(name);
    let (stem, extensions) = name.split_at(
        plain.iter().rposition(|byte| *byte == b'.').filter(|at| *at > 0).unwrap_or(plain.len()),
    );
    (OsStr::from_bytes(stem), OsStr::from_bytes(extensions))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let (stem, extensions) = split_name(path);
    path.with_file_name(OsString::from_iter([stem, suffix.as_ref(), extensions]))
}

/// `out-0001.fxt`, `out-0002.fxt` and so on, for `out.fxt`.
pub(super) struct NumberedFiles {
    base: PathBuf,
    last: u64,
    keep: Option<usize>,
    pub kept: VecDeque<PathBuf>,
}

impl NumberedFiles {
    /// Numbers go on from those of an earlier run, whose files are never replaced or removed.
    pub fn new(base: &Path, keep: Option<usize>) -> Self {
        let (stem, extensions) = split_name(base);
        let number_of = |name: OsString| {
            let digits = name
                .as_bytes()
                .strip_prefix(stem.as_bytes())?
                .strip_prefix(b"-")?
                .strip_suffix(extensions.as_bytes())?;
            str::from_utf8(digits).ok()?.parse::<u32>().ok()
        };
        let entries = fs::read_dir(base.with_file_name(".")).into_iter().flatten().flatten();
        let last =
            entries.filter_map(|entry| number_of(entry.file_name())).max().unwrap_or(0).into();
        Self { base: base.to_owned(), last, keep, kept: VecDeque::new() }
    }

    pub fn open_next(&mut self) -> Result<NewOutput, SessionError> {
        self.last += 1;
        // It gets its name only in `keep`, so a snapshot is never seen half written.
        let path = with_suffix(&self.base, &format!("-{:04}", self.last));
        open_file(&path, false).map_err(|cause| Destination::File(path).error(cause))
    }

    /// Names the file, and removes the oldest past the limit.
    pub fn keep(&mut self, output: &mut NewOutput) -> Result<PathBuf, SessionError> {
        let path = output.keep()?.unwrap_or_default();
        self.kept.push_back(path.clone());
        let excess = self.keep.map_or(0, |keep| self.kept.len().saturating_sub(keep));
        self.kept.drain(..excess).for_each(|old| _ = fs::remove_file(old));
        Ok(path)
    }
}
