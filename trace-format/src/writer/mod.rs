//! The one writer of traces that stand alone.
//!
//! Whatever goes in, the output has its magic record and origin, defines each provider, string,
//! thread and stack before its first use, counts in nanoseconds, has no end without a begin, and gives
//! each flow event a slice to attach to. It does no I/O: the caller takes the words.

mod nesting;
mod own_tables;
mod run;
mod trace_writer;
mod write_run;

pub use own_tables::encode_inline;
pub use run::{OpenSpans, Provider, Run, RunSummary, Strings, decode_events, shared_span_words};
pub use trace_writer::TraceWriter;
