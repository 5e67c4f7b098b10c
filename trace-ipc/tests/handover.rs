//! Model-checks the chunk hand-over: the product's own source, compiled against loom's atomics.
#![allow(unsafe_code)]

use loom::sync::atomic as sync;

#[allow(dead_code)]
#[path = "../src/buffer/handover.rs"]
mod handover;

use handover::{Descriptor, Owner, Queue, Slots};
use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

const SLOTS: usize = 2;
const CHUNK_EVENTS: usize = 2;

#[derive(Default)]
struct Buffer {
    queue: Queue,
    states: [sync::AtomicU8; SLOTS],
    descriptors: [Descriptor; SLOTS],
    /// Loom fails the test on any access to these that the protocol does not order.
    chunks: [[UnsafeCell<u32>; CHUNK_EVENTS]; SLOTS],
}

impl Buffer {
    fn slots(&self) -> Slots<'_> {
        Slots { queue: &self.queue, states: &self.states, descriptors: &self.descriptors }
    }

    /// Writes each list of events to a chunk of its own, and returns those that found room.
    fn write(&self, writer: u32, chunks: &[&[u32]]) -> Vec<u32> {
        let (mut written, mut previous) = (Vec::new(), None);
        for events in chunks {
            let Some(slot) = self.slots().claim(u32::MAX).slot else { continue };
            if let Some((slot, words)) = previous.replace((slot, events.len())) {
                self.slots().hand_over(slot, words, false);
            }
            self.slots().open(slot, Owner { writer, ..Owner::default() });
            for (at, event) in events.iter().enumerate() {
                // SAFETY: loom checks it.
                self.chunks[slot][at].with_mut(|word| unsafe { *word = *event });
                self.descriptors[slot].commit(at as u32 + 1);
                written.push(*event);
            }
        }
        written
    }
}

#[derive(Default)]
struct Manager {
    read: [usize; SLOTS],
    events: [Vec<u32>; 2],
}

impl Manager {
    fn drain(&mut self, buffer: &Buffer) {
        let (slots, mut found) = (buffer.slots(), Vec::new());
        slots.list(slots.ticket_limit(), &mut found);
        for (_, slot) in found {
            let progress = slots.progress(slot);
            let writer = buffer.descriptors[slot].owner().writer as usize;
            for word in &buffer.chunks[slot][self.read[slot]..progress.committed] {
                // SAFETY: loom checks it.
                self.events[writer].push(word.with(|word| unsafe { *word }));
            }
            self.read[slot] = if progress.is_full { 0 } else { progress.committed };
            if progress.is_full {
                slots.release(slot);
            }
        }
    }
}

fn check(writers: &'static [&'static [&'static [u32]]]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(move || {
        let buffer = Arc::new(Buffer::default());
        let spawn = |(writer, chunks): (u32, &'static &[&[u32]])| {
            let buffer = buffer.clone();
            thread::spawn(move || buffer.write(writer, chunks))
        };
        let threads: Vec<_> = (0..).zip(writers).map(spawn).collect();
        let mut manager = Manager::default();
        manager.drain(&buffer);
        let written: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
        manager.drain(&buffer);
        assert_eq!(manager.events[..written.len()], written);
    });
}

#[test]
fn a_writer_that_reuses_a_chunk_is_read_once_and_in_order() {
    check(&[&[&[1, 2], &[3], &[4]]]);
}

#[test]
fn two_writers_never_share_a_chunk() {
    check(&[&[&[1], &[2]], &[&[11]]]);
}
