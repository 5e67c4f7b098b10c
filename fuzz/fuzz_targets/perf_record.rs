//! Any words as a perf ring: parsing them never panics.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fxtrace_profiler::parse_untrusted_ring(&fxtrace_fuzz::words(bytes));
});
