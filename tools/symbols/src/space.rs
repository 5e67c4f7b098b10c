//! The code that a process has mapped.

use crate::binaries::Binaries;
use crate::binary::Binary;
use crate::jit::PerfMap;
use crate::mapped_code::MappedCode;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    /// `None` for anonymous memory, such as a JIT compiler's.
    pub binary: Option<Arc<Binary>>,
}

impl Mapping {
    /// The binary, and what its own tables call the process's `address`.
    pub fn locate(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        let binary = self.binary.as_ref()?;
        Some((binary, binary.address_at(self.file_offset.wrapping_add(address - self.range.start))))
    }
}

/// The code that a process has mapped.
///
/// Each stack should keep the address space of its moment in an `Arc`, with changes made through
/// `Arc::make_mut`.
#[derive(Clone)]
pub struct AddressSpace {
    pid: u32,
    /// Sorted, and without overlaps.
    mappings: Vec<Mapping>,
    /// Spaces with the same version have the same mappings.
    pub(crate) version: u64,
    pub(crate) perf_map: Arc<Mutex<PerfMap>>,
}

impl AddressSpace {
    /// The empty address space of the program that process `pid` has run since `started_ns`.
    pub fn new(pid: u32, started_ns: u64) -> Self {
        let perf_map = Arc::new(Mutex::new(PerfMap::new(pid, started_ns)));
        Self { pid, mappings: Vec::new(), version: 0, perf_map }
    }

    /// The copy that the child `pid` got when it was forked at `time_ns`.
    pub fn fork(&self, pid: u32, time_ns: u64) -> Self {
        Self { mappings: self.mappings.clone(), version: self.version, ..Self::new(pid, time_ns) }
    }

    /// Adds the code that the process had mapped at `time_ns`.
    pub fn map(&mut self, binaries: &mut Binaries, code: &MappedCode, time_ns: u64) {
        let binary = binaries.binary(self.pid, code, time_ns);
        self.insert(Mapping { range: code.range.clone(), file_offset: code.file_offset, binary });
    }

    /// Whether there is code at `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    /// Whether exactly this code is mapped already, and its file was found.
    pub fn has_mapped(&self, code: &MappedCode) -> bool {
        self.find(code.range.start).is_some_and(|known| {
            (&known.range, known.file_offset) == (&code.range, code.file_offset)
                && known.binary.as_ref().is_some_and(|binary| binary.is_file(code.file))
        })
    }

    pub(crate) fn find(&self, address: u64) -> Option<&Mapping> {
        let index = self.mappings.partition_point(|mapping| mapping.range.end <= address);
        self.mappings.get(index).filter(|mapping| mapping.range.start <= address)
    }

    /// Replaces whatever `new` overlaps. The kernel does not report unmapping, so that is the only way
    /// in which a closed library goes.
    fn insert(&mut self, new: Mapping) {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        if new.range.is_empty() {
            return;
        }
        // Relaxed: only uniqueness matters.
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        let Range { start, end } = new.range;
        let first = self.mappings.partition_point(|old| old.range.end <= start);
        let last = self.mappings.partition_point(|old| old.range.start < end);
        let overlapped = &self.mappings[first..last];
        let before = overlapped.first().filter(|old| old.range.start < start);
        let before = before.map(|old| Mapping { range: old.range.start..start, ..old.clone() });
        let after = overlapped.last().filter(|old| old.range.end > end).map(|old| Mapping {
            range: end..old.range.end,
            file_offset: old.file_offset.wrapping_add(end - old.range.start),
            binary: old.binary.clone(),
        });
        self.mappings.splice(first..last, [before, Some(new), after].into_iter().flatten());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn each_address_belongs_to_its_latest_mapping(
            ranges in prop::collection::vec((0..48u64, 0..16u64), 1..12),
        ) {
            let mut space = AddressSpace::new(1, 0);
            let mut expected = [None; 64];
            for (index, (start, length)) in ranges.into_iter().enumerate() {
                let (range, file_offset) = (start..start + length, index as u64 * 1000);
                for address in range.clone() {
                    expected[address as usize] = Some(file_offset + address - start);
                }
                space.insert(Mapping { range, file_offset, binary: None });
            }
            for (address, expected) in (0..).zip(expected) {
                let found = space.find(address).map(|it| it.file_offset + address - it.range.start);
                prop_assert_eq!(found, expected);
            }
        }
    }
}
