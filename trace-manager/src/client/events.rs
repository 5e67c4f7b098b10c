//! The queue between a connection's thread and one listener to its events.

use crate::protocol::Event;
use tokio::sync::mpsc;

/// Frequent events past this many unread ones are dropped, and counted in [`Event::EventsMissed`].
const EVENT_QUEUE: usize = 4096;

pub(super) struct Subscriber {
    queue: mpsc::Sender<Event>,
    missed: u64,
}

impl Subscriber {
    pub fn new() -> (Self, Events) {
        let (queue, events) = mpsc::channel(EVENT_QUEUE);
        (Self { queue, missed: 0 }, Events(events))
    }

    /// Returns whether anyone still listens.
    pub fn offer(&mut self, event: &Event) -> bool {
        if event.is_vital() || self.queue.capacity() > EVENT_QUEUE / 4 {
            if let count @ 1.. = std::mem::take(&mut self.missed) {
                let _ = self.queue.try_send(Event::EventsMissed { count });
            }
            let _ = self.queue.try_send(event.clone());
        } else {
            self.missed += 1;
        }
        !self.queue.is_closed()
    }
}

/// What a manager says unasked. As an iterator it blocks, which tokio forbids on its own threads.
pub struct Events(mpsc::Receiver<Event>);

impl Events {
    /// The next event, or `None` once the connection has ended.
    pub async fn receive(&mut self) -> Option<Event> {
        self.0.recv().await
    }

    /// The next event, if one has arrived.
    pub fn try_receive(&mut self) -> Option<Event> {
        self.0.try_recv().ok()
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        self.0.blocking_recv()
    }
}
