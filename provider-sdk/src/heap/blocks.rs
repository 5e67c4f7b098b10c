//! The sampled blocks that are live, by address.
//!
//! A block takes the first free slot of its bucket in one of several tables, each larger than the last
//! and mapped when the others are full. Only a block's owner frees it, so a slot has one user at a time,
//! and the program's own synchronisation orders that user's accesses.
#![allow(unsafe_code)]

use crate::os::memory::READ_WRITE;
use crate::stacks::may_call_kernel;
use rustix::mm::{self, MapFlags};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};

const FILTER_BITS: u32 = 18;
/// The first table has 2^8 buckets. With all of them there is room for about three million blocks.
const FIRST_TABLE_BITS: usize = 8;
const GROWTH_BITS: usize = 3;

/// What a slot holds in place of an address.
const EMPTY: usize = 0;
const DETACHED: usize = 1;
const UNREPORTED: usize = 2;

/// How many followed blocks have each [`filter_index`]. A count that reaches the maximum stays there.
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; _];
static FIRST_TABLE: [Bucket; 1 << FIRST_TABLE_BITS] = [const {
    Bucket([const { Slot { address: AtomicUsize::new(EMPTY), id: AtomicU64::new(0) } }; _])
}; _];
static LATER_TABLES: [AtomicPtr<Bucket>; 4] = [const { AtomicPtr::new(ptr::null_mut()) }; _];

#[repr(align(64))]
struct Bucket([Slot; 4]);

struct Slot {
    address: AtomicUsize,
    id: AtomicU64,
}

/// A block that keeps its slot, but that no address leads to.
#[must_use]
pub struct Detached(&'static Slot);

/// Neighbouring blocks have neighbouring counts, so the filter takes few cache lines.
#[inline(always)]
fn filter_index(address: usize) -> usize {
    ((address >> 5) ^ (address >> (5 + FILTER_BITS))) % FILTER.len()
}

/// False for nearly every block that is not followed.
#[inline(always)]
pub fn may_be_followed(address: usize) -> bool {
    FILTER[filter_index(address)].load(Relaxed) != 0
}

/// A slot for a new block, if there is room.
pub fn reserve(address: usize, id: u64) -> Option<Detached> {
    // Pairs with the store in `Detached::forget`.
    let claim =
        |slot: &&Slot| slot.address.compare_exchange(EMPTY, DETACHED, Acquire, Relaxed).is_ok();
    let slot = slots_of(address, tables(may_call_kernel())).find(claim)?;
    slot.id.store(id, Relaxed);
    Some(Detached(slot))
}

/// Stops following the block at `address`, if there is one.
pub fn detach(address: usize) -> Option<Detached> {
    let is_it = |slot: &&Slot| address > UNREPORTED && slot.address.load(Relaxed) == address;
    let slot = slots_of(address, tables(false)).find(is_it)?;
    slot.address.store(DETACHED, Relaxed);
    change_count(address, -1);
    Some(Detached(slot))
}

/// The blocks that were left with [`Detached::report_later`].
pub fn unreported() -> impl Iterator<Item = Detached> {
    // Pairs with the store in `Detached::report_later`.
    let claim = |slot: &&Slot| {
        slot.address.load(Relaxed) == UNREPORTED
            && slot.address.compare_exchange(UNREPORTED, DETACHED, Acquire, Relaxed).is_ok()
    };
    tables(false).flatten().flat_map(|bucket| &bucket.0).filter(claim).map(Detached)
}

impl Detached {
    pub fn id(&self) -> u64 {
        self.0.id.load(Relaxed)
    }

    /// `address` is the one that the slot was reserved for.
    pub fn follow(self, address: usize) {
        change_count(address, 1);
        self.0.address.store(address, Relaxed);
    }

    pub fn report_later(self) {
        self.0.address.store(UNREPORTED, Release);
    }

    pub fn forget(self) {
        self.0.address.store(EMPTY, Release);
    }
}

fn change_count(address: usize, change: i8) {
    let changed = |count: u8| (count != u8::MAX).then(|| count.wrapping_add_signed(change));
    let _ = FILTER[filter_index(address)].fetch_update(Relaxed, Relaxed, changed);
}

fn slots_of(
    address: usize,
    tables: impl Iterator<Item = &'static [Bucket]>,
) -> impl Iterator<Item = &'static Slot> {
    let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    tables.flat_map(move |table| &table[(hash >> (u64::BITS - table.len().ilog2())) as usize].0)
}

/// The tables that are mapped and, if `may_map`, the others as they are reached.
fn tables(may_map: bool) -> impl Iterator<Item = &'static [Bucket]> {
    let later = LATER_TABLES.iter().zip(1..).map_while(move |(table, nth)| {
        let buckets = 1 << (FIRST_TABLE_BITS + nth * GROWTH_BITS);
        if may_map && table.load(Relaxed).is_null() {
            map(table, buckets * size_of::<Bucket>());
        }
        // Pairs with the exchange in `map`.
        let first = table.load(Acquire);
        // SAFETY: the mapping has this many buckets, for which zeros are valid, and is never removed.
        (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, buckets) })
    });
    std::iter::once(&FIRST_TABLE[..]).chain(later)
}

#[cold]
fn map(table: &AtomicPtr<Bucket>, bytes: usize) {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: this maps fresh addresses, and removes them only if no other thread has seen them.
    unsafe {
        if let Ok(start) = mm::mmap_anonymous(ptr::null_mut(), bytes, READ_WRITE, flags)
            && table.compare_exchange(ptr::null_mut(), start.cast(), Release, Relaxed).is_err()
        {
            let _ = mm::munmap(start, bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_blocks_are_each_found_once() {
        let addresses = || (1..=200_000).map(|nth| nth * if nth % 2 == 0 { 4096 } else { 48 });
        addresses().for_each(|it| reserve(it, it as u64).unwrap().follow(it));
        assert!(detach(40).is_none());
        for address in addresses() {
            assert!(may_be_followed(address));
            let block = detach(address).unwrap();
            assert!(block.id() == address as u64 && detach(address).is_none());
            if address == 48 { block.report_later() } else { block.forget() }
        }
        assert!(!addresses().any(may_be_followed));
        assert_eq!(unreported().map(|block| block.id()).collect::<Vec<_>>(), [48]);
    }
}
