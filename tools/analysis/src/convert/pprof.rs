//! pprof's `profile.proto`. Ids count from 1, and text is an index into one table of strings.

use super::measure::Measure;
use super::profile::Profile;
use crate::functions::{build_id_of, is_library};
use crate::output::Output;
use crate::timeline::Outline;
use flate2::{Compression, write::GzEncoder};
use fxtrace_format::stacks::{Kind, Module, Unit};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_nanos: u64,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Keeps pprof from looking for the binary.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

struct Builder<'a> {
    pprof: Pprof,
    printable: fn(&str) -> String,
    strings: FxHashMap<String, u64>,
    mappings: FxHashMap<&'a Module, u64>,
    functions: FxHashMap<(u64, u64), u64>,
}

impl<'a> Builder<'a> {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry((self.printable)(text)).or_insert_with_key(|text| {
            self.pprof.strings.push(text.clone());
            self.pprof.strings.len() as u64 - 1
        })
    }

    fn mapping(&mut self, module: &'a Module) -> u64 {
        if let Some(id) = self.mappings.get(module) {
            return *id;
        }
        let build_id = build_id_of(module);
        let (id, path, build_id) =
            (self.mappings.len() as u64 + 1, self.string(&module.path), self.string(&build_id));
        self.pprof.mappings.push(Mapping { id, path, build_id, has_functions: true });
        self.mappings.insert(module, id);
        id
    }

    fn function(&mut self, name: &str, file: &str) -> u64 {
        let (id, name, file) =
            (self.functions.len() as u64 + 1, self.string(name), self.string(file));
        *self.functions.entry((name, file)).or_insert_with(|| {
            self.pprof.functions.push(Function { id, name, file });
            id
        })
    }
}

pub(super) fn write(
    profile: &Profile,
    outline: &Outline,
    printable: fn(&str) -> String,
    output: &mut Output,
) -> io::Result<()> {
    let (pprof, strings, mappings, functions) = Default::default();
    let mut builder = Builder { pprof, printable, strings, mappings, functions };
    let measure = profile.measure;
    // The first string must be the empty one.
    let [_, key] = ["", "process"].map(|text| builder.string(text));
    let (counted, weighed) = match measure {
        Measure::Samples(Kind::Alloc) => ("alloc_objects", "alloc_space"),
        Measure::Live => ("inuse_objects", "inuse_space"),
        _ => ("samples", measure.name()),
    };
    let [counts, weights] =
        [(counted, Unit::Count), (weighed, measure.unit())].map(|(kind, unit)| ValueType {
            kind: builder.string(kind),
            unit: builder.string(unit.name()),
        });
    let is_sampled = matches!(measure, Measure::Samples(_) | Measure::Live);
    let is_periodic =
        is_sampled && measure.unit() != Unit::Bytes && measure != Measure::Samples(Kind::Wait);
    let has_counts = is_sampled && measure != Measure::Samples(Kind::Untyped);
    // pprof takes the first mapping for the program that was profiled.
    if let Some(module) = main_binary(profile) {
        builder.mapping(module);
    }
    for (node, own) in profile.leaves() {
        let process =
            profile.path(node).last().map(|it| builder.string(&profile.frames[it].function));
        let mut labels: Vec<_> = process.into_iter().map(|text| Label { key, text }).collect();
        if let Some(place) = profile.thread(node).map(|thread| outline.process_table.place(thread))
        {
            for (key, text) in [("thread", place.thread), ("tid", place.tid.to_string())] {
                labels.push(Label { key: builder.string(key), text: builder.string(&text) });
            }
        }
        let locations = profile.functions(node).map(|frame| frame as u64 + 1).collect();
        let count = profile.blocks.get(&node).map_or(own.samples, |blocks| blocks.round() as u64);
        let values = has_counts.then_some(count).into_iter().chain([own.weight]).collect();
        builder.pprof.samples.push(Sample { locations, values, labels });
    }
    for (frame, id) in profile.frames.iter().zip(1..) {
        let mapping = if frame.module.path.is_empty() { 0 } else { builder.mapping(&frame.module) };
        let lines = vec![Line {
            function: builder.function(&frame.function, &frame.file),
            line: frame.line,
        }];
        builder.pprof.locations.push(Location { id, mapping, address: frame.address, lines });
    }
    let pprof = Pprof {
        // Viewers show the last type first.
        sample_types: has_counts.then_some(counts).into_iter().chain([weights]).collect(),
        period_type: is_periodic.then_some(weights),
        period: if is_periodic { profile.period() } else { 0 },
        time_nanos: outline.unix_ns(outline.time.start).unwrap_or(0),
        duration_nanos: outline.time.end - outline.time.start,
        ..builder.pprof
    };
    if output.compresses() {
        return output.write_all(&pprof.encode_to_vec());
    }
    let mut packed = GzEncoder::new(output, Compression::default());
    packed.write_all(&pprof.encode_to_vec())?;
    packed.try_finish()
}

/// The executable that has the most weight in or below its code.
fn main_binary(profile: &Profile) -> Option<&Module> {
    let is_executable = |module: &&Module| module.path.starts_with('/') && !is_library(module);
    let mut weights = FxHashMap::<&Module, u64>::default();
    for (node, own) in profile.leaves() {
        let modules = profile.path(node).map(|frame| &*profile.frames[frame].module);
        // JIT code can have a path too, but the executable is nearer to the root.
        if let Some(outermost) = modules.filter(is_executable).last() {
            let weight = weights.entry(outermost).or_default();
            *weight = weight.saturating_add(own.weight);
        }
    }
    let heaviest = weights.into_iter().max_by_key(|(module, weight)| (*weight, &module.path));
    heaviest.map(|(module, _)| module)
}
