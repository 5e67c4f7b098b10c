//! A map from call sites to values, which only grows.

use once_cell::race::OnceBox;
use tracing_core::Metadata;

const BUCKET_BITS: u32 = 12;

/// Finds a value by the address of a call site's metadata. Nothing here locks, so a forked child and a
/// signal handler can use it.
pub(super) struct AddressMap<T>([OnceBox<Node<T>>; 1 << BUCKET_BITS]);

struct Node<T> {
    address: usize,
    value: T,
    next: OnceBox<Self>,
}

impl<T> AddressMap<T> {
    pub const fn new() -> Self {
        Self([const { OnceBox::new() }; 1 << BUCKET_BITS])
    }

    #[inline(always)]
    pub fn get(&self, metadata: &Metadata) -> Option<&T> {
        let address = address(metadata);
        chain(self.bucket(address)).find(|node| node.address == address).map(|node| &node.value)
    }

    /// Gives the value that ends up in the map, which is another thread's if that thread was faster.
    #[cold]
    pub fn insert(&self, metadata: &'static Metadata, value: T) -> &T {
        let address = address(metadata);
        let mut node = Box::new(Node { address, value, next: OnceBox::new() });
        let mut link = self.bucket(address);
        while let Err(refused) = link.set(node) {
            match link.get() {
                Some(other) if other.address != address => (link, node) = (&other.next, refused),
                _ => break,
            }
        }
        &link.get().expect("the link has just been set, by this thread or another").value
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(chain).map(|node| &node.value)
    }

    #[inline(always)]
    fn bucket(&self, address: usize) -> &OnceBox<Node<T>> {
        &self.0[hash_to_index(address as u64, BUCKET_BITS)]
    }
}

#[inline(always)]
fn chain<T>(first: &OnceBox<Node<T>>) -> impl Iterator<Item = &Node<T>> {
    let mut link = first;
    std::iter::from_fn(move || link.get().inspect(|node| link = &node.next))
}

#[inline(always)]
pub(super) fn address(metadata: &Metadata) -> usize {
    std::ptr::from_ref(metadata).addr()
}

/// An index of `bits` bits that depends on all of `key`.
#[inline(always)]
pub(super) fn hash_to_index(key: u64, bits: u32) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (key.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - bits)) as usize
}
