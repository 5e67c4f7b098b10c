//! Sums up profiles: by thread, by function, and as a call tree that fits on a screen.

mod call_paths;
mod call_tree;
mod chosen;
mod contents;
mod focus;
mod plumbing;
mod short_names;
mod sums;

pub use chosen::ProfileQuery;
pub(super) use chosen::chosen_profile;
pub use contents::{
    Call, FunctionDetail, FunctionSummary, ProcessWeight, ProfileSummary, Related, SourceLine,
    ThreadWeight,
};
pub(super) use plumbing::{Role, fold};
pub(super) use short_names::short_names;
pub(super) use sums::ProfileSums;
