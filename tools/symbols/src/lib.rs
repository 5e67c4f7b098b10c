//! Address spaces, stack unwinding and the names of code.
