//! `--against` as a check.

use crate::json;
use crate::script::Script;
use fxtrace_tests::Sandbox;

/// Durations vary by a tenth, and one in fifty is ten times as long.
fn workload(sandbox: &Sandbox, name: &str, mut seed: u64, instances: u64, parse_percent: u64) {
    let mut script = Script::new();
    for at in 0..instances * 2 {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let usual =
            (950 + (seed >> 33) % 100) * if (seed >> 20).is_multiple_of(50) { 10 } else { 1 };
        let (name, length) =
            if at % 2 == 0 { ("parse", usual * parse_percent / 100) } else { ("send", usual) };
        script.span(at * 100_000..at * 100_000 + length, name);
    }
    script.save(sandbox, name);
}

#[test]
fn the_same_workload_passes_and_a_slower_one_fails() {
    let sandbox = Sandbox::default();
    for instances in [12, 100, 3000] {
        workload(&sandbox, "old", 1, instances, 100);
        workload(&sandbox, "same", 2, instances, 100);
        workload(&sandbox, "slow", 3, instances, 120);
        let check = |line: &str| sandbox.run(sandbox.trace(line).args(["--fail-if-slower", "10%"]));
        check("report same --against old")
            .succeeded()
            .said("Of 2 span names compared, 0 got more than 10% slower");
        check("report slow --against old").exited_with(1).said("SLOWER");
        check("report slow --against old --span send").succeeded();
        check("report old --against slow").succeeded().said("faster");
    }
    let worst = json(&sandbox, "report slow --against old")["changes"][0].take();
    assert_eq!([&worst["name"], &worst["verdict"]], ["parse", "slower"]);
    assert!((18.0..22.0).contains(&worst["percent"].as_f64().unwrap()));
}

#[test]
fn a_check_that_can_compare_nothing_fails() {
    let sandbox = Sandbox::default();
    workload(&sandbox, "few", 1, 2, 100);
    let outcome = sandbox.run(&mut sandbox.trace("report few --against few --fail-if-slower 10%"));
    assert!(!outcome.said("too few").said("nothing could be compared").status.success());
    sandbox
        .run(&mut sandbox.trace("report few --against few --fail-if-slower 0.1"))
        .exited_with(2)
        .said("such as 10%");
}
