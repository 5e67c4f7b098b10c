//! `trace record -- COMMAND`: statuses, messages and descendants.

use crate::shape::Judge;
use crate::stage::Stage;
use fxtrace_tests::{Sandbox, program, wait_for};
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn the_commands_status_is_ours_and_the_file_is_private() {
    let sandbox = Sandbox::default();
    let outcome = sandbox.record("", "say=hello work=2 exit=7").exited_with(7);
    let files = sandbox.files(".fxt");
    assert!(
        files.len() == 1 && files[0].starts_with("trace-2") && outcome.stderr.contains(&files[0]),
        "{outcome:?}"
    );
    assert_eq!(outcome.stdout, "hello\n");
    assert_eq!(fs::metadata(sandbox.path(&files[0])).unwrap().permissions().mode() & 0o777, 0o600);
    let row: Vec<_> = outcome
        .stderr
        .lines()
        .find(|line| line.contains("scripted"))
        .unwrap()
        .split_whitespace()
        .collect();
    assert_eq!(row[2..], ["4", "160", "B", "0"]);
}

#[test]
fn default_names_never_collide() {
    let sandbox = Sandbox::default();
    let recorders: Vec<_> =
        (0..4).map(|_| sandbox.spawn(&mut sandbox.recorder("", "work=1"))).collect();
    recorders.into_iter().for_each(|recorder| drop(recorder.finish().succeeded()));
    let files = sandbox.files(".fxt");
    assert_eq!(files.len(), 4);
    files.iter().for_each(|file| {
        drop(Judge::Reader.shape(sandbox.path(file)).is(&[("outer@0", 1), ("inner@1", 1)]))
    });
}

#[test]
fn a_failed_start_leaves_an_earlier_file() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("t.fxt"), "earlier").unwrap();
    sandbox.run_trace("record -o t.fxt -- ./absent").exited_with(127).said("cannot run ./absent");
    sandbox.run_trace("record -- ./absent").exited_with(127);
    sandbox.run_trace("record -o t.fxt true").exited_with(1).said("put -- before a command");
    sandbox.run_trace("record -o t.fxt -- /dev/null").exited_with(126);
    sandbox
        .run_trace("record -o t.fxt --categories a*b -- true")
        .exited_with(1)
        .said("may only end a name");
    sandbox
        .run_trace("record -o t.fxt --buffer-size 1TB -- true")
        .exited_with(1)
        .said("64 KiB to 4 GiB");
    sandbox.run_trace("record -o t.fxt --pid 4194305").exited_with(1).said("no process with pid");
    sandbox
        .run_trace("record -o absent/t.fxt -- true")
        .exited_with(1)
        .said("absent/t.fxt: No such file");
    assert_eq!(fs::read_to_string(sandbox.path("t.fxt")).unwrap(), "earlier");
    assert!(sandbox.files(".partial").is_empty() && sandbox.files(".fxt") == ["t.fxt"]);
}

#[test]
fn what_matched_nothing_is_named() {
    let sandbox = Sandbox::default();
    let outcome = sandbox
        .record("-o t.fxt --categories bd,app,-mics --data-source nope", "work=1")
        .succeeded();
    let outcome = outcome
        .said("no category matched 'bd'; did you mean 'db'")
        .said("'-mics'; did you mean 'misc'")
        .said("source called 'nope'");
    assert!(!outcome.stderr.contains("'app'"));
    sandbox.record("-o t.fxt", "no-init work=1").succeeded().said("no program joined");
}

#[test]
fn a_name_cannot_reach_the_terminal_as_an_escape() {
    let sandbox = Sandbox::default();
    let outcome = sandbox.record("-o t.fxt", "name=\x1b[2Jevil work=1").succeeded().said("evil");
    assert!(!outcome.stderr.contains('\x1b'));
}

