//! Takes the frames out of a stack that say nothing about the user's program.

use crate::waits::{Owner, owner};
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Frame};

/// The starts of names in frameworks and interpreters, which without debug info look like a user's code.
#[rustfmt::skip]
const LIBRARY_FUNCTIONS: &[&str] = &[
    "hyper", "axum", "tower", "h2::", "http::", "tonic::", "actix_", "reqwest::", "tracing", "fxtrace",
    "tokio_util::", "hashbrown::", "stacker::", "psm::", "node::", "v8::", "Builtins_", "uv_", "_Py", "Py", "pymain_",
    "net/http.",
];
/// The SDK in a checkout. With line tables alone, an inlined function's name has no path to tell by.
const SDK_SOURCES: &str = "provider-sdk/src/";

/// What a frame is to a call tree. A later variant says more to the user.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The kernel, a standard library or an async runtime.
    Plumbing,
    Library,
    User,
    /// No function, but a remark such as `[idle]`.
    Remark,
}

impl Role {
    /// Whether this is a function of the program or its libraries.
    pub fn is_function(self) -> bool {
        matches!(self, Self::Library | Self::User)
    }

    pub fn of(frame: &Frame) -> Self {
        let function = frame.function.trim_start_matches(['<', '&']);
        let is_remark = function.starts_with('[') && frame.module.path.is_empty();
        let is_library = || {
            LIBRARY_FUNCTIONS.iter().any(|start| function.starts_with(start))
                || function.contains(" node:")
                || frame.file.contains(SDK_SOURCES)
        };
        match owner(frame) {
            _ if is_remark || function.starts_with(CUT_STACK_PREFIX) => Self::Remark,
            Owner::System | Owner::Runtime => Self::Plumbing,
            // A blanket implementation, such as `<F as core::future::Future>::poll`.
            _ if function.get(1..5) == Some(" as ") => Self::Plumbing,
            _ if function.ends_with("_short_backtrace") => Self::Plumbing,
            Owner::User if !is_library() => Self::User,
            Owner::User | Owner::Installed => Self::Library,
        }
    }
}

/// The function whose own weight a stack is. A wait's stack ends in a remark that names its object, and
/// belongs to the function that asked to wait.
pub(super) fn owning_function(stack: &[u32], roles: &[Role]) -> Option<u32> {
    let role = |function: &u32| roles[*function as usize];
    let (leaf, callers) = stack.split_last()?;
    let asker = || callers.iter().filter(|it| role(it).is_function()).max_by_key(|it| role(it));
    Some(*(role(leaf) == Role::Remark).then(asker).flatten().unwrap_or(leaf))
}

/// Appends to `path` the functions of `stack`, from the root, that a call tree shows.
///
/// Those are the user's functions, the libraries' below the last of them, and the one call that leads
/// from there into the plumbing. A function that calls itself, directly or not, appears once.
pub fn fold(stack: &[u32], roles: &[Role], path: &mut Vec<u32>) {
    let role = |function: u32| roles[function as usize];
    let after_last = |roles: &[Role]| {
        stack.iter().rposition(|it| roles.contains(&role(*it))).map_or(0, |at| at + 1)
    };
    let below_user = after_last(&[Role::User]);
    let first_call = match after_last(&[Role::User, Role::Library]) {
        // Of plumbing alone, the outermost frames are the same in every thread.
        0 => after_last(&[Role::Plumbing]).wrapping_sub(1),
        below_last => below_last,
    };
    // A bit for each function so far, which others share. It spares most searches of a deep path.
    let (start, mut seen) = (path.len(), [0u64; 32]);
    for (depth, &function) in stack.iter().enumerate() {
        let is_shown = match role(function) {
            Role::User | Role::Remark => true,
            Role::Library => depth >= below_user,
            Role::Plumbing => depth == first_call,
        };
        if is_shown {
            let (word, bit) = (&mut seen[function as usize / 64 % 32], 1 << (function % 64));
            if *word & bit != 0 {
                let earlier = path[start..].iter().position(|caller| *caller == function);
                path.truncate(earlier.map_or(path.len(), |at| start + at));
            }
            *word |= bit;
            path.push(function);
        }
    }
}
