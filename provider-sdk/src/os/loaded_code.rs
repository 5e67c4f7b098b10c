//! Which code this process has mapped, found without a lock of the loader's and without allocating.
#![allow(unsafe_code)]

use super::stack::{read_memory, with_scratch};
use rustix::fs::{Mode, OFlags};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A list that changes during a walk may have a loop.
const MAX_LIBRARIES: usize = 1 << 14;

/// The public start of the loader's `link_map`: base, name, dynamic section, next and previous.
type Link = [usize; 5];
const BASE: usize = 0;
const NEXT: usize = 3;

/// The loader's own entry, once it has been met. It is never freed, and in most programs it is the last.
static LOADER: AtomicUsize = AtomicUsize::new(0);

/// The last entry in the loader's list of libraries. `dlopen` changes it, by adding another.
pub(crate) fn last_library() -> usize {
    let next = |address: &usize| Some(library_at(*address)[NEXT]).filter(|next| *next != 0);
    std::iter::successors(Some(first_library()), next).take(MAX_LIBRARIES).last().unwrap_or(0)
}

/// An entry of that list. Another thread may free it at any moment, so the kernel reads it.
pub(crate) fn library_at(address: usize) -> Link {
    if address != 0 && address == LOADER.load(Relaxed) {
        // SAFETY: this entry is a static of the loader's.
        return unsafe { (address as *const Link).read_volatile() };
    }
    let mut bytes = [[0; size_of::<usize>()]; 5];
    read_memory(address, bytes.as_flattened_mut());
    let link = bytes.map(usize::from_ne_bytes);
    // SAFETY: it only reads the auxiliary vector.
    if link[BASE] != 0 && link[BASE] == unsafe { libc::getauxval(libc::AT_BASE) } as usize {
        LOADER.store(address, Relaxed);
    }
    link
}

#[cfg(target_env = "gnu")]
fn first_library() -> usize {
    unsafe extern "C" {
        /// What debuggers read: a version, and then the list.
        static _r_debug: [usize; 2];
    }
    // SAFETY: the loader sets the list's first entry before any of the program's code runs.
    unsafe { _r_debug[1] }
}

#[cfg(not(target_env = "gnu"))]
fn first_library() -> usize {
    0
}

/// Gives `take` the executable lines of `/proc/self/maps`, many at a time, for as long as it agrees.
pub(crate) fn executable_maps(mut take: impl FnMut(&[u8]) -> bool) -> Option<()> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(c"/proc/thread-self/maps", flags, Mode::empty()).ok()?;
    with_scratch(|space| {
        // The kept lines come first, and then the start of a line that has not been read whole.
        let (mut kept, mut filled) = (0, 0);
        loop {
            let rest = space.get_mut(filled..).filter(|rest| !rest.is_empty())?;
            let count = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut *rest)).ok()?;
            let (mut line, end) = (kept, filled + count);
            while let Some(length) = space[line..end].iter().position(|byte| *byte == b'\n') {
                let permissions = space[line..line + length].split(|byte| *byte == b' ').nth(1);
                if permissions.is_some_and(|it| it.contains(&b'x')) {
                    space.copy_within(line..=line + length, kept);
                    kept += length + 1;
                }
                line += length + 1;
            }
            if count == 0 || kept > space.len() / 2 {
                take(&space[..std::mem::take(&mut kept)]).then_some(())?;
            }
            if count == 0 {
                return Some(());
            }
            space.copy_within(line..end, kept);
            filled = kept + end - line;
        }
    })
}
