//! The workload with the system's allocator.

#[global_allocator]
static SYSTEM: std::alloc::System = std::alloc::System;

fn main() {
    bench_heap_workload::run();
}
