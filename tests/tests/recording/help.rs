//! What `trace` says about itself.

use crate::stage::Stage;
use fxtrace_tests::Sandbox;

#[test]
fn every_command_has_examples_and_completions() {
    let sandbox = Sandbox::default();
    let printed = |line: &str| sandbox.run_trace(line).succeeded().stdout;
    let overview = printed("--help");
    let listed = overview.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let commands: Vec<_> = listed
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|command| !["", "help"].contains(command))
        .collect();
    assert!(commands.contains(&"record"), "{overview}");
    let completions = ["bash", "zsh", "fish"].map(|shell| printed(&format!("completions {shell}")));
    for command in commands {
        let help = printed(&format!("{command} --help"));
        let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("trace {command}")), "{help}");
        assert!(completions.iter().all(|script| script.contains(command)), "{command}");
    }
}
