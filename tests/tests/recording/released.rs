//! A trace that a release wrote opens, whole, in every later one. Each format version has one here.

use crate::shape::Judge;
use fxtrace_tests::Sandbox;

/// Each is of `trace record --sample=199 -- mandelbrot`.
const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/released");

judged!(each_version_opens_whole);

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
