//! When to look, and how much time a wait that was seen stands for.
//!
//! Looks come at random moments, so a short wait is seen with a chance that grows with its length. A
//! wait that was seen weighs its length divided by that chance, which is right on average. The switches
//! also give the true total of each thread's short waits, so the weights are steered towards that total
//! and never exceed it. What is left over is written as waiting without a stack.

use std::ops::Range;

/// A wait this long has had a look, unless the observer was kept from running.
pub const LONG_WAIT_NS: u64 = 20_000_000;
/// With its jitter, this leaves 6 ms for a late look at a long wait.
const USUAL_GAP_NS: u64 = 11_000_000;
/// The gap for a while after a look was late, as on a busy machine. It leaves 15 ms.
const CAREFUL_GAP_NS: u64 = 4_000_000;
const LATE_NS: u64 = 3_000_000;
const CAREFUL_FOR_NS: u64 = 1_000_000_000;
/// Once no thread has blocked anew for this long, looks are as far apart as long waits allow.
const DORMANT_AFTER_NS: u64 = 1_000_000_000;
const DORMANT_GAP_NS: u64 = 16_000_000;
/// The gap while short waits are being seen. A few seconds then give their split within a point or two.
const HURRIED_GAP_NS: u64 = 1_500_000;
const HURRY_FOR_NS: u64 = 100_000_000;
/// Hurried looks are rationed, since each costs two wake-ups, and a longer recording has enough looks.
const MAX_HURRIED_LOOKS: u64 = 2_500;
const EARN_HURRIED_LOOK_NS: u64 = 50_000_000;
/// A wait that is younger than this gets another chance before it is a long wait.
pub const YOUNG_NS: u64 = 4_000_000;
const RECENT_GAPS: usize = 16;
/// Lengths within a factor of 2 share an account. This many cover those below [`LONG_WAIT_NS`].
const ACCOUNTS: usize = 25;
/// An account that grows past this holds waits that are too short to be seen at all.
const MAX_BALANCE_NS: u64 = 250_000_000;

/// A random time around `mean_ns`, so that looks do not fall in step with a program's timers.
pub fn jittered(mean_ns: u64, random: &mut fastrand::Rng) -> u64 {
    random.u64(mean_ns * 3 / 4..=mean_ns * 5 / 4)
}

/// A thread whose looks keep finding nothing, or only its event loop's idle time, gets one look in this
/// many while its wait is young. A busy server's waits are mostly over before a look is.
pub fn thinning(fruitless_looks: u32) -> u32 {
    if fruitless_looks > 64 { 8 } else { 1 }
}

/// The moments at which threads are looked at.
#[derive(Default)]
pub struct Pace {
    pub next_ns: u64,
    last_ns: u64,
    /// The latest gaps as they really were, however late a look came.
    gaps_ns: [u64; RECENT_GAPS],
    /// When a thread was last known to have run.
    pub active_ns: u64,
    careful_until_ns: u64,
    hurry_until_ns: u64,
    /// The time by which the hurried looks so far will have been earned.
    earned_ns: u64,
}

impl Pace {
    /// Notes that threads are looked at now, and sets the next moment.
    pub fn advance(&mut self, now_ns: u64, random: &mut fastrand::Rng) {
        self.gaps_ns.rotate_right(1);
        self.gaps_ns[0] = if self.last_ns == 0 { USUAL_GAP_NS } else { now_ns - self.last_ns };
        let is_hurried = now_ns < self.hurry_until_ns
            && self.earned_ns < now_ns + MAX_HURRIED_LOOKS * EARN_HURRIED_LOOK_NS;
        if is_hurried {
            self.earned_ns = self.earned_ns.max(now_ns) + EARN_HURRIED_LOOK_NS;
        }
        if self.last_ns != 0 && now_ns > self.next_ns + LATE_NS {
            self.careful_until_ns = now_ns + CAREFUL_FOR_NS;
        }
        let gap_ns = if is_hurried {
            jittered(HURRIED_GAP_NS, random)
        } else if self.is_dormant(now_ns) {
            DORMANT_GAP_NS
        } else if now_ns < self.careful_until_ns {
            jittered(CAREFUL_GAP_NS, random)
        } else {
            jittered(USUAL_GAP_NS, random)
        };
        (self.last_ns, self.next_ns) = (now_ns, now_ns + gap_ns);
    }

    pub fn is_dormant(&self, now_ns: u64) -> bool {
        now_ns > self.active_ns + DORMANT_AFTER_NS
    }

    /// Notes a wait that was seen, and hurries if its like are often missed.
    pub fn note_seen(&mut self, length_ns: u64) {
        if length_ns < USUAL_GAP_NS {
            self.hurry_until_ns = self.last_ns + HURRY_FOR_NS;
        }
    }

    /// The chance that a wait of this length has a look in it, if it gets `one_in` so many while young.
    pub fn chance(&self, length_ns: u64, one_in: u32) -> f64 {
        let young_ns = length_ns.min(YOUNG_NS);
        let length_ns = length_ns - young_ns + young_ns / u64::from(one_in);
        let covered_ns: u64 = self.gaps_ns.iter().map(|gap_ns| length_ns.min(*gap_ns)).sum();
        covered_ns.max(1) as f64 / self.gaps_ns.iter().sum::<u64>().max(1) as f64
    }
}

/// One thread's short waits that no sample stands for yet.
#[derive(Default)]
pub struct Unseen([Account; ACCOUNTS]);

