//! Which categories are on: what a call site reads before it does anything else.
//!
//! A site first loads the *switch*, which is 0 unless there is a recording. The manager changes the
//! switch with each new set of instructions. Each category has a *state*: the switch under which it was
//! worked out, plus one bit for each backend that wants it. So the XOR of the two is 0 for a category
//! that is off, 1 to 3 for one that is on, and larger if the instructions must be read again.

mod category;
pub(crate) mod switch;

pub(crate) use category::{
    BACKEND_COUNT, Backends, Category, IN_PROCESS, INDEXES, Resolved, SYSTEM, State, invalidate_all,
};

/// Whether any site needs to look further.
#[cfg(feature = "tracing")]
#[inline(always)]
pub(crate) fn any_recording() -> bool {
    switch::get() != 0
}
