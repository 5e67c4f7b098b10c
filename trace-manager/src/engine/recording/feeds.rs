//! The sockets through which a recording's owner adds its own records, such as stack samples.

use crate::protocol::{Failure, FailureKind};
use fxtrace_forwarder::{Feed, FeedError, Recorder};
use std::time::{Duration, Instant};

const MAX_FEEDS: usize = 8;
const MAX_NOTES: usize = 64;
/// A feed's turn, in batches, and what is read at a flush: more than its socket can hold.
const TURN_BATCHES: usize = 64;
const FLUSH_BATCHES: usize = 4096;
/// A socket holds about 200 KB, so a feed that has this much at once would fill it between slow ticks.
const BUSY_BYTES: u64 = 160 << 10;
const BUSY_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Feeds {
    feeds: Vec<Feed>,
    busy_until: Option<Instant>,
    /// What the owner said at the last flush, for the summary.
    notes: Vec<String>,
}

impl Feeds {
    pub fn add(&mut self, feed: Feed) -> Result<(), Failure> {
        self.feeds.retain(|feed| !feed.has_ended());
        if self.feeds.len() == MAX_FEEDS {
            let message = format!("a recording takes at most {MAX_FEEDS} feeds");
            return Err(FailureKind::Limit.because(message));
        }
        self.feeds.push(feed);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.feeds.is_empty()
    }

    pub fn set_notes(&mut self, mut notes: Vec<String>) {
        notes.truncate(MAX_NOTES);
        self.notes = notes;
    }

    pub(super) fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(super) fn is_busy(&self, now: Instant) -> bool {
        self.busy_until.is_some_and(|until| now < until)
    }

    /// Reads each feed for a turn, or `to_the_end` of what has arrived, and closes those that have
    /// `failed`. Returns whether there is more.
    pub(super) fn read(
        &mut self,
        recorder: &mut Recorder,
        to_the_end: bool,
        failed: &mut Vec<FeedError>,
    ) -> bool {
        let mut has_more = false;
        self.feeds.retain_mut(|feed| {
            let start = feed.read_bytes();
            for _ in 0..if to_the_end { FLUSH_BATCHES } else { TURN_BATCHES } {
                let taken = recorder.take_feed(feed);
                if feed.read_bytes() - start >= BUSY_BYTES {
                    self.busy_until = Some(Instant::now() + BUSY_FOR);
                }
                match taken {
                    Ok(true) => {}
                    other => return other.map_err(|error| failed.push(error)).is_ok(),
                }
            }
            has_more = true;
            true
        });
        has_more
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fxtrace_forwarder::{Ring, Selection, Store, WhenFull};
    use std::io::{Write, empty};
    use std::os::unix::net::UnixStream;

    #[test]
    fn a_broken_feed_is_closed_and_the_others_stay() {
        let ring = Store::Ring(Box::new(Ring::new(1 << 20, WhenFull::Overwrite)));
        let mut recorder = Recorder::new(1, Selection::default(), ring);
        let (mut feeds, mut failed) = (Feeds::default(), Vec::new());
        let mut writers = [(); MAX_FEEDS].map(|()| {
            let (writer, reader) = UnixStream::pair().unwrap();
            reader.set_nonblocking(true).unwrap();
            feeds.add(Feed::new(reader)).unwrap();
            writer
        });
        assert_eq!(feeds.add(Feed::new(empty())).unwrap_err().kind, FailureKind::Limit);
        writers[3].write_all(b"not a trace").unwrap();
        assert!(!feeds.read(&mut recorder, true, &mut failed));
        assert_eq!((failed.len(), feeds.feeds.len()), (1, MAX_FEEDS - 1));
    }
}
