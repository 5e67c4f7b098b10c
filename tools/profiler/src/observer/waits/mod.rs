//! Joins switches, which say when threads waited, with looks, which say where.

mod threads;
mod weights;

pub use threads::Waits;
pub use weights::{Pace, YOUNG_NS, jittered};
