//! Files that appear whole or not at all, and are for their owner only: a trace holds arguments,
//! paths and stacks.
//!
//! A file that is being written holds a lock, so that no second writer replaces it. The lock goes
//! wherever the descriptor goes, and ends with the last process that has one.

use crate::compression::Compression;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const MAX_LINKS: usize = 40;
const MAX_NAMESAKES: u32 = 10_000;

/// A regular file that is removed unless it is kept. If we are killed, it stays as `NAME.partial`.
pub struct Partial {
    temporary: TempPath,
    path: PathBuf,
    target: PathBuf,
}

impl Partial {
    /// The name that the file will get, as the user wrote it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same name, made absolute and with links followed.
    pub fn target(&self) -> &Path {
        &self.target
    }

    /// Gives the file its name. If that fails, the file stays under its temporary name.
    pub fn keep(self) -> io::Result<()> {
        self.temporary.persist(self.target).map_err(|mut failure| {
            failure.path.disable_cleanup(true);
            failure.error
        })
    }

    /// Starts a file for `path` under the name `temporary`, unless that is taken.
    fn create(path: &Path, target: &Path, temporary: &Path) -> io::Result<Option<(File, Self)>> {
        let target = std::path::absolute(target)?;
        match File::options().read(true).write(true).create_new(true).mode(0o600).open(temporary) {
            Ok(file) => {
                // A file system without locks can still hold a trace.
                let _ = file.lock();
                let temporary = TempPath::try_from_path(temporary)?;
                Ok(Some((file, Self { temporary, path: path.to_owned(), target })))
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Starts the file that will replace `path`, or what that links to. A device or FIFO is written in
/// place, and has no [`Partial`]. A file that is still being written is refused.
pub fn create_replacing(path: &Path) -> io::Result<(File, Option<Partial>)> {
    // This also refuses a folder, and a file that is read-only.
    match File::options().write(true).open(path) {
        Ok(found) if !found.metadata()?.is_file() => {
            // Any number of traces can go to `/dev/null`, but two would garble a FIFO.
            let is_taken = found.metadata()?.file_type().is_fifo()
                && matches!(found.try_lock(), Err(TryLockError::WouldBlock));
            return if is_taken { Err(in_use()) } else { Ok((found, None)) };
        }
        Ok(_) => {}
        Err(error) => {
            let names_a_file =
                path.file_name().is_some() && !path.as_os_str().as_bytes().ends_with(b"/");
            if error.kind() != io::ErrorKind::NotFound || !names_a_file {
                return Err(error);
            }
        }
    }
    let target = follow_links(path);
    let (file, partial) = first_free(&partial_name(&target), |name| {
        let created = Partial::create(path, &target, name)?;
        if created.is_none() && open_if_locked(name).is_some() {
            Err(in_use())
        } else {
            Ok(created)
        }
    })?;
    // This check comes last, since the other writer may have renamed its file meanwhile.
    if open_if_locked(&target).is_some() { Err(in_use()) } else { Ok((file, Some(partial))) }
}

/// Starts a file that replaces none: `path`, with a number added if that is taken. The partial file
/// reserves the name, so that it can be told to others before the file has it.
pub fn create_new(path: &Path) -> io::Result<(File, Partial)> {
    first_free(path, |name| {
        let created = Partial::create(name, name, &partial_name(name))?;
        Ok(created.filter(|_| name.symlink_metadata().is_err()))
    })
}

/// Opens the file that is being written for `path`, whether or not it has that name yet.
pub fn open_unfinished(path: &Path) -> Option<File> {
    let target = follow_links(path);
    let partial = partial_name(&target);
    let found =
        namesakes(&partial).take_while(|name| name.exists()).find_map(|name| open_if_locked(&name));
    found.or_else(|| open_if_locked(&target))
}

/// The error for a file that is still being written.
pub fn in_use() -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, "another recording or command is writing it")
}

/// Whether writing to one path would spoil what is at the other, or what will be there.
pub fn is_same(first: &Path, second: &Path) -> bool {
    let future_name = |path| {
        let target = follow_links(path);
        Some(target.with_file_name(".").canonicalize().ok()?.join(target.file_name()?))
    };
    match (fs::metadata(first), fs::metadata(second)) {
        (Ok(first), Ok(second)) => {
            (first.dev(), first.ino()) == (second.dev(), second.ino())
                && !first.file_type().is_char_device()
        }
        _ => future_name(first).is_some_and(|name| Some(name) == future_name(second)),
    }
}

fn open_if_locked(path: &Path) -> Option<File> {
    // Opening a FIFO would block.
    let file = path.is_file().then(|| File::open(path).ok())??;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then_some(file)
}

/// Unlike `canonicalize`, this takes a link to a file that does not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let links = std::iter::successors(Some(path.to_owned()), follow);
    links.take(MAX_LINKS).last().unwrap_or_default()
}

fn partial_name(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// `out.fxt`, `out_2.fxt` and so on.
fn namesakes(path: &Path) -> impl Iterator<Item = PathBuf> {
    let numbered = (2..MAX_NAMESAKES).map(|number| with_suffix(path, &format!("_{number}")));
    [path.to_owned()].into_iter().chain(numbered)
}

fn first_free<T>(path: &Path, create: impl Fn(&Path) -> io::Result<Option<T>>) -> io::Result<T> {
    let created = namesakes(path).find_map(|name| create(&name).transpose());
    created.unwrap_or(Err(io::ErrorKind::AlreadyExists.into()))
}

/// A file's name before, and from, its extensions: `out` and `.fxt.gz`.
pub fn split_name(path: &Path) -> (&OsStr, &OsStr) {
    let plain = match Compression::of_name(path) {
        Compression::None => path,
        _ => path.file_stem().map_or(path, Path::new),
    };
    let stem = plain.file_stem().unwrap_or_default();
    (stem, OsStr::from_bytes(&path.file_name().unwrap_or_default().as_bytes()[stem.len()..]))
}

/// `path` with `suffix` before its extensions.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let (stem, extensions) = split_name(path);
    path.with_file_name(OsString::from_iter([stem, suffix.as_ref(), extensions]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suffix_goes_before_the_extensions() {
        for (path, expected) in [
            ("out", "out_2"),
            (".hidden", ".hidden_2"),
            ("out.gz", "out_2.gz"),
            ("a.b/out.1.fxt", "a.b/out.1_2.fxt"),
            ("out.fxt.zst", "out_2.fxt.zst"),
            ("out.fxt.GZ", "out_2.fxt.GZ"),
        ] {
            assert_eq!(with_suffix(Path::new(path), "_2"), Path::new(expected));
        }
    }
}
