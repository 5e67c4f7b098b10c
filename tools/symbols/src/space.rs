//! The code that a process has mapped.

use crate::binaries::Binaries;
use crate::binary::Binary;
use crate::jit::JitNames;
use crate::mapped_code::MappedCode;
use crate::mapping::Mapping;
use crate::remapped;
use crate::runtime::Runtime;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// The code that a process has mapped.
///
/// Each stack should keep the address space of its moment in an `Arc`, with changes made through
/// `Arc::make_mut`.
#[derive(Clone)]
pub struct AddressSpace {
    pid: u32,
    pub(crate) started_ns: u64,
    /// Sorted, and without overlaps.
    mappings: Vec<Mapping>,
    /// Spaces with the same version have the same mappings.
    pub(crate) version: u64,
    /// The id of the first binary that was mapped, which is the program itself.
    executable: Option<u64>,
    pub(crate) runtime: Option<Runtime>,
    /// Shared by all versions of one process's space.
    pub(crate) jit: Arc<Mutex<JitNames>>,
}

impl AddressSpace {
    /// The empty address space of the program that process `pid` has run since `started_ns`.
    pub fn new(pid: u32, started_ns: u64) -> Self {
        let jit = Arc::new(Mutex::new(JitNames::new(pid, started_ns)));
        let (mappings, executable, runtime) = (Vec::new(), None, None);
        Self { pid, started_ns, mappings, version: 0, executable, runtime, jit }
    }

    /// The copy that the child `pid` got when it was forked at `time_ns`.
    pub fn fork(&self, pid: u32, time_ns: u64) -> Self {
        let mut jit = JitNames::new(pid, time_ns);
        if self.mappings.iter().any(Mapping::may_be_generated) {
            jit.inherit(&self.jit, time_ns);
        }
        Self { pid, jit: Arc::new(Mutex::new(jit)), ..self.clone() }
    }

    /// Adds the code that the process had mapped at `time_ns`.
    pub fn map(&mut self, binaries: &mut Binaries, code: &MappedCode, time_ns: u64) {
        if JitNames::is_dump(code.path) {
            return self.jit.lock().unwrap().add_dump(code.path);
        }
        let binary = binaries.binary(self.pid, code, time_ns);
        let new = Mapping { range: code.range.clone(), file_offset: code.file_offset, binary };
        let is_generated = new.may_be_generated();
        let original = is_generated.then(|| self.original_of(&new, binaries, time_ns)).flatten();
        // A JIT compiler often changes its pages' permissions, which need not change the version.
        let has_it = |old: &Mapping| old.binary.is_none() && old.range.end >= new.range.end;
        if new.binary.is_some() || !self.find(new.range.start).is_some_and(has_it) {
            self.insert(new);
        }
        if let Some(original) = original {
            self.insert(original);
        }
    }

    /// The part of the `anonymous` mapping that is a binary's code, moved there for huge pages.
    fn original_of(
        &self,
        anonymous: &Mapping,
        binaries: &mut Binaries,
        time_ns: u64,
    ) -> Option<Mapping> {
        let Range { start, end } = anonymous.range;
        if self.executable.is_none() {
            return remapped::executable_part(self.pid, &anonymous.range, binaries, time_ns);
        }
        let neighbours = [start, start.wrapping_sub(1), end].map(|address| self.find(address));
        let mut parts =
            neighbours.into_iter().filter_map(|old| remapped::continuation(old?, start..end));
        // A library may have been closed, and its addresses used for generated code.
        let is_executable =
            |part: &Mapping| part.binary.as_ref().map(|it| it.id) == self.executable;
        parts.find(|part| is_executable(part) || remapped::memory_matches_file(self.pid, part))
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

    /// The binary that has the code at `address`, and the address in that binary's own tables.
    pub(crate) fn locate(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        self.find(address)?.locate(address)
    }

    /// Replaces whatever `new` overlaps. The kernel does not report unmapping, so that is the only way
    /// in which a closed library goes.
    fn insert(&mut self, new: Mapping) {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        if new.range.is_empty() {
            return;
        }
        if let Some(binary) = new.binary.as_ref().filter(|_| !new.may_be_generated()) {
            self.executable.get_or_insert(binary.id);
            self.runtime = self.runtime.or_else(|| Runtime::of(binary.file_name(), self.pid));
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
