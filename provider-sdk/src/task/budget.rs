//! Decides which waits are worth a stack.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// The shortest wait of each class, and how many stacks the class gets in a second. Separate budgets keep
/// a flood of short waits from taking the stacks of the long ones.
const CLASSES: [(u64, u64); 5] = [
    (2 * MILLISECOND, 100),
    (8 * MILLISECOND, 400),
    (32 * MILLISECOND, 400),
    (128 * MILLISECOND, 400),
    (512 * MILLISECOND, 400),
];

/// For each class, the time up to which its budget is spent. It may be up to a second ahead.
static SPENT_UNTIL: [AtomicU64; CLASSES.len()] = [const { AtomicU64::new(0) }; _];

pub(super) fn is_long(since_ns: u64, now_ns: u64) -> bool {
    now_ns.saturating_sub(since_ns) >= CLASSES[0].0
}

/// Whether a wait from `since_ns` until `now_ns` gets a stack.
pub(super) fn take(since_ns: u64, now_ns: u64) -> bool {
    let waited_ns = now_ns.saturating_sub(since_ns);
    CLASSES.iter().rposition(|(shortest, _)| waited_ns >= *shortest).is_some_and(|class| {
        let spend = |until: u64| {
            (until < now_ns + SECOND).then(|| until.max(now_ns) + SECOND / CLASSES[class].1)
        };
        SPENT_UNTIL[class].try_update(Relaxed, Relaxed, spend).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_waits_leave_the_long_ones_their_stacks() {
        let taken = |length, now| (0..1000).filter(|_| take(now - length, now)).count();
        assert_eq!(taken(MILLISECOND, SECOND), 0);
        assert_eq!(taken(3 * MILLISECOND, SECOND), 100);
        assert_eq!(taken(200 * MILLISECOND, SECOND), 400);
        assert_eq!(taken(3 * MILLISECOND, SECOND + SECOND / 2), 50);
    }
}
