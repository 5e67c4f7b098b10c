//! What the fuzz targets share.

#[path = "../../forwarder/tests/forwarder/hostile.rs"]
pub mod hostile;
pub mod manager;
#[allow(clippy::new_without_default, reason = "it is public only here")]
#[path = "../../forwarder/tests/forwarder/mock.rs"]
pub mod mock;
#[path = "../../forwarder/tests/forwarder/readback.rs"]
pub mod readback;
#[path = "../../forwarder/tests/forwarder/rig.rs"]
pub mod rig;

/// The whole words in `bytes`.
pub fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
