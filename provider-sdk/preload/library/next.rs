//! The functions that this library stands in front of.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A definition of a name, usually the next after this library's. Threads that race to find it find the same.
pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends with a zero byte.
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!() };
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// The function, if it has been found.
    ///
    /// # Safety
    /// `F` is the type of a pointer to it.
    #[inline(always)]
    pub unsafe fn get<F>(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the caller promises it.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Looks in `scope`, which is `RTLD_NEXT`, `RTLD_DEFAULT` or a library's handle, and says whether it is there.
    pub fn find_in(&self, scope: *mut c_void) -> bool {
        // SAFETY: the name is a C string.
        let address = unsafe { libc::dlsym(scope, self.name.as_ptr()) };
        if address.is_null() {
            forget_loader_error();
        } else {
            self.set(address);
        }
        !address.is_null()
    }

    pub fn set(&self, address: *mut c_void) {
        self.address.store(address, Relaxed);
    }
}

/// Keeps a failure of ours from the program's next `dlerror`.
pub fn forget_loader_error() {
    // SAFETY: it takes no arguments, and its text is not used.
    unsafe { libc::dlerror() };
}
