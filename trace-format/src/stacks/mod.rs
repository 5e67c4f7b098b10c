//! Stack samples, and how they travel in a trace: as Perfetto packets inside FXT blobs.
//!
//! Each sample has a [`Kind`] and a weight in that kind's unit. A reader names the [`Kinds`] that it
//! wants, so that page faults are never added to time.
//!
//! Frames and stacks are shared through `Arc`, and the writer defines each allocation once for each
//! kind, so a producer keeps traces small by reusing its `Arc`s.

mod block;
mod decoder;
mod earlier;
mod encoder;
mod heap_dumps;
mod interning;
mod kind;
mod packets;
mod runtimes;
mod sample;
mod wait;
mod wait_slices;

pub use block::{Block, LiveBlocks};
pub use decoder::SampleDecoder;
pub(crate) use encoder::SampleEncoder;
pub use kind::{Kind, Kinds, Unit};
pub use runtimes::is_in_async_task;
pub use sample::{
    CUT_STACK_PREFIX, DebugLink, Frame, Lookup, MAX_STACK_FRAMES, Module, Sample, Stack,
};
pub use wait::{Wait, WaitCause, WaitClass};
