//! Usage: service none|fxtrace|dial9 api|pricing ADDRESS [PRICING REDIS]

#[path = "../../../../../../examples/service/src/api.rs"]
mod api;
#[path = "../../../../../../examples/service/src/pricing.rs"]
mod pricing;
mod server;
#[path = "../../../../../../examples/service/src/work.rs"]
mod work;

use dial9::cpu::{CpuProfilingConfig, SchedEventConfig};
use dial9::memory::{Dial9Allocator, MemoryProfiler, MemoryProfilingConfig};
use dial9::{Dial9HandleTokioExt, DiskBuffer, RecorderPerfExt, TokioAttachOptions};

/// Each wrapper only forwards until its profiler is started.
#[global_allocator]
static HEAP: fxtrace::Heap<Dial9Allocator> = fxtrace::Heap::new(Dial9Allocator::system());

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn tracer() -> String {
    std::env::args().nth(1).unwrap_or_default()
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(2).collect();
    let serve = async {
        match &arguments[..] {
            [_, address, pricing, redis] => api::run(address, pricing.clone(), redis.clone()).await,
            [_, address] => pricing::run(address).await,
            _ => Err("wrong arguments".into()),
        }
    };
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all();
    if tracer() != "dial9" {
        return builder.build()?.block_on(serve);
    }
    let files = DiskBuffer::builder().base_path("dial9").max_total_size(1 << 30).build()?;
    let recorder = dial9::recorder(files)
        .with_cpu_profiling(CpuProfilingConfig::default().frequency_hz(99))
        .with_sched_events(SchedEventConfig::default())
        .build();
    let options = TokioAttachOptions::builder().task_tracking_enabled(true).build();
    let runtime = recorder.handle().attach_tokio_runtime(builder, options)?;
    let memory = MemoryProfilingConfig::builder().track_liveset(true).build();
    let _profiler = MemoryProfiler::from_config(memory).install(recorder.handle().clone())?;
    runtime.block_on(serve)
}
