//! A global allocator that counts, and that can trace.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

static TRACES: AtomicBool = AtomicBool::new(false);
static EMITTED: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Watched = Watched;

struct Watched;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), SeqCst);
        let _span = TRACES.load(SeqCst).then(|| {
            fxtrace::span!("heap", "alloc", "bytes" => layout.size(), "nth" => EMITTED.fetch_add(1, SeqCst))
        });
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), SeqCst);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn live_bytes() -> usize {
    LIVE_BYTES.load(SeqCst)
}

/// It traces from before `init`, so the SDK's own allocations come back into the SDK.
pub fn traces_every_allocation() {
    TRACES.store(true, SeqCst);
    fxtrace::init();
    let allocate = || (0..10_000).for_each(|number| drop(std::hint::black_box(vec![number])));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(allocate))));
    crate::in_child(allocate);
    TRACES.store(false, SeqCst);
    println!("{} {}", std::process::id(), EMITTED.load(SeqCst));
}
