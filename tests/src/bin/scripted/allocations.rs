//! Counts what writing events allocates.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only counts, and passes each call on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises hold for `System` too.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Writes every kind of event on a new thread, so its first event, each site's first use and many
/// changes of chunk are all counted.
pub fn while_writing() -> u64 {
    let (too_long, track) = ("x".repeat(40_000), fxtrace::Track::new("track"));
    let write = move || {
        let before = ALLOCATIONS.get();
        for round in 0..3000 {
            let (id, name) = (fxtrace::new_id(), &too_long[..round % 300]);
            let mut span = fxtrace::span!("app", "span", "round" => round, "text" => name);
            span.next("phase");
            fxtrace::duration!("app", name);
            fxtrace::instant!("app", "instant", "text" => if round % 100 == 0 { &too_long } else { name });
            fxtrace::instant!(on: track, "app", "on a track");
            fxtrace::counter!("app", "counter", "round" => round);
            fxtrace::flow_begin!("app", "flow", id);
            fxtrace::flow_end!("app", "flow", id);
            drop(fxtrace::async_span!("app", name));
            fxtrace::blob!("app", "blob", name);
            fxtrace::alert!("app", "alert");
        }
        ALLOCATIONS.get() - before
    };
    std::thread::spawn(write).join().unwrap()
}
