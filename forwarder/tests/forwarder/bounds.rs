//! What a provider can make the forwarder spend.

use crate::mock::{self, CATEGORIES, MockBuffer, MockWriter};
use crate::readback::Trace;
use crate::rig::{CEILING_BYTES, Mode, PID, Rig};
use fxtrace_format::record::{Argument, EventKind, Value};
use fxtrace_format::words::WORD_BYTES;
use fxtrace_ipc::buffer::chunk::{CHUNK_WORDS, END_WORDS, MAX_DEPTH};

#[test]
fn ends_that_need_repairs_shorten_a_turn() {
    let buffer = MockBuffer::new();
    let (mut rig, mut writer) =
        (Rig::new(&buffer, Mode::Circular, "*"), MockWriter::new(&buffer, 1, 1));
    writer.append(&mock::event(EventKind::Begin, 1, CATEGORIES[0], &[]).repeat(MAX_DEPTH as usize));
    // These two chunks are a thirtieth of a turn's words, but each end is looked for in 500 spans.
    (0..2).for_each(|_| writer.append(&mock::end(u32::MAX, 2).repeat(CHUNK_WORDS / END_WORDS)));
    assert!(rig.turn());
    assert_eq!(rig.finish().counts.events, MAX_DEPTH.into());
}

#[test]
fn events_that_should_wait_are_dropped_and_counted_at_the_ceiling() {
    let buffer = MockBuffer::new();
    let (mut rig, mut writer) =
        (Rig::new(&buffer, Mode::Streaming, "*"), MockWriter::new(&buffer, 1, 1));
    let event = mock::event(
        EventKind::Instant,
        1,
        CATEGORIES[0],
        &[Argument::new("b", Value::Blob(&[0; 30_000]))],
    );
    let emitted = 2 * CEILING_BYTES / (event.len() * WORD_BYTES);
    rig.waits = true;
    rig.set_stalled(true);
    (0..emitted).for_each(|_| writer.append(&event));
    let recorded = rig.finish();
    let (file, counts) = (&recorded.files[0], recorded.counts);
    assert!((CEILING_BYTES..CEILING_BYTES + (1 << 20)).contains(&file.len()));
    assert_eq!(counts.events + counts.dropped, emitted as u64);
    assert_eq!(Trace::read(file.as_slice()).dropped[&PID], counts.dropped);
}
