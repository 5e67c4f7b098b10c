//! Reads another process's memory.
#![allow(unsafe_code)]

use crate::source::StackRoots;
use fxtrace_format::words::WORD_BYTES;
use fxtrace_symbols::{RawStack, Registers};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Fills `buffer` from `address` on, up to the first page that cannot be read. Returns how many bytes.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only into `buffer`, and checks the other process's addresses itself.
    let length = unsafe { libc::process_vm_readv(tid.cast_signed(), &local, 1, &remote, 1, 0) };
    match length.try_into().map_err(|_| io::Error::last_os_error()) {
        // The default filter of Docker 20 allows debuggers but not this call. The file is slower,
        // and the kernel asks for the same right.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) => {
            let memory = File::open(format!("/proc/{tid}/mem"))?;
            memory.read_at(buffer, address).map_err(|_| io::Error::from_raw_os_error(libc::EFAULT))
        }
        outcome => outcome,
    }
}

/// A thread's registers, and a copy of its stack.
pub struct UserStack {
    registers: Registers,
    words: Box<[u64]>,
}

impl UserStack {
    pub fn raw(&self) -> RawStack<'_> {
        RawStack { registers: Some(&self.registers), words: &self.words, ..RawStack::default() }
    }
}

pub struct StackCopier {
    roots: Arc<StackRoots>,
    bytes: Vec<u8>,
    words: Vec<u64>,
}

impl StackCopier {
    pub fn new(max_bytes: usize, roots: Arc<StackRoots>) -> Self {
        Self { roots, bytes: vec![0; max_bytes], words: Vec::new() }
    }

    /// Copies the stack of a thread that is not running.
    pub fn copy(&mut self, pid: u32, tid: u32, registers: Registers) -> io::Result<UserStack> {
        let length = match read_memory(tid, registers.stack_pointer(), &mut self.bytes) {
            // The program counter still names the leaf.
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => 0,
            outcome => outcome?,
        };
        let (words, _) = self.bytes[..length].as_chunks::<WORD_BYTES>();
        self.words.clear();
        self.words.extend(words.iter().copied().map(u64::from_ne_bytes));
        let mut stack =
            RawStack { registers: Some(&registers), words: &self.words, ..RawStack::default() };
        self.roots.trim(pid, tid, &mut stack);
        let words = stack.words.into();
        Ok(UserStack { registers, words })
    }
}
