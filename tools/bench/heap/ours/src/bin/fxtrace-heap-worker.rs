//! The workload with `fxtrace::Heap`.

#[global_allocator]
static HEAP: fxtrace::Heap = fxtrace::Heap::new(std::alloc::System);

fn main() {
    fxtrace::init();
    bench_heap_workload::run();
}
