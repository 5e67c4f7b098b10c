//! Heap records in disorder, and under overload.

use crate::messages;
use crate::support::{Heap, Obedient, shell, with_known};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

fn random(seed: u64, nth: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((seed, nth))
}

#[test]
fn messages_in_any_order_make_a_sound_profile() {
    for seed in 0..20 {
        println!("seed {seed}");
        messages::play(&(0..600).map(|nth| random(seed, nth)).collect::<Vec<_>>());
    }
}

#[test]
fn threads_that_free_everything_show_no_leak_whatever_is_dropped() {
    let sandbox = with_known();
    let manager = sandbox.spawn(&mut sandbox.trace("manager"));
    manager.wait_for_text("listening");
    let script = r#"exec "$TRACE" record --heap=4KiB --when-full drop --provider-buffer-size 1MiB -o out.fxt -- ./known obey"#;
    let mut program = Obedient::start(&sandbox, &mut shell(&sandbox, script));
    for round in 0..12 {
        manager.signal(["STOP", "CONT"][(random(1, round) % 2) as usize]);
        program.order(&format!("swap {}", 1 + random(2, round) % 8));
    }
    manager.signal("CONT");
    program.running.finish().succeeded().said("dropped");
    let [allocated, live] = Heap::of(&sandbox, "out.fxt").bytes("swap_blocks");
    assert!(allocated > 0 && live == 0, "{live} of {allocated} bytes");
}
