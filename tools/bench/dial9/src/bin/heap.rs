//! The workload under dial9's memory profiler, which tracks the live set. Its files go in `dial9/`.

use dial9::DiskBuffer;
use dial9::memory::{Dial9Allocator, MemoryProfiler, MemoryProfilingConfig};
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: Dial9Allocator = Dial9Allocator::system();

fn main() -> std::io::Result<()> {
    let files = DiskBuffer::builder().base_path("dial9").max_total_size(4 << 30).build()?;
    let recorder = dial9::recorder(files).build();
    let config = MemoryProfilingConfig::builder().track_liveset(true).build();
    let _profiler = MemoryProfiler::from_config(config).install(recorder.handle().clone()).unwrap();
    bench_heap_workload::run();
    recorder.graceful_shutdown(Duration::from_secs(5));
    Ok(())
}
