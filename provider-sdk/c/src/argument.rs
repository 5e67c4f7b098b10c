//! Arguments and text as C passes them.

use fxtrace_format::record::{Argument, StringRef, Value};
use std::ffi::{CStr, c_char};

/// `fxtrace_argument_t`. A list of them ends at one whose key is null.
#[repr(C)]
pub struct CArgument {
    key: *const c_char,
    key_length: u32,
    /// The argument type's number in FXT.
    kind: u32,
    /// A number's bits, or the length of `data`.
    bits: u64,
    data: *const u8,
}

impl CArgument {
    /// Whether it ends its list.
    #[inline(always)]
    pub(crate) fn is_last(&self) -> bool {
        self.key.is_null()
    }

    /// Calls `then` from a branch for each type, so that it is compiled for that type.
    ///
    /// # Safety
    /// It came from one of the header's constructors, and what that was given is still there.
    #[inline(always)]
    pub(crate) unsafe fn with<'a, T>(&self, then: impl FnOnce(Argument<'a>) -> T) -> T {
        // SAFETY: the constructors pair each pointer with its length.
        let (key, data) = unsafe {
            (bytes(self.key.cast(), self.key_length as usize), || {
                bytes(self.data, self.bits as usize)
            })
        };
        let named = |value| Argument { name: StringRef::Inline(key), value };
        match self.kind {
            1 => then(named(Value::I32(self.bits as i32))),
            2 => then(named(Value::U32(self.bits as u32))),
            3 => then(named(Value::I64(self.bits.cast_signed()))),
            4 => then(named(Value::U64(self.bits))),
            5 => then(named(Value::Double(f64::from_bits(self.bits)))),
            6 => then(named(Value::String(StringRef::Inline(data())))),
            7 => then(named(Value::Pointer(self.bits))),
            8 => then(named(Value::Koid(self.bits))),
            9 => then(named(Value::Bool(self.bits != 0))),
            10 => then(named(Value::Blob(data()))),
            _ => then(named(Value::Null)),
        }
    }
}

/// # Safety
/// `data` is null, which gives no bytes, or points to `length` of them.
#[inline(always)]
pub(crate) unsafe fn bytes<'a>(data: *const u8, length: usize) -> &'a [u8] {
    // SAFETY: the caller promises it.
    if data.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(data, length) } }
}

/// # Safety
/// `text` is null, which gives no bytes, or a C string.
#[inline(always)]
pub(crate) unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller promises it.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}
