//! An ordinary user on Debian's own kernel, which denies perf events, with Yama at 1.

use crate::support::{Lab, Perf};
use fxtrace_tests::program;

#[test]
#[ignore = "needs QEMU, BusyBox, cpio and Debian's package lists"]
fn an_ordinary_user_gets_stacks_waits_and_advice() {
    let lab = Lab::new(Perf::AsAllowed, &["splits", "stuck", "unharmed"]);
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/stock-kernel");
    for (name, built) in [("trace", "trace-under-test"), ("scripted", "scripted")] {
        let mut strip = lab.sandbox.command("strip");
        lab.sandbox.run(strip.args(["-o", name]).arg(program(built))).succeeded();
    }
    let mut machine = lab.sandbox.command(format!("{folder}/run"));
    machine
        .arg(format!("{folder}/checks.sh"))
        .args(["trace", "scripted", "splits", "stuck", "unharmed"]);
    // An emulated machine can take longer than the sandbox waits.
    let output = machine.output().unwrap();
    let said = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(output.status.success() && said[0].contains("all checks passed"), "{}", said.concat());
}
