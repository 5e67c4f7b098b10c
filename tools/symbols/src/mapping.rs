//! One range of executable memory.

use crate::binary::Binary;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<u64>,
    pub file_offset: u64,
    /// `None` for anonymous memory.
    pub binary: Option<Arc<Binary>>,
}

impl Mapping {
    pub fn file_offset_of(&self, address: u64) -> u64 {
        self.file_offset.wrapping_add(address.wrapping_sub(self.range.start))
    }

    /// The binary, if it is readable, and what its own tables call the process's `address`.
    pub fn locate(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
        let binary = self.binary.as_ref()?;
        Some((binary, binary.layout()?.address_at(self.file_offset_of(address))?))
    }

    /// Whether this is anonymous memory, or a file that is not known to be a binary. JIT compilers
    /// that map their code twice use a memfd or a temporary file.
    pub fn may_be_generated(&self) -> bool {
        self.binary.as_ref().is_none_or(|binary| {
            let module = &binary.module;
            binary.contents.is_none() && module.build_id.is_empty() && module.path.starts_with('/')
        })
    }
}
