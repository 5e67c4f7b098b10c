//! A consumer's handle to one recording.

use super::raw_stacks::RawStacks;
use super::{Client, Error, Pending};
use crate::protocol::{Cause, Completion, Compression, RecordingRef, Request, Summary};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

const BATCH_BYTES: usize = 256 << 10;

/// A recording. Requests are carried out in the order of their calls, whether or not they are waited for.
pub struct Recording {
    client: Client,
    reference: RecordingRef,
    ends_when_dropped: bool,
}

impl Recording {
    pub(super) fn new(client: Client, reference: RecordingRef, ends_when_dropped: bool) -> Self {
        Self { client, reference, ends_when_dropped }
    }

    /// The connection, for its [`Client::events`].
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Starts the recording, also after a stop. `clear` first empties a circular or oneshot buffer.
    /// The reply comes when every provider has confirmed, or names those that had not at the timeout.
    pub fn start(&self, clear: bool) -> Pending<Completion> {
        self.client.request(Request::Start { recording: self.reference(), clear }, None)
    }

    /// Collects everything written so far and, when streaming, waits until the output has it.
    pub fn flush(&self) -> Pending<Completion> {
        self.client.request(Request::Flush { recording: self.reference() }, None)
    }

    /// Stops taking events, after collecting those written so far.
    pub fn stop(&self) -> Pending<Completion> {
        self.client.request(Request::Stop { recording: self.reference() }, None)
    }

    /// The recording's state and counts so far.
    pub fn status(&self) -> Pending<Summary> {
        self.client.request(Request::Status { recording: self.reference() }, None)
    }

    /// Stops the recording, writes the rest to its output, and ends it.
    pub fn terminate(&self) -> Pending<Summary> {
        self.client.request(
            Request::Terminate { recording: self.reference(), compress: Compression::None },
            None,
        )
    }

    /// Like [`Self::terminate`], but a circular or oneshot buffer goes to `output` instead.
    pub fn terminate_to(
        &self,
        output: impl AsFd,
        compress: impl Into<Compression>,
    ) -> Pending<Summary> {
        self.client.request(
            Request::Terminate { recording: self.reference(), compress: compress.into() },
            Some(output.as_fd()),
        )
    }

    /// Gives the recording its output: a file, pipe or socket. A stream goes there from its beginning, and a buffer
    /// when the recording ends. `compress` is a [`Compression`], or `true` for gzip and `false` for none.
    pub fn write_to(&self, output: impl AsFd, compress: impl Into<Compression>) -> Pending<()> {
        self.client.request(
            Request::Output { recording: self.reference(), compress: compress.into() },
            Some(output.as_fd()),
        )
    }

    /// Writes a circular or oneshot buffer to `output`, marked with `causes`, and goes on recording.
    pub fn snapshot(
        &self,
        output: impl AsFd,
        compress: impl Into<Compression>,
        causes: Vec<Cause>,
    ) -> Pending<Completion> {
        self.client.request(
            Request::Snapshot { recording: self.reference(), compress: compress.into(), causes },
            Some(output.as_fd()),
        )
    }

    /// Makes the caller the recording's output. The stream ends when the recording does.
    pub fn read(&self) -> Result<TraceStream, Error> {
        let (socket, output) = UnixStream::pair()?;
        Ok(TraceStream { socket, accepted: Some(self.write_to(output, false)), _client: None })
    }

    /// Ends the recording, and gives all of its trace.
    pub fn into_trace(self) -> Result<TraceStream, Error> {
        // An output whose consumer has left is not waited for.
        let trace = TraceStream { _client: Some(self.client.clone()), ..self.read()? };
        if !self.ends_when_dropped {
            self.terminate();
        }
        Ok(trace)
    }

    /// Adds the FXT that is written to the returned socket. The owner must then answer each
    /// [`crate::protocol::Event::FlushFeed`] with [`Self::feed_flushed`].
    pub async fn open_feed(&self) -> Result<UnixStream, Error> {
        let (ours, theirs) = UnixStream::pair()?;
        let request = Request::Feed { recording: self.reference() };
        self.client.request(request, Some(theirs.as_fd())).await.map(|()| ours)
    }

    /// Asks providers for the stacks of their `fxtrace::StackKind`s of these names. Call it before the start.
    pub async fn raw_stacks(&self, kinds: &[&str]) -> Result<RawStacks, Error> {
        let (ours, theirs) = Socket::pair(Domain::UNIX, Type::SEQPACKET, None)?;
        let (recording, kinds) =
            (self.reference(), kinds.iter().map(|kind| kind.to_string()).collect());
        self.client
            .request::<()>(Request::RawStacks { recording, kinds }, Some(theirs.as_fd()))
            .await?;
        Ok(RawStacks::new(ours.into()))
    }

    /// Says that the feed has been written out. `notes` replace the earlier ones in the summary.
    pub fn feed_flushed(&self, serial: u64, notes: Vec<String>) -> Pending<()> {
        self.client
            .request(Request::FeedFlushed { recording: self.reference(), serial, notes }, None)
    }

    /// Has every file of the recording say that it lacks `what`, because of `cause`: for a gap that has just
    /// ended and `lasted` this long, or else throughout.
    pub fn note_missing(&self, what: &str, cause: &str, lasted: Option<Duration>) -> Pending<()> {
        let (what, cause) = (what.to_owned(), cause.to_owned());
        let lasted_ms = lasted.map(|lasted| lasted.as_millis() as u64);
        self.client.request(
            Request::NoteMissing { recording: self.reference(), what, cause, lasted_ms },
            None,
        )
    }

    fn reference(&self) -> RecordingRef {
        self.reference.clone()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.ends_when_dropped {
            self.terminate();
        }
    }
}

/// A recording's FXT: as a reader, as an iterator over batches of bytes, or as decoded events.
pub struct TraceStream {
    socket: UnixStream,
    accepted: Option<Pending<()>>,
    _client: Option<Client>,
}

impl Read for TraceStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.accepted.take().map_or(Ok(()), Pending::wait).map_err(io::Error::other)?;
        self.socket.read(buffer)
    }
}

impl Iterator for TraceStream {
    type Item = io::Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut batch = vec![0; BATCH_BYTES];
        let length =
            self.read(&mut batch).map(|length| (length > 0).then_some(length)).transpose()?;
        Some(length.map(|length| batch[..length].to_vec()))
    }
}
