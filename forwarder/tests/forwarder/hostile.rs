//! Plays arbitrary words as a provider's doings. The fuzzer and a property test share it.

use crate::mock::{MockBuffer, MockWriter};
use crate::readback::Trace;
use crate::rig::{Mode, PID, Rig};
use fxtrace_ipc::buffer::{DropReason, Dropped};

/// The first word chooses the recording. Each step after it is a word and the records to append:
///
/// ```text
/// byte 0: how many words follow | 1: the writer | 2: what to do then | 4 to 7: a number for that
/// ```
///
/// Panics unless every file reads back soundly and speaks of this provider alone.
pub fn play(mut words: &[u64]) {
    let Some(&settings) = words.split_off_first() else { return };
    let buffer = MockBuffer::new();
    let categories = if settings & 4 == 0 { "*" } else { "*,-c3" };
    let mut rig = Rig::new(&buffer, Mode::ALL[settings as usize % 4], categories);
    let mut writers = [1, 2, 3].map(|id| MockWriter::new(&buffer, id, id));
    while let Some(step) = words.split_off_first() {
        let ([length, writer, action, ..], number) = (step.to_le_bytes(), (step >> 32) as u32);
        let writer = &mut writers[usize::from(writer) % 3];
        writer.append(words.split_off(..words.len().min(length.into())).unwrap());
        match action % 16 {
            1..=3 => rig.read(),
            4 | 5 => writer.hand_over(action % 16 == 5),
            6 => writer.commit(number),
            7 => writer.owner.tid = number,
            8 => writer.owner.writer = number,
            9 => writer.owner.first_serial = number,
            10 => writer.owner.recording = number,
            11 => buffer.shared.count_drops(
                Dropped::Category(number as u16),
                DropReason::BufferFull,
                1,
                *step,
            ),
            12 | 13 => rig.set_stalled(action % 16 == 12),
            _ => {}
        }
    }
    for file in rig.finish().files {
        let trace = Trace::read(file.as_slice());
        assert!(trace.threads.keys().all(|thread| thread.pid == PID));
    }
}
