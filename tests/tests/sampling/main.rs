//! CPU stacks and thread states, from real processes and real perf events.

mod accuracy;
mod coverage;
mod kinds;
mod library;
mod modes;
mod processes;
mod restricted;
mod states;
mod support;
mod symbols;
mod unwinding;
