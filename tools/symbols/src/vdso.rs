//! The code that the kernel maps into every process.
#![allow(unsafe_code)]

use crate::mapped_code::MappedCode;

pub const PATH: &[u8] = b"[vdso]";

/// This process's vDSO, which is the same in every 64-bit process.
pub fn image() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    let range = MappedCode::in_maps(&maps).find(|code| code.path == PATH)?.range;
    let start = std::ptr::with_exposed_provenance(range.start as usize);
    // SAFETY: the kernel keeps this range mapped, readable and unchanged while the process lives.
    Some(unsafe { std::slice::from_raw_parts(start, (range.end - range.start) as usize) })
}
