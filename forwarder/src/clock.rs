//! Turns a provider's ticks into `CLOCK_BOOTTIME` nanoseconds.

use fxtrace_ipc::clock::Clock;

const FRACTION_BITS: u32 = 32;
/// Room for the whole part of a slope, so that a time is the upper half of one product.
const WHOLE_BITS: u32 = 4;
/// The line is pinned to the real clock again this often. More often would only add jitter.
const ANCHOR_PERIOD_NS: u64 = 50_000_000;
/// The rate is measured over windows of about this length, so that it follows NTP's slewing.
const RATE_WINDOW_NS: u64 = 8_000_000_000;
/// An event may be written a little after the clocks were read. Anything later is forged.
const FUTURE_SLACK_NS: u64 = 10_000_000_000;

/// A straight line from ticks to nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeline {
    ticks: u64,
    ns: u64,
    /// Nanoseconds for each tick, with `64 - WHOLE_BITS` bits of fraction.
    slope: i64,
    latest_ns: u64,
}

impl Timeline {
    /// The line for a clock that is this many ticks ahead.
    pub(crate) fn ahead_by(self, ticks: i64) -> Self {
        Self { ticks: self.ticks.wrapping_add_signed(ticks), ..self }
    }

    /// The time of `ticks`, between 0 and shortly after the last calibration.
    #[inline(always)]
    pub fn nanos(&self, ticks: u64) -> u64 {
        self.nanos_from(0, ticks)
    }

    /// The same, but not before `earliest_ns`.
    #[inline(always)]
    pub(crate) fn nanos_from(&self, earliest_ns: u64, ticks: u64) -> u64 {
        let elapsed = (ticks.wrapping_sub(self.ticks) << WHOLE_BITS).cast_signed();
        let elapsed_ns = ((i128::from(elapsed) * i128::from(self.slope)) >> u64::BITS) as u64;
        let ns = self.ns.wrapping_add(elapsed_ns);
        // With a branch in place of `max`, one record's time need not wait for that of the last.
        if ns < earliest_ns || ns > self.latest_ns {
            std::hint::cold_path();
            let known_ns = if ns.cast_signed() < 0 { 0 } else { ns.min(self.latest_ns) };
            return known_ns.max(earliest_ns);
        }
        ns
    }
}

#[derive(Clone, Copy, Debug)]
struct Reading {
    tsc: u64,
    ns: u64,
}

/// Follows the time-stamp counter's relation to `CLOCK_BOOTTIME`, from simultaneous readings.
#[derive(Debug)]
pub struct Calibration {
    window_start: Reading,
    anchor: Reading,
    ns_per_tick: i64,
    /// Whether the rate comes from a window long enough to trust.
    is_settled: bool,
    now_ns: u64,
}

impl Calibration {
    /// Starts from one reading. The counter's rate is known from the second on.
    pub fn new(tsc: u64, ns: u64) -> Self {
        let reading = Reading { tsc, ns };
        Self {
            window_start: reading,
            anchor: reading,
            ns_per_tick: 0,
            is_settled: false,
            now_ns: ns,
        }
    }

    /// Takes a new reading.
    pub fn update(&mut self, tsc: u64, ns: u64) {
        self.now_ns = ns;
        if self.is_settled && ns.saturating_sub(self.anchor.ns) < ANCHOR_PERIOD_NS {
            return;
        }
        self.anchor = Reading { tsc, ns };
        let window_ns = ns.saturating_sub(self.window_start.ns);
        let window_ticks = tsc.saturating_sub(self.window_start.tsc).max(1);
        let rate = ((u128::from(window_ns) << FRACTION_BITS) / u128::from(window_ticks)) as i64;
        // The counter stops or restarts in a suspend, which says nothing about its rate.
        let was_interrupted =
            self.is_settled && rate.abs_diff(self.ns_per_tick) > self.ns_per_tick as u64 / 500;
        if !was_interrupted {
            self.ns_per_tick = rate;
        }
        self.is_settled = !was_interrupted && (self.is_settled || window_ns >= ANCHOR_PERIOD_NS);
        if was_interrupted || window_ns > RATE_WINDOW_NS {
            self.window_start = self.anchor;
        }
    }

    /// The time of the last reading.
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// The line for recent ticks of `clock`.
    pub(crate) fn timeline(&self, clock: Clock) -> Timeline {
        let (Reading { tsc: ticks, ns }, ns_per_tick) = match clock {
            Clock::Boottime => (Reading { tsc: self.now_ns, ns: self.now_ns }, 1 << FRACTION_BITS),
            Clock::Tsc => (self.anchor, self.ns_per_tick),
        };
        let slope = ns_per_tick << (u64::BITS - WHOLE_BITS - FRACTION_BITS);
        Timeline { ticks, ns, slope, latest_ns: self.now_ns + FUTURE_SLACK_NS }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stays_true_over_hours_of_slewing_and_a_suspend() {
        let (mut tsc, mut ns) = (1 << 50, 1_000_000_000);
        let mut calibration = Calibration::new(tsc, ns);
        for step in 0..500_000u64 {
            let step_ns = if step / 100_000 % 2 == 0 { 20_000_000 } else { 20_000_100 };
            (tsc, ns) =
                (tsc + 52_000_000, ns + step_ns + if step == 250_000 { 1 << 40 } else { 0 });
            calibration.update(tsc, ns);
            let error =
                calibration.timeline(Clock::Tsc).nanos(tsc - 26_000_000).abs_diff(ns - step_ns / 2);
            assert!(error < 300, "{error} ns off at step {step}");
        }
    }
}
