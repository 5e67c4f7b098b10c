//! Every FXT record, as a value that borrows its text from the words it was decoded from.
//!
//! Strings and threads stay as references here; [`crate::reader::Tables`] resolves them.

mod any;
mod argument;
mod argument_list;
mod argument_store;
#[cfg(feature = "files")]
mod bare_event;
mod blob;
#[cfg(feature = "files")]
mod checked_event;
mod cursor;
mod error;
mod event;
mod header;
mod log;
mod metadata;
mod object;
mod profiler;
mod refs;
mod scheduling;

pub use any::Record;
pub use argument::{Argument, Value};
pub use argument_list::{ArgumentIter, ArgumentList, Arguments, MAX_ARGUMENTS};
pub use argument_store::{ShortArguments, StoredArguments};
pub use blob::{Blob, BlobMetadata, LargeBlob};
#[cfg(feature = "files")]
pub use checked_event::has_string_argument;
#[cfg(feature = "files")]
pub(crate) use checked_event::{inline_words, raw_arguments};
pub use cursor::{AnyRefs, DefinedRefs};
pub use error::{Malformed, Unencodable};
pub use event::{ArgumentTraits, Event, EventHeader, EventKind};
pub use header::{MAX_RECORD_WORDS, record_words, split_records};
pub use log::Log;
pub use metadata::{MAGIC, Metadata};
pub use object::{KernelObject, UserspaceObject};
pub use profiler::{Profiler, ProfilerData};
pub use refs::{MAX_STRING_BYTES, MAX_STRING_INDEX, StringRef, Thread, ThreadRef};
pub use scheduling::{Scheduling, ThreadState};

use cursor::Cursor;
use header::{LargeHeader, kind};
