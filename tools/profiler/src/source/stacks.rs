//! Raw stacks, and the memory that holds them between a source and the unwinder.

use fxtrace_format::stacks::{Kind, Wait};
use fxtrace_symbols::{RawStack, Registers};
use std::sync::Arc;

/// A sample that has not been unwound. Its event gives the time and the thread.
#[derive(Clone, Copy, Default)]
pub struct RawSample<'a> {
    pub kind: Kind,
    pub weight: u64,
    /// The perf event that took the sample, or 0. Of two such events on one thread and CPU that
    /// sample the same kind, only the first counts.
    pub perf_event: u64,
    /// The kernel's frames: the instruction, then return addresses.
    pub kernel_chain: &'a [u64],
    pub user: RawStack<'a>,
    /// For [`Kind::Wait`]. The event's time is then the *end* of the wait, or of this piece of it, and
    /// the sample in the file gets its start. A wait that was not looked at has no registers.
    pub wait: Option<&'a WaitDetails>,
}

#[derive(Clone, Debug, Default)]
pub struct WaitDetails {
    pub wait: Wait,
    /// The kernel's frames, from the root to the leaf, for a source that knows only their names.
    pub kernel_functions: Arc<[String]>,
}

/// Copies of raw samples. They share one list of words, which can be used again once it is cleared.
#[derive(Default)]
pub struct Stacks {
    words: Vec<u64>,
    stored: Vec<Stored>,
}

struct Stored {
    kind: Kind,
    weight: u64,
    perf_event: u64,
    registers: Option<Registers>,
    /// Where the kernel chain, the user chain and the stack copy start in the words, and the end.
    bounds: [usize; 4],
    chain_is_full: bool,
    wait: Option<Box<WaitDetails>>,
}

impl Stacks {
    /// Returns the copy's index.
    pub fn push(&mut self, sample: &RawSample) -> usize {
        let RawSample { kind, weight, perf_event, kernel_chain, user, wait } = *sample;
        let bounds = [&[], kernel_chain, user.chain, user.words].map(|part| {
            self.words.extend_from_slice(part);
            self.words.len()
        });
        self.stored.push(Stored {
            kind,
            weight,
            perf_event,
            registers: user.registers.cloned(),
            bounds,
            chain_is_full: user.chain_is_full,
            wait: wait.cloned().map(Box::new),
        });
        self.stored.len() - 1
    }

    pub fn get(&self, index: usize) -> RawSample<'_> {
        let stored = &self.stored[index];
        let part = |index: usize| &self.words[stored.bounds[index]..stored.bounds[index + 1]];
        RawSample {
            kind: stored.kind,
            weight: stored.weight,
            perf_event: stored.perf_event,
            kernel_chain: part(0),
            user: RawStack {
                registers: stored.registers.as_ref(),
                chain: part(1),
                words: part(2),
                chain_is_full: stored.chain_is_full,
            },
            wait: stored.wait.as_deref(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.words) + size_of_val(&*self.stored)
    }

    pub fn clear(&mut self) {
        self.words.clear();
        self.stored.clear();
    }
}
