//! A trace that a release wrote opens, whole, in every later one. Each format version has one here.

use crate::shape::Judge;
use fxtrace_tests::Sandbox;

/// `trace record --sample=199 -- mandelbrot`.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/released/version-1.fxt.gz");

judged!(version_1_opens_whole);

fn version_1_opens_whole(judge: Judge) {
    let shape = judge.shape(VERSION_1);
    assert_eq!((shape.count("cell@1"), shape.count("picture@0"), shape.processes), (1872, 1, 3));
    let sandbox = Sandbox::default();
    let report = sandbox.run(sandbox.trace("report").arg(VERSION_1)).succeeded();
    report.said("of 24 samples").said("mandelbrot::iterations").said("rows:missing");
}
