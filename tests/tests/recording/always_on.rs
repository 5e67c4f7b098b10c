//! The always-on command of docs/deployment.md.

use crate::stage::Stage;
use fxtrace_tests::Sandbox;

const UNIT: &str = include_str!("../../../packaging/always-on.service");
const PAGE: &str = include_str!("../../../docs/deployment.md");

fn options() -> &'static str {
    UNIT.split_once("/trace record ").unwrap().1.split_once(" -- ").unwrap().0
}

#[test]
fn the_unit_the_shell_line_and_the_dockerfile_agree() {
    let without_json: String = PAGE.chars().filter(|it| !"\",\\".contains(*it)).collect();
    let words = without_json.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words.replace("/traces/", "").matches(options()).count(), 2);
}

#[test]
fn it_saves_a_slow_request_and_ends_as_the_service_does() {
    let sandbox = Sandbox::default();
    let mut service = sandbox.serve(&mut sandbox.recorder(options(), "serve"));
    service.run("open=request");
    service.process.wait_for_text("saved app-0001.fxt.zst: span:request:1s");
    service.run("close");
    service.process.finish().succeeded().said("Samples of cpu-clock").said("Heap");
    for file in ["app-0001.fxt.zst", "app.fxt.zst"] {
        sandbox.run_trace(&format!("report {file} --span request")).succeeded().said("request");
    }
}
