//! Unix sockets.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Whether a socket that was bound to `path` is listening, even if its file has been deleted since.
pub fn is_listening(path: &Path) -> bool {
    // The fourth column has the flags, and the path comes last.
    const LISTENING: &[u8] = b"00010000";
    let ending = [b" ", path.as_os_str().as_bytes()].concat();
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let mut bound = table.split(|byte| *byte == b'\n').filter(|line| line.ends_with(&ending));
    bound.any(|line| line.split(|byte| *byte == b' ').nth(3) == Some(LISTENING))
}
