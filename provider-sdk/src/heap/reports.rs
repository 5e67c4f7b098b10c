//! Writes sampled allocations and their frees. A free that cannot be written is written later, since a
//! block whose free is missing would look like a leak.

use super::blocks::{self, Detached};
use crate::backend::BACKENDS;
use crate::os::fork;
use crate::stacks::{StackKind, may_call_kernel};
use crate::states::BACKEND_COUNT;
use crate::{registry, write};
use fxtrace_ipc::heap::{ALLOC_KIND, BlockId, CAUGHT_UP, FREE_KIND};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

static ALLOCATIONS: StackKind = StackKind::new(ALLOC_KIND);
static FREES: StackKind = StackKind::new(FREE_KIND);
static HAS_UNREPORTED: AtomicBool = AtomicBool::new(false);

/// Says that the process is about to add a seccomp filter, which no manager could notice in time.
pub fn note_seccomp_filter() {
    BACKENDS.iter().for_each(|backend| backend.set_sandboxed(true));
}

/// Whether this thread may write now. The SDK holds its table across `fork`, until the child has left its
/// parent's buffer. A child of `vfork` or of a bare `clone` never leaves it.
pub fn may_write() -> bool {
    static OWNER: AtomicU64 = AtomicU64::new(0);
    let is_owner = || {
        let generation = u64::from(fork::generation());
        let ours = generation << 32 | u64::from(std::process::id());
        let claim = |owner: u64| (owner >> 32 != generation).then_some(ours);
        OWNER.fetch_update(Relaxed, Relaxed, claim).err().is_none_or(|owner| owner == ours)
    };
    !registry::is_held_by_this_thread() && (!may_call_kernel() || is_owner())
}

/// The shortest interval that a recording wants, if any does.
pub fn interval() -> Option<u64> {
    ALLOCATIONS.wanted()?;
    FREES.wanted()?;
    registry::with_table(|table| {
        let recordings = (0..BACKEND_COUNT).flat_map(|it| table.instructions(it).recordings());
        let kinds = recordings.flat_map(|wanted| wanted.stack_kinds());
        kinds.filter(|(name, _)| *name == ALLOC_KIND).filter_map(|(_, interval)| interval).min()
    })?
}

/// Reports a block that was sampled at `interval`, and follows it. `uniform` is as for [`BlockId::new`].
pub fn allocation(address: usize, size: u64, interval: u64, uniform: f64) {
    static SERIAL: AtomicU64 = AtomicU64::new(1);
    let Some(kind) = ALLOCATIONS.wanted() else { return };
    // The address's last block may have been freed between recordings, or in a way that is not seen.
    if let Some(earlier) = blocks::detach(address) {
        free(earlier);
    }
    let BlockId(id) = BlockId::new(SERIAL.fetch_add(1, Relaxed), size, interval, uniform);
    let Some(block) = write::counted_if_none(blocks::reserve(address, id)) else { return };
    if !kind.write_stack(size, id) {
        return block.forget();
    }
    block.follow(address);
    catch_up();
}

pub fn free(block: Detached) {
    if write_free(block) {
        catch_up();
    }
}

pub fn free_later(block: Detached) {
    block.report_later();
    // Pairs with the swap in `catch_up`.
    HAS_UNREPORTED.store(true, Release);
}

/// Returns false if the free is left for later.
fn write_free(block: Detached) -> bool {
    let is_written = write_record(block.id());
    if is_written {
        block.forget()
    } else {
        free_later(block)
    }
    is_written
}

fn write_record(detail: u64) -> bool {
    FREES.wanted().is_none_or(|kind| kind.write([0, detail], &[], &[]))
}

fn catch_up() {
    // Pairs with the store in `free_later`.
    if HAS_UNREPORTED.load(Relaxed)
        && HAS_UNREPORTED.swap(false, Acquire)
        && blocks::unreported().all(write_free)
        && !HAS_UNREPORTED.load(Relaxed)
        && !write_record(CAUGHT_UP)
    {
        HAS_UNREPORTED.store(true, Relaxed);
    }
}
