//! Descriptors and mounts.

use super::files::numbered_entries;
use std::fs;
use std::io::{BufRead, BufReader, Read};

/// The descriptors that this process has open.
pub fn own_descriptors() -> Vec<i32> {
    numbered_entries("/proc/self/fd").into_iter().map(u32::cast_signed).collect()
}

/// Whether descriptors await us on our Unix socket with this number, or there is no telling.
pub fn may_have_unread_descriptors(socket: i32) -> bool {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{socket}")).unwrap_or_default();
    !info.lines().filter_map(|line| line.strip_prefix("scm_fds:")).any(|count| count.trim() == "0")
}

/// Whether the process sees a `/proc` as the mount with this id.
pub fn is_proc_mount(pid: u32, mount_id: u64) -> bool {
    // A process can make itself any number of mounts, and its `/proc` is among the first.
    const MAX_BYTES: u64 = 1 << 20;
    let Ok(mounts) = fs::File::open(format!("/proc/{pid}/mountinfo")) else { return false };
    let start = format!("{mount_id} ");
    let mut lines = BufReader::new(mounts.take(MAX_BYTES)).split(b'\n').map_while(Result::ok);
    lines.find(|line| line.starts_with(start.as_bytes())).is_some_and(|line| {
        // Spaces in paths are escaped, and the type follows a lone dash.
        let mut fields = line.split(|byte| *byte == b' ').skip_while(|field| *field != b"-");
        fields.nth(1) == Some(b"proc")
    })
}
