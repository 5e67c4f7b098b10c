//! The part of a [`crate::Ring`] that one provider's items take.

use crate::item::Item;
use crate::packed::{Block, Packer};
use fxtrace_format::writer::Provider;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a buffer holds. A snapshot shares it, and so copies no events.
#[derive(Clone)]
pub(crate) enum Stored {
    Item(Arc<Item<'static>>),
    Block(Arc<Block>),
}

impl From<Item<'static>> for Stored {
    fn from(item: Item<'static>) -> Self {
        Self::Item(item.into())
    }
}

/// The items are in order: first those in blocks, and then the loose ones, which are not compressed yet.
#[derive(Default)]
pub(crate) struct Share {
    pub provider: Option<Arc<Provider>>,
    pub has_left: bool,
    /// Whether the buffer's queue of shares to pack has this one.
    pub is_queued: bool,
    blocks: VecDeque<Arc<Block>>,
    loose: VecDeque<Arc<Item<'static>>>,
    loose_bytes: usize,
    bytes: usize,
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn loose_bytes(&self) -> usize {
        self.loose_bytes
    }

    /// How many blocks and loose items there are.
    pub fn len(&self) -> usize {
        self.blocks.len() + self.loose.len()
    }

    /// The time of the oldest item's latest record.
    pub fn first_ns(&self) -> Option<u64> {
        let packed = self.blocks.front().map(|block| block.first_ns);
        packed.or_else(|| Some(self.loose.front()?.last_ns()))
    }

    pub fn contents(&self) -> impl Iterator<Item = Stored> {
        let blocks = self.blocks.iter().cloned().map(Stored::Block);
        blocks.chain(self.loose.iter().cloned().map(Stored::Item))
    }

    /// Counts memory that the share keeps alive until it is dropped.
    pub fn charge(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn push(&mut self, item: Item<'static>) {
        self.bytes += item.bytes();
        self.loose_bytes += item.bytes();
        self.loose.push_back(item.into());
    }

    /// Makes a block of the oldest loose items, about `block_bytes` of them. Returns their size.
    pub fn pack(&mut self, packer: &mut Packer, block_bytes: usize) -> usize {
        let (mut items, mut taken_bytes) = (Vec::new(), 0);
        while let Some(item) = self.loose.pop_front_if(|_| taken_bytes < block_bytes) {
            taken_bytes += item.bytes();
            items.push(item);
        }
        let block = packer.pack(&items);
        self.loose_bytes -= taken_bytes;
        self.bytes = self.bytes - taken_bytes + block.bytes;
        self.blocks.push_back(block.into());
        taken_bytes
    }

    /// Lets go of the oldest block or item, and hands `evicted` what it held. Returns false if there is none.
    pub fn evict(&mut self, mut evicted: impl FnMut(&Item)) -> bool {
        if let Some(block) = self.blocks.pop_front() {
            self.bytes -= block.bytes;
            block.unpack_evicted(evicted);
        } else if let Some(item) = self.loose.pop_front() {
            self.bytes -= item.bytes();
            self.loose_bytes -= item.bytes();
            evicted(&item);
        } else {
            return false;
        }
        true
    }
}
