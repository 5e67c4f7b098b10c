//! The forwarder, driven through a mock provider's buffer.

mod bounds;
mod chunks;
mod feeds;
mod hostile;
mod mock;
mod model;
mod readback;
mod rig;

use fxtrace_format::record::{Argument, EventKind, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

/// A step for [`hostile::play`]. Random words would hardly get past the first check, so most records
/// are sound, or sound but for one bit.
fn hostile_step() -> impl Strategy<Value = Vec<u64>> {
    let event = (0..EventKind::ALL.len(), 0..5u16, 0..3usize, 0..1000u64).prop_map(
        |(kind, category, count, time_ns)| {
            let arguments = [
                Argument::new("a", Value::I64(1)),
                Argument::new("b", Value::String("text".into())),
            ];
            mock::event(EventKind::ALL[kind], time_ns, category, &arguments[..count])
        },
    );
    let begin = (2..4u16, 0..1000u64)
        .prop_map(|(category, time_ns)| mock::event(EventKind::Begin, time_ns, category, &[]));
    let flipped = (event.clone(), any::<usize>(), 0..64u32).prop_map(|(mut words, at, bit)| {
        let at = at % words.len();
        words[at] ^= 1u64 << bit;
        words
    });
    let records = prop_oneof![
        6 => begin,
        6 => (0..16u32, any::<u64>()).prop_map(|(serial, time_ns)| mock::end(serial | 1, time_ns)),
        3 => event,
        2 => flipped,
        1 => prop::collection::vec(any::<u64>(), 0..6),
    ];
    (records, 0..3u64, 0..16u64, prop_oneof![0..6u32, any::<u32>()]).prop_map(
        |(records, writer, action, number)| {
            let step = records.len() as u64 | writer << 8 | action << 16 | u64::from(number) << 32;
            [vec![step], records].concat()
        },
    )
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn arbitrary_words_give_a_sound_trace(settings in 0..8u64, steps in prop::collection::vec(hostile_step(), 0..80)) {
        hostile::play(&[vec![settings], steps.concat()].concat());
    }

    #[test]
    fn any_program_reads_back_nested_and_counted(
        mode in prop::sample::select(&rig::Mode::ALL[..]),
        filters in any::<bool>(),
        steps in prop::collection::vec((0..model::THREADS, model::step()), 0..200),
    ) {
        model::check(mode, filters, &steps);
    }
}
