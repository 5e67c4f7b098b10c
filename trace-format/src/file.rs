//! Files that appear whole or not at all, and are for their owner only: a trace holds arguments,
//! paths and stacks.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

const MAX_LINKS: usize = 40;
const MAX_NAMESAKES: u32 = 10_000;

/// A regular file that is removed unless it is kept. If we are killed it stays, as `NAME.partial`.
pub struct Partial {
    temporary: TempPath,
    /// Its name to be, as the user wrote it and with links followed.
    path: PathBuf,
    target: PathBuf,
}

impl Partial {
    /// The name that it will get.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives it that name. If that fails, it stays under its temporary one.
    pub fn keep(self) -> io::Result<()> {
        self.temporary.persist(self.target).map_err(|mut failure| {
            failure.path.disable_cleanup(true);
            failure.error
        })
    }

    /// Starts a file for `path` under the name `temporary`, unless that is taken.
    fn create(path: &Path, target: &Path, temporary: &Path) -> io::Result<Option<(File, Self)>> {
        let temporary = temporary.with_added_extension("partial");
        let target = std::path::absolute(target)?;
        match File::options().read(true).write(true).create_new(true).mode(0o600).open(&temporary) {
            Ok(file) => {
                let temporary = TempPath::try_from_path(temporary)?;
                Ok(Some((file, Self { temporary, path: path.to_owned(), target })))
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Starts the file that will replace `path`, or what that links to. A device or FIFO is written in
/// place, and has no [`Partial`].
pub fn create_replacing(path: &Path) -> io::Result<(File, Option<Partial>)> {
    // This also refuses a folder, and a file that is read-only.
    match File::options().write(true).open(path) {
        Ok(found) if !found.metadata()?.is_file() => return Ok((found, None)),
        Ok(_) => {}
        Err(error) => {
            let names_a_file =
                path.file_name().is_some() && !path.as_os_str().as_bytes().ends_with(b"/");
            if error.kind() != io::ErrorKind::NotFound || !names_a_file {
                return Err(error);
            }
        }
    }
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let links = std::iter::successors(Some(path.to_owned()), follow);
    let target = links.take(MAX_LINKS).last().unwrap_or_default();
    let (file, partial) = first_free(&target, |name| Partial::create(path, &target, name))?;
    Ok((file, Some(partial)))
}

/// Starts a file that replaces none: `path`, with a number added if that is taken. The partial file
/// reserves the name, so that it can be told to others before the file has it.
pub fn create_new(path: &Path) -> io::Result<(File, Partial)> {
    first_free(path, |name| {
        Ok(Partial::create(name, name, name)?.filter(|_| name.symlink_metadata().is_err()))
    })
}

/// Tries `out.fxt`, `out_2.fxt` and so on.
fn first_free<T>(path: &Path, create: impl Fn(&Path) -> io::Result<Option<T>>) -> io::Result<T> {
    let numbered = (2..MAX_NAMESAKES).map(|number| with_suffix(path, &format!("_{number}")));
    let mut names = [path.to_owned()].into_iter().chain(numbered);
    let created = names.find_map(|name| create(&name).transpose());
    created.unwrap_or(Err(io::ErrorKind::AlreadyExists.into()))
}

/// Whether a file of this name is written as gzip.
pub fn is_gzip_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

/// A file's name before, and from, its extensions: `out` and `.fxt.gz`.
pub fn split_name(path: &Path) -> (&OsStr, &OsStr) {
    let plain = if is_gzip_name(path) { path.file_stem().map_or(path, Path::new) } else { path };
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
            ("out.fxt.GZ", "out_2.fxt.GZ"),
        ] {
            assert_eq!(with_suffix(Path::new(path), "_2"), Path::new(expected));
        }
    }
}
