//! Mapping memory that the program's threads use without ever being told to stop.
#![allow(unsafe_code)]

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::*};

pub(crate) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// What lies behind a [`Region`].
#[derive(Clone, Copy)]
pub(crate) enum Backing<'a> {
    /// A file from this offset on, shared with its other users.
    Shared(BorrowedFd<'a>, usize),
    /// Private zeros.
    Zeros,
}

/// A range of addresses for a `T`. What lies behind it may be replaced while threads use it.
pub(crate) struct Region<T>(AtomicPtr<T>);

impl<T> Region<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Where it is mapped, or null.
    #[inline]
    pub fn address(&self) -> *mut T {
        // Pairs with the stores in `map` and `map_following`.
        self.0.load(Acquire)
    }

    /// Maps `backing`, in place of anything mapped before. One thread calls it at a time.
    ///
    /// # Safety
    /// Any bits are a valid `T`, all of which is atomic or reached by pointer, and a file is long enough.
    pub unsafe fn map(&self, backing: Backing, access: ProtFlags) -> io::Result<()> {
        let (old, bytes) = (self.address(), size_of::<T>());
        // Under `mlockall` an accessible mapping would be filled at once. One in use must stay accessible.
        let (place, first_access) = match old.is_null() {
            true => (MapFlags::empty(), ProtFlags::empty()),
            false => (MapFlags::FIXED, access),
        };
        // SAFETY: this maps fresh addresses or replaces our own.
        unsafe {
            let address = match backing {
                Backing::Shared(file, offset) => {
                    let flags = place | MapFlags::SHARED;
                    mm::mmap(old.cast(), bytes, first_access, flags, file, offset as u64)
                }
                Backing::Zeros => {
                    let flags = place | MapFlags::PRIVATE | MapFlags::NORESERVE;
                    mm::mmap_anonymous(old.cast(), bytes, first_access, flags)
                }
            }?;
            let _ = mm::munlock(address, bytes);
            // A core dump would fill the holes too.
            let _ = mm::madvise(address, bytes, Advice::LinuxDontDump);
            if old.is_null() {
                mm::mprotect(address, bytes, MprotectFlags::from_bits_retain(access.bits()))?;
            }
            // Pairs with the load in `address`.
            self.0.store(address.cast(), Release);
        }
        Ok(())
    }

    /// Maps the part of a shared file that starts `skipped` bytes after the one mapped at `from`. The
    /// file's descriptor is not needed. Of threads that race here, one succeeds for all.
    ///
    /// # Safety
    /// As for [`Self::map`], and `from` stays mapped meanwhile. `skipped` is a multiple of the page size.
    pub unsafe fn map_following(&self, from: *mut u8, skipped: usize) -> io::Result<()> {
        let bytes = skipped + size_of::<T>();
        // SAFETY: with an old size of 0, `mremap` makes a second mapping and leaves the first alone.
        unsafe {
            // The new mapping would inherit a lock, and take from what the program may lock.
            let _ = mm::munlock(from.cast(), skipped.max(1));
            let start = mm::mremap(from.cast(), 0, bytes, MremapFlags::MAYMOVE)?;
            let address = start.byte_add(skipped).cast();
            // Pairs with the load in `address`.
            let is_first =
                self.0.compare_exchange(ptr::null_mut(), address, Release, Relaxed).is_ok();
            let _ = mm::munmap(start, if is_first { skipped } else { bytes });
        }
        Ok(())
    }

    /// Gives the addresses back.
    ///
    /// # Safety
    /// No thread uses them, or is about to.
    pub unsafe fn unmap(&self) {
        let address = self.0.swap(ptr::null_mut(), Relaxed);
        if !address.is_null() {
            // SAFETY: the caller promises it.
            let _ = unsafe { mm::munmap(address.cast(), size_of::<T>()) };
        }
    }
}

/// A type that any bits are valid for, and that a peer may change at any time.
pub(crate) trait SharedMemory: Sync + 'static {}
impl SharedMemory for std::sync::atomic::AtomicU32 {}
impl SharedMemory for fxtrace_ipc::page::Page {}

/// A [`Region`] that, once mapped, always is.
pub(crate) struct Permanent<T>(Region<T>);

impl<T: SharedMemory> Permanent<T> {
    pub const fn new() -> Self {
        Self(Region::new())
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: an address is that of a whole `T`, and is never unmapped.
        unsafe { self.0.address().as_ref() }
    }

    /// See [`Region::map`]. A file must be as long as a `T`.
    pub fn map(&self, backing: Backing, access: ProtFlags) -> io::Result<()> {
        // SAFETY: see the trait.
        unsafe { self.0.map(backing, access) }
    }
}
