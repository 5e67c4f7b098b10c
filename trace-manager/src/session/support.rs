//! Answers the manager's calls on a recording's owner. They block, so they get a thread of their own.

use super::destination::NumberedFiles;
use super::{Feeder, SessionError};
use crate::protocol::Event;
use crate::{Events, Recording};
use fxtrace_ipc::process::BlockedSignals;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

/// What the thread leaves when the recording has ended.
#[derive(Default)]
pub(super) struct Rotation {
    pub files: Option<NumberedFiles>,
    /// Why there was no next file.
    pub error: Option<SessionError>,
}

pub(super) fn start(
    recording: Arc<Recording>,
    events: Events,
    mut feeder: Option<Box<dyn Feeder>>,
    files: Option<NumberedFiles>,
) -> io::Result<JoinHandle<Rotation>> {
    let mut rotation = Rotation { files, error: None };
    let _blocked = BlockedSignals::all();
    std::thread::Builder::new().name("fxtrace-support".into()).spawn(move || {
        for event in events.take_while(|event| !matches!(event, Event::Terminated { .. })) {
            match event {
                Event::FlushFeed { serial, is_final, .. } => {
                    let notes = feeder.as_mut().map(|feeder| feeder.flush(is_final));
                    recording.feed_flushed(serial, notes.unwrap_or_default());
                }
                Event::OutputWanted { .. } => rotation.supply(&recording),
                _ => {}
            }
        }
        rotation
    })
}

impl Rotation {
    fn supply(&mut self, recording: &Recording) {
        let Some(files) = &mut self.files else { return };
        match files.open_next().and_then(|mut output| files.keep(&mut output).map(|_| output)) {
            Ok(output) => _ = recording.write_to(&output, output.compress),
            Err(error) => {
                self.error = Some(error);
                // A descriptor that cannot be written ends the recording, with its unwritten bytes counted.
                let _ =
                    File::open("/dev/null").map(|unwritable| recording.write_to(unwritable, false));
            }
        }
    }
}
