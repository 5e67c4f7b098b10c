//! Any words in a provider's chunks, in every buffering mode.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fxtrace_fuzz::hostile::play(&fxtrace_fuzz::words(
    bytes
)));
