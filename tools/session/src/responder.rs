//! Answers what the manager asks of a recording's owner: to flush the profiler, and for the next
//! rotated file. Both can block, so they get a thread of their own.

use crate::error::Error;
use crate::numbered::NumberedFiles;
use crate::profiling::Profiling;
use fxtrace_ipc::process::BlockedSignals;
use fxtrace_manager::protocol::Event;
use fxtrace_manager::{Events, Recording};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;

/// The thread ends with the recording. Its result is the error, if any, that ended the rotation.
pub fn spawn(
    recording: Arc<Recording>,
    events: Events,
    mut profiling: Profiling,
    rotation: Option<NumberedFiles>,
) -> io::Result<JoinHandle<Option<Error>>> {
    let _blocked = BlockedSignals::all();
    std::thread::Builder::new().name("fxtrace-respond".into()).spawn(move || {
        let mut rotation_error = None;
        for event in events.take_while(|event| !matches!(event, Event::Terminated { .. })) {
            match (event, &rotation) {
                (Event::FlushFeed { serial, is_final, .. }, _) => {
                    recording.feed_flushed(serial, profiling.flush(serial, is_final));
                }
                (Event::OutputWanted { .. }, Some(files)) => {
                    rotation_error = rotate(&recording, files).err();
                }
                _ => {}
            }
        }
        rotation_error
    })
}

fn rotate(recording: &Recording, files: &NumberedFiles) -> Result<(), Error> {
    let next = files.open_next().and_then(|mut output| files.keep(&mut output).map(|_| output));
    match &next {
        Ok(output) => _ = recording.write_to(output, output.compress),
        // A descriptor that cannot be written ends the recording, with its unwritten bytes counted.
        Err(_) => _ = recording.write_to(File::open("/dev/null")?, false),
    }
    next.map(drop)
}