/// The unseen waits of about one length.
#[derive(Default)]
struct Account {
    balance_ns: u64,
    /// How many waits the balance is made of.
    waits: f64,
    /// The latest of them that was no shorter than their mean.
    example_ns: Range<u64>,
}

/// A wait without a stack that stands for unseen ones. Readers count `weight / length` waits, so it has
/// their mean length.
pub struct WriteOff {
    pub time_ns: Range<u64>,
    pub weight: u64,
}

impl Account {
    fn write_off(&mut self) -> Option<WriteOff> {
        let Self { balance_ns, waits, example_ns: Range { start, end } } = std::mem::take(self);
        let mean_ns = (balance_ns as f64 / waits.max(1.0)).ceil() as u64;
        (balance_ns > 0)
            .then(|| WriteOff { time_ns: start..end.min(start + mean_ns), weight: balance_ns })
    }
}

impl Unseen {
    /// Adds a wait that was not seen. Returns what to write off now, if anything.
    #[inline]
    pub fn add(&mut self, time_ns: Range<u64>) -> Option<WriteOff> {
        let length_ns = time_ns.end - time_ns.start;
        let account = self.account(length_ns);
        if length_ns as f64 * account.waits >= account.balance_ns as f64
            || account.example_ns.is_empty()
        {
            account.example_ns = time_ns;
        }
        account.balance_ns += length_ns;
        account.waits += 1.0;
        (account.balance_ns > MAX_BALANCE_NS).then(|| account.write_off())?
    }

    /// The weight of a wait that had this chance of being seen, and was.
    pub fn weigh(&mut self, length_ns: u64, chance: f64) -> u64 {
        let Account { balance_ns, waits, .. } = self.account(length_ns);
        let fair_ns = length_ns as f64 * (1.0 / chance - 1.0);
        // Paying out the whole balance would favour a wait that tends to follow unseen waits.
        let correction_ns = (1.0 - chance) * (*balance_ns as f64 - 2.0 * fair_ns) / 8.0;
        let extra_ns = ((fair_ns + correction_ns) as u64).min(*balance_ns);
        *waits *= 1.0 - extra_ns as f64 / (*balance_ns).max(1) as f64;
        *balance_ns -= extra_ns;
        length_ns + extra_ns
    }

    pub fn write_off_all(&mut self) -> impl Iterator<Item = WriteOff> {
        self.0.iter_mut().filter_map(Account::write_off)
    }

    #[inline]
    fn account(&mut self, length_ns: u64) -> &mut Account {
        &mut self.0[((length_ns | 1).ilog2() as usize).min(ACCOUNTS - 1)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Repeats two waits and some work for a minute. Returns the first wait's share of the weights,
    /// and the share of all waiting that the weights stand for.
    fn simulate(lengths_ns: [u64; 2], work_ns: u64) -> (f64, f64) {
        let (mut pace, mut unseen, mut random) =
            (Pace::default(), Unseen::default(), fastrand::Rng::with_seed(1));
        let (mut now_ns, mut weights, mut total_ns) = (1, [0; 2], 0);
        while now_ns < 60_000_000_000 {
            for (index, length_ns) in [(0, lengths_ns[0]), (1, lengths_ns[1]), (2, work_ns)] {
                now_ns += length_ns;
                pace.active_ns = now_ns;
                let is_seen = pace.next_ns < now_ns;
                while pace.next_ns < now_ns {
                    pace.advance(pace.next_ns.max(1), &mut random);
                }
                let Some(weight) = weights.get_mut(index) else { continue };
                total_ns += length_ns;
                match is_seen {
                    true => *weight += unseen.weigh(length_ns, pace.chance(length_ns, 1)),
                    false => _ = unseen.add(now_ns - length_ns..now_ns),
                }
            }
        }
        let sum = (weights[0] + weights[1]) as f64;
        (weights[0] as f64 / sum, sum / total_ns as f64)
    }

    #[test]
    fn write_offs_stand_for_as_many_waits_as_there_were() {
        let (mut unseen, mut random) = (Unseen::default(), fastrand::Rng::with_seed(1));
        let lengths_ns = (0..100_000).map(|_| random.u64(3000..9000) << random.u32(0..4));
        // The last wait is far from typical.
        let waits = lengths_ns.chain([1000]).filter_map(|length_ns| unseen.add(0..length_ns));
        let mut written: Vec<_> = waits.collect();
        written.extend(unseen.write_off_all());
        let count: f64 = written.iter().map(|it| it.weight as f64 / it.time_ns.end as f64).sum();
        assert!((99_500.0..100_500.0).contains(&count), "{count}");
    }

    #[test]
    fn weights_reproduce_a_split_whatever_the_lengths_and_their_order() {
        for (lengths_us, work_us) in [
            ([5_000, 5_000], 40_000),
            ([15_000, 5_000], 0),
            ([5_000, 12_000], 23_000),
            ([300, 700], 100),
            ([100, 3_000], 1_000),
            ([2_000, 1_200], 9_000),
        ] {
            let (share, covered) = simulate(lengths_us.map(|it| it * 1000), work_us * 1000);
            let expected = lengths_us[0] as f64 / (lengths_us[0] + lengths_us[1]) as f64;
            assert!((share - expected).abs() < 0.02, "{lengths_us:?}: {share}");
            assert!((0.99..=1.0).contains(&covered), "{lengths_us:?}: {covered}");
        }
    }
}
