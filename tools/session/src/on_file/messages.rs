//! What the session and the runner say to each other. The runner answers each [`Job`], in order, with
//! one byte: [`SUCCEEDED`] or not.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

pub const SUCCEEDED: u8 = 1;
const GROWING: u8 = b'g';
const FINISHED: u8 = b'f';

/// A file to run the command on.
pub struct Job {
    pub path: PathBuf,
    /// The file is being written until the next job comes, or until the session sends no more.
    pub is_growing: bool,
}

impl Job {
    pub fn write(&self, socket: &mut impl Write) -> io::Result<()> {
        let state = if self.is_growing { GROWING } else { FINISHED };
        socket.write_all(&[self.path.as_os_str().as_bytes(), &[state, 0]].concat())
    }

    /// The jobs that come, until the session sends no more.
    pub fn read_all(socket: impl BufRead) -> impl Iterator<Item = Self> {
        socket.split(0).map_while(|message| {
            let mut path = message.ok()?;
            let is_growing = path.pop()? == GROWING;
            Some(Self { path: OsString::from_vec(path).into(), is_growing })
        })
    }
}
