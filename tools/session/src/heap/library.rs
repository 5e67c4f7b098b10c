//! Puts the preloaded library where the loader can find it.
//!
//! It must be a file that outlasts the recording, and that other users can read: descendants inherit
//! `LD_PRELOAD`, and the loader complains on their standard error about a library that it cannot open.

use super::obstacle::Obstacle;
use crate::plan::Plan;
use fxtrace_ipc::heap::{FILTERS_VARIABLE, LIBRARY_NAME};
use fxtrace_ipc::procfs;
use fxtrace_ipc::runtime_dir::RuntimeDir;
use fxtrace_preload::LIBRARY;
use rustix::fs::{StatVfsMountFlags, statvfs};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const SANITIZER_VARIABLE: &str = "ASAN_OPTIONS";
const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
/// What separates the paths in that variable. There is no way to escape them.
const SEPARATORS: &[u8] = b": ";

/// What the plan's command needs in its environment.
pub fn environment(plan: &Plan) -> io::Result<Vec<(&'static str, OsString)>> {
    let is_wanted = plan.profiler.as_ref().is_some_and(|options| options.heap_interval.is_some());
    if !is_wanted || Obstacle::of_command(plan).is_some_and(|(_, it)| it.forbids_preloading()) {
        return Ok(Vec::new());
    }
    // Ours comes first, so that it stands in front of another allocator.
    let ours = for_glibc_alone(&install()?);
    let earlier = std::env::var_os(PRELOAD_VARIABLE).unwrap_or_default();
    let is_other =
        |path: &&[u8]| !path.is_empty() && !String::from_utf8_lossy(path).contains(LIBRARY_NAME);
    let others = earlier.as_bytes().split(|byte| SEPARATORS.contains(byte)).filter(is_other);
    let libraries: Vec<_> = [ours.as_bytes()].into_iter().chain(others).collect();
    let filters = procfs::status_number(std::process::id(), "Seccomp_filters").unwrap_or(0);
    // AddressSanitizer would refuse to start behind another library.
    let mut sanitizer_options = OsString::from("verify_asan_link_order=0:");
    sanitizer_options.push(std::env::var_os(SANITIZER_VARIABLE).unwrap_or_default());
    Ok(vec![
        (SANITIZER_VARIABLE, sanitizer_options),
        (PRELOAD_VARIABLE, OsString::from_vec(libraries.join(&b':'))),
        (FILTERS_VARIABLE, filters.to_string().into()),
    ])
}

/// A spelling of the absolute `path` that leads up from the program's own folder. musl's loader would
/// refuse to start a descendant with our library. It does not expand `$ORIGIN`, and so finds no file.
fn for_glibc_alone(path: &Path) -> OsString {
    const MAX_FOLDER_DEPTH: usize = 32;
    let mut spelling = OsString::from(format!("$ORIGIN{}", "/..".repeat(MAX_FOLDER_DEPTH)));
    spelling.push(path);
    spelling
}

fn install() -> io::Result<PathBuf> {
    let shared_name = format!("fxtrace-heap-{}", rustix::process::geteuid().as_raw());
    let shared =
        ["/tmp", "/var/tmp", "/dev/shm"].map(|folder| Path::new(folder).join(&shared_name));
    let folders =
        (RuntimeDir::named_by_environment().map(|folder| folder.join("heap")).into_iter())
            .chain(shared)
            .chain(std::env::home_dir().map(|home| home.join(".cache/fxtrace")));
    let mut problems = Vec::new();
    for folder in folders {
        match std::path::absolute(&folder).and_then(|folder| install_in(&folder)) {
            Ok(path) => return Ok(path),
            Err(error) => problems.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(io::Error::other(format!(
        "found no folder for the heap profiler's library ({})",
        problems.join("; ")
    )))
}

fn install_in(folder: &Path) -> io::Result<PathBuf> {
    let refuse = |reason| Err(io::Error::other(reason));
    if folder.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte)) {
        return refuse("its path has a space or a colon");
    }
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Anyone can plant a link, or a folder, in /tmp.
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir()
        || found.uid() != rustix::process::geteuid().as_raw()
        || found.mode() & 0o022 != 0
    {
        return refuse("another user could write to it");
    } else if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return refuse("it is mounted noexec");
    }
    // The umask may have kept others out.
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY);
    let path = folder.join(format!("{LIBRARY_NAME}-{hash:016x}.so"));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(LIBRARY)?;
        // The sticky bit keeps systemd-tmpfiles from deleting it because of its age.
        file.as_file().set_permissions(Permissions::from_mode(0o1444))?;
        file.persist(&path)?;
    }
    Ok(path)
}
