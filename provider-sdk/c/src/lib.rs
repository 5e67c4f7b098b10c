//! fxtrace for C and C++: the functions behind `include/fxtrace.h`, which documents them.
//!
//! A Rust program with C or C++ inside depends on this crate and says `use fxtrace_c as _;`. Both
//! languages then share one copy of the SDK, and so are one provider.
#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc, reason = "see the header")]

mod argument;

use argument::{CArgument, bytes, text};
use arrayvec::ArrayVec;
use fxtrace::__c::{self, Enabled, Site};
use fxtrace::{Options, Track};
use fxtrace_format::record::{Argument, Arguments, EventKind, MAX_ARGUMENTS, ShortArguments};
use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[unsafe(no_mangle)]
pub extern "C" fn fxtrace_init() {
    fxtrace::init();
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_init_with(name: *const c_char, buffer_bytes: u64) {
    let options = Options::new().buffer_size(buffer_bytes);
    // SAFETY: the header asks for a C string or null.
    match unsafe { text(name) } {
        [] => options.init(),
        name => options.name(String::from_utf8_lossy(name)).init(),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn fxtrace_new_id() -> u64 {
    fxtrace::new_id()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_set_thread_name(name: *const c_char) {
    // SAFETY: the header asks for a C string or null.
    fxtrace::set_thread_name(&String::from_utf8_lossy(unsafe { text(name) }));
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_track_new(name: *const c_char) -> Box<Track> {
    // SAFETY: the header asks for a C string or null.
    Box::new(Track::new(&String::from_utf8_lossy(unsafe { text(name) })))
}

#[unsafe(no_mangle)]
pub extern "C" fn fxtrace_track_free(_track: Option<Box<Track>>) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_list_categories_(start: *const u8, end: *const u8) {
    // Every source file of a library makes this call, one after the other.
    static LAST: AtomicUsize = AtomicUsize::new(0);
    if LAST.swap(start.addr(), Relaxed) != start.addr() {
        // SAFETY: the header passes the bounds of a section, or two nulls.
        __c::list_categories(unsafe { bytes(start, end.addr() - start.addr()) });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_resolve_(
    site: &Site,
    category: *const c_char,
    literal_name: *const c_char,
    is_alert: bool,
) -> bool {
    // SAFETY: the macros pass literals or null.
    unsafe { site.resolve(text(category), text(literal_name), is_alert) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_write_(
    site: &Site,
    track: Option<&Track>,
    kind: u32,
    name: *const c_char,
    detail: u64,
    arguments: *const CArgument,
) -> u64 {
    let kind = match EventKind::ALL.get(kind as usize) {
        None | Some(EventKind::End | EventKind::Complete) => return 0,
        Some(kind) => *kind,
    };
    // SAFETY: the macros pass a C string or null.
    let Some(on) = site.enabled(|| unsafe { text(name) }) else { return 0 };
    if track.is_none() && kind != EventKind::Counter
        // SAFETY: the macros pass an ended list.
        && let Some(span) = unsafe { try_write(on, kind, detail, arguments) }
    {
        return span;
    }
    // SAFETY: as above.
    let mut arguments = unsafe { collect(arguments) };
    if kind == EventKind::Counter {
        arguments.retain(|argument| argument.value.as_number().is_some());
    }
    on.write(track, kind, detail, &arguments)
}

/// [`fxtrace_write_`], compiled for the commonest event: a begin with a literal name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_begin_(
    site: &Site,
    name: *const c_char,
    arguments: *const CArgument,
) -> u64 {
    #[inline(never)]
    unsafe fn with_arguments(site: &Site, arguments: *const CArgument) -> Option<u64> {
        // SAFETY: as below.
        unsafe { try_write(site.enabled_with_literal()?, EventKind::Begin, 0, arguments) }
    }
    // SAFETY: the macros pass a C string or null, and an ended list.
    unsafe {
        let span = match (*arguments).is_last() {
            true => site
                .enabled_with_literal()
                .and_then(|on| on.try_write(EventKind::Begin, 0, Arguments::NONE)),
            false => with_arguments(site, arguments),
        };
        span.unwrap_or_else(|| {
            fxtrace_write_(site, None, EventKind::Begin as u32, name, 0, arguments)
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn fxtrace_end_(span: u64) {
    __c::end(span);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_end_with_(
    track: Option<&Track>,
    span: u64,
    arguments: *const CArgument,
) {
    // SAFETY: the macros pass an ended list.
    __c::end_out_of_line(track, span, &unsafe { collect(arguments) });
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fxtrace_blob_(
    site: &Site,
    name: *const c_char,
    data: *const u8,
    length: usize,
) {
    // SAFETY: the header asks for a C string or null, and for `length` bytes.
    unsafe { site.enabled(|| text(name)).inspect(|on| on.blob(None, bytes(data, length))) };
}

/// The arguments that an event has room for.
///
/// # Safety
/// `list` holds arguments from the header's constructors, up to one that [`CArgument::is_last`].
#[inline(always)]
unsafe fn collect<'a>(list: *const CArgument) -> ArrayVec<Argument<'a>, MAX_ARGUMENTS> {
    let mut arguments = ArrayVec::new();
    // SAFETY: the caller promises it, and nothing past the last is read.
    unsafe {
        while !arguments.is_full() && !(*list.add(arguments.len())).is_last() {
            arguments.push((*list.add(arguments.len())).with(|argument| argument));
        }
    }
    arguments
}

/// See [`Enabled::try_write`], which this is for short arguments.
///
/// # Safety
/// As for [`collect`].
#[inline(always)]
unsafe fn try_write(
    on: Enabled,
    kind: EventKind,
    detail: u64,
    mut list: *const CArgument,
) -> Option<u64> {
    let mut short = ShortArguments::default();
    // SAFETY: the caller promises it, and nothing past the last is read.
    unsafe {
        while !(*list).is_last() {
            let has_room = (*list).with(
                #[inline(always)]
                |argument| short.push(argument),
            );
            list = has_room.then(|| list.add(1))?;
        }
    }
    on.try_write(kind, detail, short.get())
}
