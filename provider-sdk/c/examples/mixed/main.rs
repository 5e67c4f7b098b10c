//! Rust calls C, which calls Rust. Their spans nest on one thread of one provider.
//!
//! ```sh
//! cargo build -p fxtrace-mixed-example
//! trace record -o mixed.fxt -- target/debug/mixed
//! ```
#![allow(unsafe_code)]

use fxtrace_c as _;

unsafe extern "C" {
    safe fn codec_decode(frames: u32, on_frame: extern "C" fn(u32));
}

extern "C" fn show(frame: u32) {
    fxtrace::duration!("player", "show", "frame" => frame);
}

fn main() {
    fxtrace::init();
    fxtrace::duration!("player", "play");
    codec_decode(2, show);
}
