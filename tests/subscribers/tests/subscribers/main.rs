//! fxtrace beside the subscribers that people have.

mod hidden_spans;
mod programs;
mod same_output;
