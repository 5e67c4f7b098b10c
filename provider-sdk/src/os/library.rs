//! What the loader knows about the binary that holds this copy of the SDK.
#![allow(unsafe_code)]

/// The categories of every macro in this binary.
pub(crate) fn listed_categories() -> impl Iterator<Item = &'static [u8]> {
    // The linker defines the bounds only if the section is there.
    #[cfg_attr(not(feature = "disabled"), used)]
    #[unsafe(link_section = "fxtrace_categories")]
    static NEVER_EMPTY: [u8; 1] = [0];
    unsafe extern "C" {
        static __start_fxtrace_categories: u8;
        static __stop_fxtrace_categories: u8;
    }
    std::hint::black_box(&NEVER_EMPTY);
    let (start, stop) =
        (&raw const __start_fxtrace_categories, &raw const __stop_fxtrace_categories);
    // SAFETY: the section lies between the two symbols, and holds constant bytes.
    let section = unsafe { std::slice::from_raw_parts(start, stop.addr() - start.addr()) };
    split_categories(section)
}

/// The categories in a linker section, where each ends with a zero byte.
pub(crate) fn split_categories(section: &[u8]) -> impl Iterator<Item = &[u8]> {
    section.split(|byte| *byte == 0).filter(|category| !category.is_empty())
}

/// Keeps `dlclose` from unloading this library, whose thread and destructors outlive that call.
pub(crate) fn keep_loaded() {
    #[cfg(not(target_feature = "crt-static"))]
    // SAFETY: `dladdr` fills the structure or fails, and its file name is a C string.
    unsafe {
        let library_at = |address: usize| {
            let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
            (libc::dladdr(address as *const _, info.as_mut_ptr()) != 0).then(|| info.assume_init())
        };
        let program = library_at(libc::getauxval(libc::AT_PHDR) as usize);
        let ours = library_at(keep_loaded as fn() as usize);
        if let Some(ours) =
            ours.filter(|ours| program.is_none_or(|it| it.dli_fbase != ours.dli_fbase))
        {
            libc::dlopen(ours.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}
