//! Perfetto's track events, inside FXT blobs.

use crate::trees::Field;
use fxtrace_format::record::{Blob, Record, StringRef, Value};
use fxtrace_format::words::as_bytes;
use prost::Message;
use std::io::{self, Write};

const PACKET_FIELD: u32 = 1;
/// Apart from the sequences that a trace has already.
const SEQUENCE: u32 = 0x7fff_0001;
const STATE_CLEARED: u32 = 1;
const CHILDREN_BY_NAME: u32 = 1;
/// Tracks get the numbers after this one, which is far from those of the tracks that a trace has already.
const FIRST_TRACK: u64 = 0x6678_7472 << 32;
const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;

/// What a slice or an instant shows.
pub struct Label<'a> {
    pub category: String,
    pub name: String,
    pub fields: Vec<Field<'a>>,
}

#[derive(Default)]
pub struct Packets {
    bytes: Vec<u8>,
    tracks: u64,
}

impl Packets {
    pub fn process_track(&mut self, pid: u64) -> u64 {
        self.define(Track { process: Some(Process { pid: pid as u32 }), ..Track::default() })
    }

    pub fn track(&mut self, parent: u64, name: &str) -> u64 {
        self.define(Track {
            parent,
            name: name.to_owned(),
            order: CHILDREN_BY_NAME,
            ..Track::default()
        })
    }

    pub fn begin(&mut self, track: u64, time: u64, label: Label) {
        self.event(time, TrackEvent { kind: SLICE_BEGIN, track, ..label.into() });
    }

    pub fn end(&mut self, track: u64, time: u64, fields: Vec<Field>) {
        let arguments = fields.into_iter().map(Annotation::from).collect();
        self.event(time, TrackEvent { kind: SLICE_END, track, arguments, ..TrackEvent::default() });
    }

    pub fn instant(&mut self, track: u64, time: u64, label: Label) {
        self.event(time, TrackEvent { kind: INSTANT, track, ..label.into() });
    }

    /// Writes the packets so far if there are at least `least_bytes` of them.
    pub fn write_to(&mut self, output: &mut impl Write, least_bytes: usize) -> io::Result<()> {
        if self.bytes.len() < least_bytes {
            return Ok(());
        }
        let mut words = Vec::new();
        for payload in self.bytes.chunks(Blob::MAX_PAYLOAD_BYTES) {
            let blob = Blob { name: StringRef::EMPTY, kind: Blob::PERFETTO, payload };
            Record::Blob(blob).encode(&mut words).map_err(io::Error::other)?;
        }
        self.bytes.clear();
        output.write_all(as_bytes(&words))
    }

    fn define(&mut self, track: Track) -> u64 {
        let flags = if self.tracks == 0 { STATE_CLEARED } else { 0 };
        self.tracks += 1;
        let uuid = FIRST_TRACK + self.tracks;
        self.put(Packet { flags, track: Some(Track { uuid, ..track }), ..Packet::default() });
        uuid
    }

    fn event(&mut self, time: u64, event: TrackEvent) {
        self.put(Packet {
            time: Some(time.min(i64::MAX as u64)),
            event: Some(event),
            ..Packet::default()
        });
    }

    fn put(&mut self, packet: Packet) {
        let packet = Packet { sequence: SEQUENCE, ..packet };
        prost::encoding::message::encode(PACKET_FIELD, &packet, &mut self.bytes);
    }
}

impl From<Label<'_>> for TrackEvent {
    fn from(Label { category, name, fields }: Label) -> Self {
        Self {
            category,
            name,
            arguments: fields.into_iter().map(Annotation::from).collect(),
            ..Self::default()
        }
    }
}

impl From<Field<'_>> for Annotation {
    fn from((name, value): Field) -> Self {
        let value = match value {
            Value::Bool(value) => Typed::Bool(value),
            Value::I32(number) => Typed::Signed(number.into()),
            Value::I64(number) => Typed::Signed(number),
            Value::U32(number) => Typed::Unsigned(number.into()),
            Value::U64(number) | Value::Koid(number) => Typed::Unsigned(number),
            Value::Double(number) => Typed::Double(number),
            Value::Pointer(address) => Typed::Pointer(address),
            Value::String(StringRef::Inline(text)) => {
                Typed::Text(String::from_utf8_lossy(text).into())
            }
            Value::Blob(bytes) => Typed::Text(format!("({} bytes)", bytes.len())),
            Value::String(_) | Value::Null | Value::Unknown => Typed::Text(String::new()),
        };
        // Perfetto counts an annotation without a name as an error.
        let name = if name.is_empty() { "_".into() } else { String::from_utf8_lossy(name).into() };
        Self { name, value: Some(value) }
    }
}

/// `TracePacket`.
#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    time: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(uint32, tag = "13")]
    flags: u32,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

/// `TrackDescriptor`.
#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<Process>,
    #[prost(uint64, tag = "5")]
    parent: u64,
    #[prost(uint32, tag = "11")]
    order: u32,
}

#[derive(Message)]
struct Process {
    #[prost(uint32, required, tag = "1")]
    pid: u32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    arguments: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    kind: u32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, tag = "22")]
    category: String,
    #[prost(string, tag = "23")]
    name: String,
}

/// `DebugAnnotation`.
#[derive(Message)]
struct Annotation {
    #[prost(oneof = "Typed", tags = "2, 3, 4, 5, 6, 7")]
    value: Option<Typed>,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(prost::Oneof)]
enum Typed {
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(uint64, tag = "3")]
    Unsigned(u64),
    #[prost(int64, tag = "4")]
    Signed(i64),
    #[prost(double, tag = "5")]
    Double(f64),
    #[prost(string, tag = "6")]
    Text(String),
    #[prost(uint64, tag = "7")]
    Pointer(u64),
}
