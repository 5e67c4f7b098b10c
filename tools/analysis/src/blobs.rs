//! Saves a trace's blobs as files.

use crate::error::{Error, Result};
use crate::input::Input;
use crate::output::create_folder;
use crate::scan::{Scan, Visitor};
use fxtrace_format::conventions::{BLOB_DATA_ARGUMENT, BLOB_OFFSET_ARGUMENT, BLOB_SIZE_ARGUMENT};
use fxtrace_format::reader::{Entry, Tables};
use fxtrace_format::record::{Blob, Event, EventKind, Record, Thread, Value};
use fxtrace_format::stacks::Kinds;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const MAX_NAME_CHARACTERS: usize = 64;

/// A blob's file.
#[derive(Debug)]
pub struct SavedBlob {
    /// Where it is.
    pub path: PathBuf,
    /// Its size.
    pub bytes: u64,
    /// The size that the trace announced, which is more if pieces were lost.
    pub announced_bytes: u64,
}

/// What the pieces of one blob have in common.
#[derive(PartialEq, Eq, Hash)]
enum Stream {
    Instants(Thread, Vec<u8>),
    Records { provider: u32, name: Vec<u8> },
}

/// Joins the pieces of each blob of `input` in a numbered file in `folder`, where it overwrites
/// nothing. The files are listed in the order in which their blobs began.
pub fn save_blobs(input: &mut Input, folder: &Path) -> Result<(Vec<SavedBlob>, Scan)> {
    let mut saver =
        Saver { folder, saved: Vec::new(), growing: FxHashMap::default(), outcome: Ok(()) };
    let scan = input.scan(&mut saver)?;
    Ok((saver.saved, scan))
}

struct Saver<'a> {
    folder: &'a Path,
    saved: Vec<SavedBlob>,
    /// The place in `saved` of each blob that more pieces may follow.
    growing: FxHashMap<Stream, usize>,
    /// The result of saving the last record.
    outcome: Result<()>,
}

impl Saver<'_> {
    /// Saves the blob, or the piece of one, that `entry` may hold.
    fn take(&mut self, entry: &Entry) -> Result<()> {
        let tables = entry.tables;
        match &entry.record {
            Record::Event(event) if event.kind == EventKind::Instant => self.piece(event, tables),
            Record::LargeBlob(blob) => {
                let index = self.start(tables.bytes(blob.name), 0)?;
                self.append(index, blob.payload)
            }
            Record::Blob(blob) if blob.kind != Blob::PERFETTO => {
                let name = tables.bytes(blob.name);
                let stream = Stream::Records { provider: tables.provider(), name: name.to_vec() };
                let index = match self.growing.get(&stream) {
                    Some(index) => *index,
                    None => self.start(name, 0)?,
                };
                self.growing.insert(stream, index);
                self.append(index, blob.payload)
            }
            _ => Ok(()),
        }
    }

    fn piece(&mut self, event: &Event, tables: &Tables) -> Result<()> {
        let argument = |name| tables.argument(event.arguments, name);
        let Some(Value::Blob(data)) = argument(BLOB_DATA_ARGUMENT) else { return Ok(()) };
        let number = |name| argument(name).and_then(Value::as_u64).unwrap_or(0);
        let name = tables.bytes(event.name);
        let stream = Stream::Instants(tables.thread(event.thread), name.to_vec());
        let index = match (number(BLOB_OFFSET_ARGUMENT), self.growing.remove(&stream)) {
            (0, _) => self.start(name, number(BLOB_SIZE_ARGUMENT))?,
            (offset, Some(index)) if offset == self.saved[index].bytes => index,
            // After a lost piece, the rest would land in the wrong place.
            _ => return Ok(()),
        };
        self.append(index, data)?;
        if self.saved[index].bytes < self.saved[index].announced_bytes {
            self.growing.insert(stream, index);
        }
        Ok(())
    }

    fn start(&mut self, name: &[u8], announced_bytes: u64) -> Result<usize> {
        if self.saved.is_empty() {
            create_folder(self.folder)?;
        }
        let safe = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
        let name = String::from_utf8_lossy(name);
        let name: String = name.chars().map(safe).take(MAX_NAME_CHARACTERS).collect();
        let name = &name[..name.floor_char_boundary(2 * MAX_NAME_CHARACTERS)];
        let path = self.folder.join(format!("{:04}-{name}", self.saved.len() + 1));
        let created = File::options().write(true).create_new(true).mode(0o600).open(&path);
        created.map_err(|source| Error::writing(&path, source))?;
        self.saved.push(SavedBlob { path, bytes: 0, announced_bytes });
        Ok(self.saved.len() - 1)
    }

    /// Opens the file anew, since any number of blobs may be growing at once.
    fn append(&mut self, index: usize, data: &[u8]) -> Result<()> {
        let blob = &mut self.saved[index];
        blob.bytes += data.len() as u64;
        let file = File::options().append(true).open(&blob.path);
        let written = file.and_then(|mut file| file.write_all(data));
        written.map_err(|source| Error::writing(&blob.path, source))
    }
}

impl Visitor for Saver<'_> {
    const EVENTS_AS_RECORDS: bool = true;

    fn kinds(&self) -> Kinds {
        Kinds::NONE
    }

    fn record(&mut self, entry: &Entry) {
        self.outcome = self.take(entry);
    }

    fn drain(&mut self) -> Result<()> {
        std::mem::replace(&mut self.outcome, Ok(()))
    }
}
