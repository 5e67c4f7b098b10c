//! What every source of stacks hands to the pipeline. Nothing here is particular to perf.

mod batch;
mod event;
mod inlet;
mod provider;
mod round;
mod stack_roots;
mod stacks;

pub use batch::Batch;
pub use event::{Body, Event, Mapping};
pub use inlet::Inlet;
pub use provider::{HeapChange, ProviderEvent, Report, SampledBlock};
pub use round::{Purpose, Round, Source, Waker};
pub use stack_roots::StackRoots;
pub use stacks::{RawSample, Stacks, WaitDetails};
