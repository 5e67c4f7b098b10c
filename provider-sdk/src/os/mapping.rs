//! Shared mappings that writers can use without ever being told to stop.
#![allow(unsafe_code)]

use fxtrace_ipc::buffer::SharedBuffer;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::*};

/// A type that any bits are valid for, and that a peer may change at any time.
pub(crate) trait SharedMemory: Sync + 'static {}
impl SharedMemory for SharedBuffer {}
impl SharedMemory for AtomicU32 {}

/// A range of addresses that, once mapped, always is. What lies behind it may be replaced.
pub(crate) struct Mapping<T> {
    address: AtomicPtr<T>,
    is_shared: AtomicBool,
}

impl<T: SharedMemory> Mapping<T> {
    pub const fn new() -> Self {
        Self { address: AtomicPtr::new(std::ptr::null_mut()), is_shared: AtomicBool::new(false) }
    }

    pub fn get(&self) -> Option<&'static T> {
        // Pairs with the store in `map`.
        // SAFETY: the address is then that of a whole `T`, and is never unmapped.
        self.is_shared.load(Acquire).then(|| unsafe { &*self.address.load(Relaxed) })
    }

    /// Maps `memfd`, in place of anything mapped before. One thread calls it at a time.
    pub fn map(&self, memfd: BorrowedFd) -> io::Result<()> {
        fxtrace_ipc::memfd::check_sealed(memfd, size_of::<T>())?;
        let (old, bytes) = (self.address.load(Relaxed), size_of::<T>());
        let flags =
            if old.is_null() { MapFlags::SHARED } else { MapFlags::SHARED | MapFlags::FIXED };
        // Under `mlockall` an accessible mapping would be filled at once. One in use must stay accessible.
        let access = match self.is_shared.load(Relaxed) {
            true => ProtFlags::READ | ProtFlags::WRITE,
            false => ProtFlags::empty(),
        };
        // SAFETY: this maps fresh addresses or replaces our own, with a file that cannot shrink.
        unsafe {
            let address = mm::mmap(old.cast(), bytes, access, flags, memfd, 0)?;
            self.address.store(address.cast(), Relaxed);
            let _ = mm::munlock(address, bytes);
            // A core dump would fill the holes too.
            let _ = mm::madvise(address, bytes, Advice::LinuxDontDump);
            mm::mprotect(address, bytes, MprotectFlags::READ | MprotectFlags::WRITE)?;
        }
        self.is_shared.store(true, Release);
        Ok(())
    }

    /// Puts private zeros in its place, so that a write from before a fork harms nobody.
    pub fn disown(&self) {
        if self.is_shared.swap(false, Relaxed) {
            let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
            let (address, access) =
                (self.address.load(Relaxed), ProtFlags::READ | ProtFlags::WRITE);
            // SAFETY: this replaces our own mapping, and zeros are a valid `T`.
            let _ = unsafe { mm::mmap_anonymous(address.cast(), size_of::<T>(), access, flags) };
        }
    }
}
