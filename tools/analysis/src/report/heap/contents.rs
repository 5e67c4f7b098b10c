//! The heap's part of a report. Bytes and blocks are estimates from samples.

use serde::Serialize;

/// What the heap samples say. It covers only blocks that were allocated during the recording.
#[derive(Debug, Serialize)]
pub struct HeapSummary {
    /// How many allocations were sampled. A figure that rests on `n` samples is good to about `1/sqrt(n)`.
    pub samples: u64,
    /// Each sampled process, by falling peak.
    pub processes: Vec<HeapProcess>,
    /// Each place that allocates, by falling allocated bytes.
    pub sites: Vec<HeapSite>,
    /// Each span name with allocations inside it, by falling bytes.
    pub spans: Vec<HeapSpan>,
}

/// One process's heap.
#[derive(Debug, Default, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct HeapProcess {
    pub process: String,
    pub pid: u64,
    pub allocated_bytes: u64,
    pub allocated_blocks: u64,
    /// What was live when the trace or the process ended.
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub peak_at_ns: u64,
    /// Blocks whose frees may have been lost. They count as freed.
    pub unknown_bytes: u64,
    /// The most memory that the process was seen to have, and the most of that which belongs to no file.
    pub peak_resident_bytes: Option<u64>,
    pub peak_anonymous_bytes: Option<u64>,
}

/// The allocations of one function in one program.
#[derive(Debug, Default, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct HeapSite {
    pub program: String,
    /// The innermost function that is not a standard library's or an allocator's.
    pub function: String,
    /// If that is a library's function, the user's function that led to it.
    pub called_from: Option<String>,
    /// Those two, without generic arguments and needless paths.
    pub short_name: String,
    /// The file and line of the heaviest allocation in the user's function, or else in `function`.
    pub source: Option<String>,
    pub samples: u64,
    pub allocated_bytes: u64,
    pub allocated_blocks: u64,
    pub live_bytes: u64,
    pub live_blocks: u64,
    /// What was live when each of its processes was at its peak.
    pub peak_bytes: u64,
    /// Given if its live bytes kept rising.
    pub growth_bytes_per_second: Option<u64>,
}

/// The allocations inside the spans of one name, with those of their children.
#[derive(Debug, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct HeapSpan {
    pub name: String,
    pub count: u64,
    pub allocated_bytes: u64,
    /// The part of that which was never freed.
    pub live_bytes: u64,
}
