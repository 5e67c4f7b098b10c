//! The ids in a trace, where they differ from those of the kernel and the program.
//!
//! FXT has no record for an exit, so viewers take one pid for one process. When the kernel gives a pid
//! or tid out again, or a process calls `exec`, the other *lifetime* of that id gets a multiple of
//! [`ID_STRIDE`] added: pid 500 becomes 10,000,500.

use crate::record::Thread;

/// The highest id that Linux gives a process or thread: its `PID_MAX_LIMIT`.
pub const MAX_TASK_ID: u32 = 1 << 22;

/// A process outside the manager's pid namespace gets a made-up pid, above the real ones and up to this.
pub const MAX_PID: u32 = 2 * MAX_TASK_ID;

/// Above [`MAX_PID`], and round, so that a raised id still shows the kernel's number.
pub const ID_STRIDE: u64 = 10_000_000;

/// How many lifetimes of one id stay apart. Perfetto keeps 32 bits of an id, and tracks need the rest.
pub const MAX_LIFETIMES: u64 = 100;

/// Thread ids from here up name tracks that are not threads.
pub const FIRST_MADE_UP_TID: u64 = 1 << 30;

/// The top byte of the async, flow and task ids that the SDK makes.
const UNIQUE_TAG: u64 = 0x3f;
const TAG_SHIFT: u32 = 56;

/// The kernel's number for a pid or tid of one of fxtrace's traces. A track's id is left as it is.
pub const fn kernel_id(id: u64) -> u64 {
    if id < FIRST_MADE_UP_TID { id % ID_STRIDE } else { id }
}

/// The track that holds what tracing itself says about a process, such as losses and triggers.
pub const fn notes_track(pid: u64) -> Thread {
    Thread { pid, tid: FIRST_MADE_UP_TID.wrapping_add(pid) }
}

/// Whether `thread` is its process's [`notes_track`].
pub const fn is_notes_track(thread: Thread) -> bool {
    thread.tid == notes_track(thread.pid).tid
}

/// The id of the `number`th track of a program's own. These ids fill the gaps between notes tracks.
pub const fn made_up_tid(number: u64) -> u64 {
    const GAP: u64 = ID_STRIDE - MAX_PID as u64;
    FIRST_MADE_UP_TID + number / GAP % MAX_LIFETIMES * ID_STRIDE + MAX_PID as u64 + number % GAP
}

/// Where a process may start counting its [`is_unique`] ids, given a random number.
#[inline]
pub const fn unique_from(random: u64) -> u64 {
    // The bit below the tag starts clear, so counting never reaches the tag.
    UNIQUE_TAG << TAG_SHIFT | random >> (u64::BITS - TAG_SHIFT + 1)
}

/// Whether an async or flow id is one of the SDK's, which no two processes share by accident.
#[inline(always)]
pub const fn is_unique(id: u64) -> bool {
    id >> TAG_SHIFT == UNIQUE_TAG
}

/// What a trace holds for an id that a program chose, in the `number`th process to choose any.
#[inline(always)]
pub const fn in_process(id: u64, number: u16) -> u64 {
    id ^ (number as u64) << 48
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tracks_never_take_a_notes_track_s_id_and_fit_in_31_bits() {
        for number in (0..1 << 32).step_by(999_983) {
            let tid = made_up_tid(number);
            assert!(kernel_id(tid - FIRST_MADE_UP_TID) >= MAX_PID.into() && tid < 1 << 31);
        }
        let highest_pid = (MAX_LIFETIMES - 1) * ID_STRIDE + u64::from(MAX_PID);
        assert!(highest_pid < FIRST_MADE_UP_TID && notes_track(highest_pid).tid < 1 << 31);
    }

    #[test]
    fn the_sdk_s_ids_stay_unique_as_they_count_up() {
        assert!(is_unique(unique_from(0)) && is_unique(unique_from(u64::MAX) + (1 << 54)));
        assert!(![0, 1, 0x7fff_ffff_f000, u64::MAX].into_iter().any(is_unique));
    }
}
