//! `trace record --heap`, and the answers from its traces.

mod answers;
mod flight_recorder;
mod messages;
mod real_programs;
mod stress;
mod support;
mod unchanged;
mod wrapper;
