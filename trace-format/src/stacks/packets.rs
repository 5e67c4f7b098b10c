//! The fields of Perfetto's `TracePacket` that stack samples use.
//!
//! Fields numbered from 1900 up are fxtrace's own. Perfetto skips them.

/// The field of `Trace` that holds its packets.
pub const PACKET_FIELD: u32 = 1;
pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

#[derive(prost::Message)]
pub struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, boxed, tag = "12")]
    pub interned: Option<Box<Interned>>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = "59")]
    pub defaults: Option<Box<Defaults>>,
    #[prost(message, optional, tag = "66")]
    pub sample: Option<PerfSample>,
    /// A sample that must stay out of Perfetto's CPU flame graph.
    #[prost(message, optional, tag = "1900")]
    pub off_cpu_sample: Option<PerfSample>,
    #[prost(message, optional, tag = "1901")]
    pub wait: Option<Wait>,
    #[prost(message, optional, boxed, tag = "1910")]
    pub block: Option<Box<Block>>,
}

/// The three kinds of heap sample share the sequence of allocations, and so its stacks.
#[derive(prost::Message)]
pub struct Block {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    #[prost(uint64, tag = "3")]
    pub age_ns: u64,
    #[prost(bool, tag = "4")]
    pub is_free: bool,
    #[prost(bool, tag = "5")]
    pub is_retained: bool,
    #[prost(bool, tag = "6")]
    pub is_unknown: bool,
}

/// `TracePacketDefaults`, which says what a sequence's samples measure.
#[derive(prost::Message)]
pub struct Defaults {
    #[prost(message, optional, tag = "12")]
    pub samples: Option<PerfSampleDefaults>,
}

#[derive(prost::Message)]
pub struct PerfSampleDefaults {
    #[prost(message, optional, tag = "1")]
    pub timebase: Option<Timebase>,
}

#[derive(prost::Message)]
pub struct Timebase {
    /// The weight of each sample that does not state its own.
    #[prost(uint64, tag = "1")]
    pub period: u64,
    #[prost(string, tag = "10")]
    pub name: String,
    #[prost(string, tag = "1900")]
    pub unit: String,
}

#[derive(prost::Message)]
pub struct PerfSample {
    #[prost(uint32, tag = "1")]
    pub cpu: u32,
    #[prost(uint32, optional, tag = "2")]
    pub pid: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub tid: Option<u32>,
    #[prost(uint64, tag = "4")]
    pub callstack: u64,
    #[prost(uint64, optional, tag = "1900")]
    pub weight: Option<u64>,
}

#[derive(prost::Message)]
pub struct Wait {
    /// Left out if it equals the weight.
    #[prost(uint64, optional, tag = "1")]
    pub length_ns: Option<u64>,
    #[prost(uint64, tag = "2")]
    pub cause: u64,
    #[prost(bool, tag = "3")]
    pub continued: bool,
    #[prost(bool, tag = "4")]
    pub unfinished: bool,
    #[prost(uint32, optional, tag = "5")]
    pub peer_pid: Option<u32>,
    #[prost(uint64, optional, tag = "6")]
    pub lock: Option<u64>,
    #[prost(uint32, optional, tag = "7")]
    pub holder_tid: Option<u32>,
}

#[derive(prost::Message)]
pub struct WaitCause {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(string, tag = "2")]
    pub syscall: String,
    #[prost(string, tag = "3")]
    pub class: String,
    #[prost(string, tag = "4")]
    pub object: String,
}

#[derive(prost::Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "16")]
    pub build_ids: Vec<InternedString>,
    #[prost(message, repeated, tag = "17")]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = "18")]
    pub source_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "1900")]
    pub wait_causes: Vec<WaitCause>,
}

#[derive(prost::Message)]
pub struct InternedString {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub text: Vec<u8>,
}

#[derive(prost::Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, tag = "2")]
    pub build_id: u64,
    #[prost(uint64, repeated, packed = "false", tag = "7")]
    pub path_parts: Vec<u64>,
    /// Interned as a path.
    #[prost(uint64, tag = "1900")]
    pub debug_link: u64,
    #[prost(uint32, tag = "1901")]
    pub debug_link_crc32: u32,
}

#[derive(prost::Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, tag = "2")]
    pub function_name: u64,
    #[prost(uint64, tag = "3")]
    pub mapping: u64,
    #[prost(uint64, tag = "4")]
    pub address: u64,
    #[prost(uint64, tag = "5")]
    pub source_path: u64,
    #[prost(uint32, tag = "6")]
    pub line: u32,
    #[prost(uint32, tag = "1900")]
    pub lookup: u32,
}

#[derive(prost::Message)]
pub struct Callstack {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frames: Vec<u64>,
}
