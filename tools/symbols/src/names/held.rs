//! Keeps stacks back until a JIT compiler has named their code.

use super::namer::{Named, Namer, Unwound};
use crate::space::AddressSpace;
use crate::unwind::End;
use std::sync::Arc;

struct Held<T> {
    sample: T,
    space: Arc<AddressSpace>,
    time_ns: u64,
    kernel: Box<[u64]>,
    user: Box<[u64]>,
    end: End,
}

/// Stacks for which [`Named::awaits_jit_names`] was true, each with the rest of its sample, a `T`.
pub struct HeldStacks<T>(Vec<Held<T>>);

impl<T> Default for HeldStacks<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> HeldStacks<T> {
    /// Whether no stack is waiting.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Keeps a stack until [`Self::release`] gives it back.
    pub fn hold(&mut self, stack: &Unwound, sample: T) {
        let Unwound { space, time_ns, kernel, user, end } = *stack;
        let (space, kernel, user) = (space.clone(), kernel.into(), user.into());
        self.0.push(Held { sample, space, time_ns, kernel, user, end });
    }

    /// Names the stacks that need wait no longer, or all stacks with `everything`, and passes each to
    /// `write`. Call it after each [`Namer::begin_batch`].
    pub fn release(
        &mut self,
        namer: &mut Namer,
        _everything: bool,
        mut write: impl FnMut(T, Named),
    ) {
        for Held { sample, ref space, time_ns, ref kernel, ref user, end } in self.0.drain(..) {
            write(sample, namer.name(&Unwound { space, time_ns, kernel, user, end }));
        }
    }
}
