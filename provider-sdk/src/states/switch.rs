//! The word that every call site loads. The start of the provider's page is mapped over it, so that a
//! manager can change it although the program has no thread of ours.
#![allow(unsafe_code)]

use crate::os::memory::READ_WRITE;
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// As large as the largest page of the architecture, so that nothing else shares its page.
#[cfg_attr(target_arch = "x86_64", repr(C, align(4096)))]
#[cfg_attr(not(target_arch = "x86_64"), repr(C, align(65536)))]
struct OwnPage(AtomicU32);

static SWITCH: OwnPage = OwnPage(AtomicU32::new(0));

/// The switch. It publishes nothing, so it needs no ordering.
#[inline(always)]
pub(crate) fn get() -> u32 {
    if cfg!(feature = "disabled") { 0 } else { SWITCH.0.load(Relaxed) }
}

/// For C's call sites, which load it themselves.
pub(crate) fn word() -> &'static AtomicU32 {
    &SWITCH.0
}

/// Makes the switch the first word of `page`.
pub(crate) fn follow(page: BorrowedFd) -> io::Result<()> {
    // A private mapping shows the file's changes until it is written to. Unlike a shared one it can be
    // written through /proc/PID/mem, which is how a manager reaches a page that has been deleted.
    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
    // SAFETY: the memory page holds nothing but the switch, for which any bits are valid.
    unsafe { mm::mmap(SWITCH.0.as_ptr().cast(), 1, ProtFlags::READ, flags, page, 0) }?;
    Ok(())
}

/// A switch that the SDK sets itself.
pub(crate) struct PrivateSwitch(());

impl PrivateSwitch {
    /// Detaches the switch from the page and gives it `value`, with no other value in between.
    pub fn new(value: u32) -> io::Result<Self> {
        // SAFETY: this fills a fresh memory page, and moves it onto one that holds only the switch.
        unsafe {
            let fresh = mm::mmap_anonymous(std::ptr::null_mut(), 1, READ_WRITE, MapFlags::PRIVATE)?;
            fresh.cast::<u32>().write(value);
            mm::mremap_fixed(fresh, 1, 1, MremapFlags::MAYMOVE, SWITCH.0.as_ptr().cast())?;
        }
        Ok(Self(()))
    }

    pub fn set(&self, value: u32) {
        SWITCH.0.store(value, Relaxed);
    }
}
