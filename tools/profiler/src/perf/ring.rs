//! One CPU's ring. The kernel writes at the head and never passes the tail, which only the profiler moves.
#![allow(unsafe_code)]

use super::record::record_words;
use fxtrace_format::words::WORD_BYTES;
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};

const RELEASE_EVERY_BYTES: u64 = 128 << 10;
/// A sample's fields, its registers and the top of its stack.
const PREFETCHED_WORDS: usize = 64;

pub struct Ring {
    pub cpu: u16,
    /// The event that owns the ring. Polling it waits for the kernel's wakeup.
    pub owner: File,
    /// A page of control fields, then the data.
    memory: MmapRaw,
    data_words: usize,
    /// A record that wraps the ring, made whole.
    joined: Vec<u64>,
    /// The head, when the ring was last found more than three quarters full.
    full_at: Option<u64>,
}

impl Ring {
    /// `data_bytes` is a power of two, and at least a page.
    pub fn map(cpu: u16, owner: File, data_bytes: usize) -> io::Result<Self> {
        let length = rustix::param::page_size() + data_bytes;
        let memory = MmapOptions::new().len(length).map_raw(&owner)?;
        Ok(Self {
            cpu,
            owner,
            memory,
            data_words: data_bytes / WORD_BYTES,
            joined: Vec::new(),
            full_at: None,
        })
    }

    /// Consumes records until there are none, or until `visit` breaks, which leaves that record unread.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u64]) -> ControlFlow<()>) {
        let mut joined = std::mem::take(&mut self.joined);
        let shared_tail = self.position(offset_of!(perf_event_mmap_page, data_tail));
        // Acquire pairs with the kernel's write barrier before it moves the head.
        let head =
            self.position(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        let mut tail = shared_tail.load(Ordering::Relaxed);
        let mut released = tail;
        let is_full = head - tail > (self.data_words * WORD_BYTES / 4 * 3) as u64;
        while tail < head {
            let (start, unread) = (tail as usize / WORD_BYTES, (head - tail) as usize / WORD_BYTES);
            let length = record_words(self.unread(start, 1)[0]).clamp(1, unread);
            let mut words = self.unread(start, length);
            if words.len() < length {
                joined.clear();
                joined.extend_from_slice(words);
                joined.extend_from_slice(self.unread(0, length - words.len()));
                words = &joined;
            }
            // Another CPU wrote the ring. Asking now for a sample's end, and for the start of the next
            // record, lets those cache misses overlap.
            if length > PREFETCHED_WORDS {
                for ahead in (length - 1..unread.min(length + PREFETCHED_WORDS)).step_by(8) {
                    std::hint::black_box(self.unread(start + ahead, 1)[0]);
                }
            }
            if visit(words).is_break() {
                break;
            }
            tail += (length * WORD_BYTES) as u64;
            // The kernel reads the tail for each record, so a store for each would contend with it.
            if tail - released >= RELEASE_EVERY_BYTES {
                // Release pairs with the kernel's read of the tail before it writes over these words.
                shared_tail.store(tail, Ordering::Release);
                released = tail;
            }
        }
        // Release, with the same partner.
        shared_tail.store(tail, Ordering::Release);
        self.joined = joined;
        self.full_at = is_full.then_some(head).or(self.full_at);
    }

    /// Whether the kernel may have lost records that it has not reported. It does that only along
    /// with the ring's next record.
    pub fn may_hide_loss(&self) -> bool {
        let head = self.position(offset_of!(perf_event_mmap_page, data_head));
        // Relaxed: no data is read on the strength of it.
        self.full_at == Some(head.load(Ordering::Relaxed))
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words of the control page, which lives as long as
        // `self`, and the kernel accesses them whole.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }

    /// Up to `length` words between the tail and the head, as far as the ring's end.
    fn unread(&self, start: usize, length: usize) -> &[u64] {
        let start = start & (self.data_words - 1);
        let offset = self.memory.len() - (self.data_words - start) * WORD_BYTES;
        let length = length.min(self.data_words - start);
        // SAFETY: the range is aligned and inside the mapping, and the kernel leaves it alone until
        // the tail passes it, by when `drain` has let go of the slice.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(offset).cast(), length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::FileExt;

    #[test]
    fn records_that_wrap_come_out_whole_and_a_refused_one_stays() {
        let page = rustix::param::page_size() as u64;
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * page).unwrap();
        let mut ring = Ring::map(0, file.try_clone().unwrap(), page as usize).unwrap();
        let mut head = 0;
        for length in (1..90u64).cycle().take(500) {
            let record: Vec<u64> = [(length * 8) << 48].into_iter().chain(1..length).collect();
            for word in &record {
                file.write_all_at(&word.to_le_bytes(), page + head % page).unwrap();
                head += 8;
            }
            let place = offset_of!(perf_event_mmap_page, data_head) as u64;
            file.write_all_at(&head.to_le_bytes(), place).unwrap();
            let mut seen = Vec::new();
            ring.drain(|_| ControlFlow::Break(()));
            ring.drain(|words| {
                seen.push(words.to_vec());
                ControlFlow::Continue(())
            });
            assert_eq!(seen, [record]);
        }
    }
}
