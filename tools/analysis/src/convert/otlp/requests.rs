//! Gathers encoded spans into requests, and writes those out.

use super::fields::attribute;
use super::messages::{RESOURCE_SPANS_FIELD, Resource, ResourceSpans, Scope, ScopeSpans};
use crate::error::Result;
use crate::names::Name;
use crate::output::{Output, create_folder};
use crate::timeline::Outline;
use fxtrace_format::file::split_name;
use fxtrace_format::record::Value;
use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A request is written at this size. With its last span, it stays under gRPC's usual limit of 4 MiB.
const REQUEST_BYTES: usize = 3 << 20;
/// More than a resource takes, and than what frames a span.
const RESOURCE_BYTES: usize = 1024;
const FRAME_BYTES: usize = 4;

/// Requests that follow each other in one file read as one request.
enum Target {
    File(Box<Output>),
    /// The start of each file's path, and how many files there are.
    Folder(PathBuf, u64),
}

pub struct Requests {
    target: Target,
    /// By pid and category.
    spans: BTreeMap<u64, BTreeMap<Name, Vec<Vec<u8>>>>,
    held_bytes: usize,
}

impl Requests {
    /// If `path` is a folder, or ends in a slash, each request gets a file there, named after `trace`.
    pub fn create(path: &Path, trace: &str) -> Result<Self> {
        let target = match path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/") {
            true => create_folder(path)
                .map(|()| Target::Folder(path.join(split_name(trace.as_ref()).0), 0))?,
            false => Target::File(Output::create(path)?.into()),
        };
        Ok(Self { target, spans: BTreeMap::new(), held_bytes: 0 })
    }

    pub fn add(&mut self, pid: u64, category: Name, span: Vec<u8>, outline: &Outline) {
        let scope = self.spans.entry(pid).or_default().entry(category).or_insert_with(|| {
            self.held_bytes += RESOURCE_BYTES + outline.names.bytes(category).len();
            Vec::new()
        });
        self.held_bytes += span.len() + FRAME_BYTES;
        scope.push(span);
    }

    pub fn drain(&mut self, outline: &Outline) -> Result<()> {
        if self.held_bytes >= REQUEST_BYTES { self.write(outline) } else { Ok(()) }
    }

    pub fn finish(mut self, outline: &Outline) -> Result<()> {
        if !self.spans.is_empty() {
            self.write(outline)?;
        }
        if let Target::File(output) = self.target { output.finish() } else { Ok(()) }
    }

    fn write(&mut self, outline: &Outline) -> Result<()> {
        let mut request = Vec::with_capacity(std::mem::take(&mut self.held_bytes));
        for (pid, scopes) in std::mem::take(&mut self.spans) {
            let scopes = scopes.into_iter().map(|(category, spans)| ScopeSpans {
                scope: Scope { name: outline.names.text(category) },
                spans,
            });
            let spans =
                ResourceSpans { resource: resource(pid, outline), scopes: scopes.collect() };
            prost::encoding::message::encode(RESOURCE_SPANS_FIELD, &spans, &mut request);
        }
        match &mut self.target {
            Target::File(output) => output.with(|output| output.write_all(&request)),
            Target::Folder(start, files) => {
                *files += 1;
                let mut path = start.clone().into_os_string();
                path.push(format!("-{files:04}.otlp.pb"));
                let mut output = Output::create(path.as_ref())?;
                output.with(|output| output.write_all(&request))?;
                output.finish()
            }
        }
    }
}

fn resource(pid: u64, outline: &Outline) -> Resource {
    let table = &outline.process_table;
    let service = Some(table.process_name(pid)).filter(|name| !name.is_empty());
    let fields = [
        ("service.name", Some(Value::String(service.unwrap_or("unknown_service").into()))),
        ("process.pid", Some(Value::U64(table.kernel_id(pid)))),
        ("host.name", table.host(pid).map(|host| Value::String(host.into()))),
    ];
    let known =
        fields.into_iter().filter_map(|(name, value)| Some(attribute((name.as_bytes(), value?))));
    Resource { attributes: known.collect() }
}