#[test]
fn only_descendants_are_recorded_even_without_their_environment() {
    let sandbox = Sandbox::default();
    let mut stranger = sandbox.service("");
    let script = r#"env -u FXTRACE_TOKEN "$0" serve"#;
    let mut launched = sandbox
        .serve(sandbox.trace("record -o t.fxt -- sh -c").arg(script).arg(program("scripted")));
    wait_for("both to join", || (sandbox.listing().providers.len() == 2).then_some(()));
    stranger.run("instant=stranger");
    wait_for("the recording to have it", || {
        launched.run("instant=descendant");
        (sandbox.listing().recordings[0].total().events > 0).then_some(())
    });
    launched.process.finish().succeeded();
    Judge::Reader.shape(sandbox.path("t.fxt")).has_only(&["descendant@0"]);
}

#[test]
fn descendants_that_outlive_the_command_are_named() {
    let sandbox = Sandbox::default();
    let script = r#"mkfifo up; "$0" work=1 say=up park > up & read line < up; echo $!"#;
    let outcome = sandbox
        .run(sandbox.trace("record -o t.fxt -- sh -c").arg(script).arg(program("scripted")))
        .succeeded();
    let pid = outcome.stdout.trim().to_owned();
    sandbox.run(sandbox.command("sh").args(["-c", &format!("kill {pid}")])).succeeded();
    outcome.said(&format!("still running, and no longer recorded: scripted (pid {pid})"));
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 1), ("inner@1", 1)]);
}

#[test]
fn a_recording_inside_a_recording_leaves_both_whole() {
    let sandbox = Sandbox::default();
    let mut outer = sandbox.trace("record -o outer.fxt --categories app --");
    outer
        .arg(program("trace-under-test"))
        .args("record -o inner.fxt --categories db --".split(' '));
    sandbox.run(outer.arg(program("scripted")).arg("work=3")).succeeded();
    Judge::Reader.shape(sandbox.path("outer.fxt")).is(&[("outer@0", 3)]);
    Judge::Reader.shape(sandbox.path("inner.fxt")).is(&[("inner@0", 3)]);
}

#[test]
#[ignore = "needs tmux"]
fn progress_on_a_terminal_leaves_the_commands_output_alone() {
    let sandbox = Sandbox::default();
    let tmux = |arguments: &[&str]| {
        sandbox
            .run(sandbox.command("tmux").args(["-S", "tmux.sock"]).args(arguments))
            .succeeded()
            .stdout
    };
    let screen_with = |text: &str| {
        wait_for(text, || {
            Some(tmux(&["capture-pane", "-p"])).filter(|screen| screen.contains(text))
        })
    };
    let (trace, scripted) = (program("trace-under-test"), program("scripted"));
    let line = format!(
        "{0} record -o - -- true; seq 30; {0} record -o t.fxt -- {1} work=5 say-partly=partial serve; read line",
        trace.display(),
        scripted.display()
    );
    tmux(&["new-session", "-d", "-x", "100", "-y", "12", &line]);
    screen_with("10 events");
    tmux(&["send-keys", "say=more", "Enter"]);
    let screen = screen_with("done 1.");
    assert!(
        screen.contains("30\npartialsay=more\nmore\ndone 1.\n")
            && screen.lines().last().unwrap().contains("recording"),
        "{screen}"
    );
    tmux(&["send-keys", "C-d"]);
    assert!(!screen_with("wrote t.fxt").contains("recording"));
    assert!(
        tmux(&["capture-pane", "-p", "-J", "-S", "-"])
            .contains("standard output: it is a terminal")
    );
    tmux(&["kill-server"]);
}

#[test]
fn a_summary_that_cannot_be_saved_does_not_hide_the_commands_status() {
    let sandbox = Sandbox::default();
    std::fs::create_dir(sandbox.path("summary.json")).unwrap();
    for (steps, status) in [("exit=3", 3), ("exit=0", 1)] {
        sandbox.record("-o t.fxt", steps).exited_with(status).said("cannot write summary.json");
    }
}
