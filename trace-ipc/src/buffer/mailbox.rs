//! A queue of messages in shared memory, with one sender and one receiver at a time.

use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::*};

/// Room for every data source's name, or for three of the longest configs.
const CAPACITY: usize = 128 << 10;
const LENGTH_BYTES: usize = size_of::<u32>();

/// Each message stands after its length. A peer may store any bits here, which at worst gives junk.
#[repr(C)]
pub struct Mailbox {
    sent_bytes: AtomicU32,
    received_bytes: AtomicU32,
    bytes: [AtomicU8; CAPACITY],
}

impl Mailbox {
    /// Adds `message`, and says whether there was room.
    pub fn send(&self, message: &[u8]) -> bool {
        let start = self.sent_bytes.load(Relaxed);
        // Pairs with the store in `receive`: the receiver has finished with those bytes.
        let unread = start.wrapping_sub(self.received_bytes.load(Acquire)) as usize;
        if unread + LENGTH_BYTES + message.len() > CAPACITY {
            return false;
        }
        let length = (message.len() as u32).to_le_bytes();
        for (shared, byte) in self.bytes_from(start).zip(length.iter().chain(message)) {
            shared.store(*byte, Relaxed);
        }
        // Pairs with the load in `receive`.
        self.sent_bytes.store(start.wrapping_add((LENGTH_BYTES + message.len()) as u32), Release);
        true
    }

    /// The length of the oldest message, if there is one.
    pub fn next_length(&self) -> Option<usize> {
        let start = self.received_bytes.load(Relaxed);
        // Pairs with the store in `send`.
        let unread = (self.sent_bytes.load(Acquire).wrapping_sub(start) as usize).min(CAPACITY);
        let most = unread.checked_sub(LENGTH_BYTES)?;
        let mut bytes = self.bytes_from(start).map(|byte| byte.load(Relaxed));
        let length = u32::from_le_bytes(std::array::from_fn(|_| bytes.next().unwrap_or(0)));
        Some((length as usize).min(most))
    }

    /// Moves the oldest message into `message`, and says whether there was one.
    pub fn receive(&self, message: &mut Vec<u8>) -> bool {
        message.clear();
        let Some(length) = self.next_length() else { return false };
        let start = self.received_bytes.load(Relaxed).wrapping_add(LENGTH_BYTES as u32);
        message.extend(self.bytes_from(start).take(length).map(|byte| byte.load(Relaxed)));
        // Pairs with the load in `send`.
        self.received_bytes.store(start.wrapping_add(length as u32), Release);
        true
    }

    fn bytes_from(&self, position: u32) -> impl Iterator<Item = &AtomicU8> {
        self.bytes[position as usize % CAPACITY..].iter().chain(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_arrive_in_order_across_the_end_and_a_full_box_refuses() {
        let start = || AtomicU32::new(u32::MAX - 50_000);
        let bytes = [const { AtomicU8::new(0) }; CAPACITY];
        let mailbox = Mailbox { sent_bytes: start(), received_bytes: start(), bytes };
        for _ in 0..3 {
            let sent = (0..).take_while(|nth| mailbox.send(&[*nth; 40_000])).count();
            let mut message = Vec::new();
            let received: Vec<_> =
                std::iter::from_fn(|| mailbox.receive(&mut message).then(|| message.clone()))
                    .collect();
            assert_eq!((sent, received), (3, [0, 1, 2].map(|nth| vec![nth; 40_000]).to_vec()));
        }
    }
}
