//! Where threads wait, and stacks on machines that deny perf events, from real processes.

mod fallback;
mod harm;
mod stalls;
mod stock_kernel;
mod support;
mod waits;
