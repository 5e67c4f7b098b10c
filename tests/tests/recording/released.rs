//! A trace that a release wrote opens, whole, in every later one. Each format version has one here.

use crate::shape::Judge;
use fxtrace_tests::Sandbox;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/released");

judged!(each_version_opens_whole);

/// Each is of `trace record --sample=199 -- mandelbrot`.
fn each_version_opens_whole(judge: Judge) {
    for (version, samples) in [(1, 24), (2, 30)] {
        let file = format!("{FOLDER}/version-{version}.fxt.gz");
        let shape = judge.shape(&file);
        assert_eq!(
            (shape.count("cell@1"), shape.count("picture@0"), shape.processes),
            (1872, 1, 3)
        );
        let sandbox = Sandbox::default();
        let report = sandbox.run(sandbox.trace("report").arg(&file)).succeeded();
        let report = report.said(&format!("of {samples} samples"));
        report.said("mandelbrot::iterations").said("rows:missing");
    }
}

/// This is of `trace record --sample=199 --heap -- service api`.
#[test]
fn version_2_keeps_its_waits_wakeups_and_heap() {
    let (sandbox, file) = (Sandbox::default(), format!("{FOLDER}/version-2-service.fxt.zst"));
    let run = |line| sandbox.run(sandbox.trace(line).arg(&file)).succeeded();
    let kinds =
        ["5  sample (alloc)", "6  sample (await)", "3  sample (free)", "113  sample (wait)"];
    kinds.into_iter().fold(run("check"), |census, line| census.said(line)).said("2728 events");
    run("report").said("service::api::remember_session");
    run("report --span request --where route=/order --slowest 1")
        .said("a lock that request /reload held for 131 ms")
        .said("it awaited a lock at ./examples/service/src/api.rs:83");
}
