//! Samples allocations, and follows the sampled blocks until they are freed.
//!
//! An allocation counts down a thread's bytes to its next sample, and a free looks its address up in a
//! small filter. Nothing here takes a lock or allocates. [`fxtrace_ipc::heap`] has what is reported.

mod allocator;
mod blocks;
mod reports;
mod sampler;

pub use allocator::Heap;
pub(crate) use allocator::find_preloaded_library;
pub use reports::note_seccomp_filter;
pub use sampler::{allocate, allocate_unless_counted, counted_bytes, free, reallocate, unsampled};
