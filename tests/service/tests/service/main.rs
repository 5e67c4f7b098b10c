//! Reports on real async programs, whose causes of delay are known.

mod awaits;
mod heap;
mod incidents;

use fxtrace_tests::Sandbox;
use std::process::Command;

fn trace(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_trace-beside-service"));
    command.args(line.split_whitespace());
    command
}

fn report(sandbox: &Sandbox, line: &str) -> String {
    sandbox.run(&mut trace(sandbox, &format!("report {line}"))).succeeded().stdout
}

/// Whether `text` has the parts of `pattern` between its stars, in their order.
fn matches(text: &str, pattern: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|first| text.strip_prefix(first));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}
