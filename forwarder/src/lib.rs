//! Untrusted chunks in, valid FXT out.
//!
//! ```text
//! shared buffer -> Drain -> Recorder ---> Stream or Ring -> Sink -> descriptor
//!                  copy,    select, ids,  loss records,     its own thread,
//!                  check,   secrets,      rotation,         compression
//!                  convert  triggers      snapshots
//! ```
//!
//! A provider has one [`Drain`], however many recordings want its events, and a recording has one
//! [`Recorder`]. Only sinks block, each on its own thread.

mod async_spans;
mod check;
mod clock;
mod drain;
mod earlier_state;
mod feed;
mod feed_batch;
mod flows;
mod item;
mod lifetimes;
mod mapped;
mod names;
mod output;
mod packed;
mod process;
mod raw_stacks;
mod recorder;
mod ring;
mod secrets;
mod select;
mod share;
mod sink;
mod snapshot;
mod store;
mod stream;
mod tally;
mod watch;

pub use check::Checker;
pub use clock::Calibration;
pub use drain::{Drain, Drained, OwnTrack, TidResolver};
pub use feed::{Feed, FeedError};
pub use mapped::MappedBuffer;
pub use names::{Category, Names};
pub use output::{Output, OutputError};
pub use raw_stacks::StackOutlet;
pub use recorder::Recorder;
pub use ring::{BufferUse, Ring, WhenFull};
pub use select::Selection;
pub use sink::{Sink, SinkEvent, SinkReport};
pub use snapshot::Snapshot;
pub use store::Store;
pub use stream::{Stream, StreamLimits};
pub use tally::{Counts, DropCause, Drops, ProviderCounts};
pub use watch::{Notice, SpanTrigger};
