//! Any order of allocations, frees and losses, with any sizes and stacks.
#![no_main]

#[path = "../../tests/tests/heap/messages.rs"]
mod messages;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| messages::play(&fxtrace_fuzz::words(bytes)));
