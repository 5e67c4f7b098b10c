//! Keeps stacks back until a JIT compiler has named their code.
//!
//! The JVM writes its perf map as it exits, and other runtimes buffer their files. A sample cannot be
//! changed once it is in the trace, so a sample whose code has no name yet waits here.

use super::namer::Namer;
use super::stack::{Named, Unwound};
use crate::jit::JitNames;
use crate::space::AddressSpace;
use crate::unwind::End;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::{Arc, Mutex};

/// Past this size, the stacks go on with the names that they have.
const MAX_BYTES: usize = 128 << 20;

struct Held<T> {
    sample: T,
    space: Arc<AddressSpace>,
    time_ns: u64,
    /// The kernel's frames, and then the program's.
    addresses: Arc<[u64]>,
    kernel_frames: u32,
    end: End,
}

struct Process<T> {
    names: Arc<Mutex<JitNames>>,
    /// By an address that has no name.
    stacks: FxHashMap<u64, Vec<Held<T>>>,
}

/// Stacks for which [`Named::awaits_jit_names`] was true, each with the rest of its sample, a `T`.
pub struct HeldStacks<T> {
    /// By the allocation of the process's names.
    processes: FxHashMap<usize, Process<T>>,
    /// Equal stacks share their addresses.
    addresses: FxHashSet<Arc<[u64]>>,
    bytes: usize,
}

impl<T> Default for HeldStacks<T> {
    fn default() -> Self {
        Self { processes: FxHashMap::default(), addresses: FxHashSet::default(), bytes: 0 }
    }
}

impl<T> HeldStacks<T> {
    /// Whether no stack is waiting.
    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Keeps a stack until [`Self::release`] gives it back.
    pub fn hold(&mut self, stack: &Unwound, sample: T) {
        let Unwound { space, time_ns, kernel, user, end } = *stack;
        let list = [kernel, user].concat();
        let addresses = self.addresses.get(&*list).cloned().unwrap_or_else(|| {
            self.bytes += size_of_val(&*list);
            let list = Arc::<[u64]>::from(list);
            self.addresses.insert(list.clone());
            list
        });
        let names = space.jit.lock().unwrap();
        let is_unnamed = |address: &u64| {
            space.find(*address).is_some_and(|mapping| mapping.binary.is_none())
                && names.find(*address, time_ns).is_none()
        };
        let unnamed = user.iter().copied().find(is_unnamed).unwrap_or_default();
        let new = || Process { names: space.jit.clone(), stacks: FxHashMap::default() };
        let process = self.processes.entry(Arc::as_ptr(&space.jit).addr()).or_insert_with(new);
        let (space, kernel_frames) = (space.clone(), kernel.len() as u32);
        let held = Held { sample, space, time_ns, addresses, kernel_frames, end };
        process.stacks.entry(unnamed).or_default().push(held);
        self.bytes += size_of::<Held<T>>();
    }

    /// Names the stacks that need wait no longer, or all stacks with `everything`, and passes each to
    /// `write`, oldest first. Call it after each [`Namer::begin_batch`].
    pub fn release(
        &mut self,
        namer: &mut Namer,
        everything: bool,
        mut write: impl FnMut(T, Named),
    ) {
        let (everything, mut ready) = (everything || self.bytes > MAX_BYTES, Vec::new());
        self.processes.retain(|_, process| {
            let mut names = process.names.lock().unwrap();
            names.update(namer.batch_ns);
            let is_over = everything || names.is_final;
            let is_ready =
                |address: &u64, _: &mut _| is_over || names.find(*address, u64::MAX).is_some();
            ready.extend(process.stacks.extract_if(is_ready).flat_map(|(_, stacks)| stacks));
            !process.stacks.is_empty()
        });
        self.bytes -= size_of_val(&*ready);
        ready.sort_by_key(|held: &Held<T>| held.time_ns);
        for Held { sample, ref space, time_ns, addresses, kernel_frames, end } in ready {
            let (kernel, user) = addresses.split_at(kernel_frames as usize);
            let stack = Unwound { space, time_ns, kernel, user, end };
            // Another of the stack's addresses may still have no name.
            match namer.name_afresh(&stack, !everything).0 {
                Named { awaits_jit_names: true, .. } => self.hold(&stack, sample),
                named => write(sample, named),
            }
            // The other references are this one and the set's.
            if Arc::strong_count(&addresses) == 2 {
                self.addresses.remove(&addresses);
                self.bytes -= size_of_val(&*addresses);
            }
        }
    }
}
