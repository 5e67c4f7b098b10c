//! A FUSE file system of one file, whose server never answers one process.

use fxtrace_ipc::procfs;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

/// From `linux/fuse.h`.
const OPEN: u32 = 14;
const INIT: u32 = 26;
const MIN_READ_BYTES: usize = 8192;

pub struct SilentFile {
    pub file: File,
    path: PathBuf,
}

impl SilentFile {
    pub fn new(path: &Path, ignored_pid: u32) -> Self {
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        File::create(path).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-i", "-t", "fuse", "-o", "fd=0,rootmode=100000,user_id=0,group_id=0", "mock"]);
        assert!(mount.arg(path).stdin(device.try_clone().unwrap()).status().unwrap().success());
        std::thread::spawn(move || serve(device, ignored_pid));
        Self { file: File::open(path).unwrap(), path: path.to_owned() }
    }
}

impl Drop for SilentFile {
    fn drop(&mut self) {
        // Force fails the requests that are waiting, and ends the server.
        let _ = Command::new("umount").args(["-c", "--force", "--lazy"]).arg(&self.path).status();
    }
}

fn serve(mut device: File, ignored_pid: u32) {
    let mut request = [0; MIN_READ_BYTES];
    while device.read(&mut request).is_ok() {
        let word = |index: usize| u32::from_ne_bytes(request.as_chunks().0[index]);
        let (opcode, unique, tid) = (word(1), [word(2), word(3)], word(8));
        let (error, body): (i32, &[u32]) = match opcode {
            _ if procfs::threads(ignored_pid).contains(&tid) => continue,
            // Protocol 7.22, with no options and writes of a page.
            INIT => (0, &[7, 22, 0, 0, 0, 4096]),
            OPEN => (0, &[0; 4]),
            // After `ENOSYS` the kernel would not ask again.
            _ => (-libc::EIO, &[]),
        };
        let header = [16 + size_of_val(body) as u32, error.cast_unsigned(), unique[0], unique[1]];
        let reply: Vec<_> = header.iter().chain(body).flat_map(|it| it.to_ne_bytes()).collect();
        // Some requests take no reply.
        let _ = device.write_all(&reply);
    }
}
