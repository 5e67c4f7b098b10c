//! Opens what a trace is written to. The manager opens nothing itself.

use super::SessionError;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const MAX_LINKS: usize = 40;
const MAX_NAMESAKES: u32 = 10_000;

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

    /// Opens it. A regular file has a temporary name until [`NewOutput::keep`].
    pub fn open(&self) -> Result<NewOutput, SessionError> {
        let direct = |descriptor: OwnedFd| NewOutput { descriptor, compress: false, file: None };
        let opened = match self {
            Self::File(path) => open_replacing(path),
            Self::NewFile(path) => open_new(path),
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

/// A regular file that is removed unless it is kept. If we are killed it stays, as `NAME.partial`.
struct Unnamed {
    temporary: TempPath,
    /// Its name to be, as the user wrote it and with links followed.
    path: PathBuf,
    target: PathBuf,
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

    /// Gives a regular file its name, and returns that.
    pub fn keep(&mut self) -> Result<Option<PathBuf>, SessionError> {
        let Some(Unnamed { temporary, path, target }) = self.file.take() else { return Ok(None) };
        match temporary.persist(target) {
            Ok(()) => Ok(Some(path)),
            Err(mut failure) => {
                failure.path.disable_cleanup(true);
                Err(Destination::File(path).error(failure.error))
            }
        }
    }

    /// Starts a file for `path` under the name `temporary`, unless that is taken.
    fn partial(path: &Path, target: &Path, temporary: &Path) -> Option<io::Result<Self>> {
        let temporary = temporary.with_added_extension("partial");
        // Only the owner may read it: a trace holds arguments, paths and stacks.
        let created =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&temporary);
        let finish = |file: File| {
            let (path, target) = (path.to_owned(), std::path::absolute(target)?);
            let (compress, temporary) =
                (Destination::compresses(&path), TempPath::try_from_path(temporary)?);
            Ok(Self {
                descriptor: file.into(),
                compress,
                file: Some(Unnamed { temporary, path, target }),
            })
        };
        let is_taken =
            created.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists);
        (!is_taken).then(|| created.and_then(finish))
    }
}

fn open_replacing(path: &Path) -> io::Result<NewOutput> {
    match fs::metadata(path) {
        Ok(found) if found.file_type().is_socket() => {
            return Err(io::Error::other("it is a socket; write unix:PATH"));
        }
        Ok(found) => {
            // This also refuses a folder, and a file that is read-only.
            let descriptor = File::options().write(true).open(path)?.into();
            if !found.is_file() {
                return Ok(NewOutput {
                    descriptor,
                    compress: Destination::compresses(path),
                    file: None,
                });
            }
        }
        Err(error) => {
            let names_a_file =
                path.file_name().is_some() && !path.as_os_str().as_bytes().ends_with(b"/");
            if error.kind() != io::ErrorKind::NotFound || !names_a_file {
                return Err(error);
            }
        }
    }
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let target = std::iter::successors(Some(path.to_owned()), follow)
        .take(MAX_LINKS)
        .last()
        .unwrap_or_default();
    first_free(&target, |temporary| NewOutput::partial(path, &target, temporary))
}

/// The partial file reserves the name, so that it can be told to others before the file has it.
fn open_new(path: &Path) -> io::Result<NewOutput> {
    first_free(path, |name| {
        NewOutput::partial(name, name, name).filter(|_| name.symlink_metadata().is_err())
    })
}

/// Tries `out.fxt`, `out_2.fxt` and so on.
fn first_free(
    path: &Path,
    open: impl Fn(&Path) -> Option<io::Result<NewOutput>>,
) -> io::Result<NewOutput> {
    let numbered = (2..MAX_NAMESAKES).map(|number| with_suffix(path, &format!("_{number}")));
    let opened = [path.to_owned()].into_iter().chain(numbered).find_map(|name| open(&name));
    opened.unwrap_or(Err(io::ErrorKind::AlreadyExists.into()))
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
        Destination::NewFile(with_suffix(&self.base, &format!("-{:04}", self.last))).open()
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
