//! What a launched command inherits through `trace record`, and how a terminal's keys reach it.

use crate::shape::Judge;
use crate::stage::Stage;
use fxtrace_ipc::procfs;
use fxtrace_tests::{Running, Sandbox, program, wait_for};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

/// A shell that counts each of these signals, in a process group of its own with its recorder.
fn counting_shell(sandbox: &Sandbox) -> Running {
    let script = r#"n=0; for s in INT HUP QUIT USR1 USR2 ALRM WINCH; do trap "n=\$((n+1)); echo \"$s is \$n.\"" $s; done
        echo "ready $$."; until [ "$line" = end ]; do read line; done; echo "$n in all."; exit 4"#;
    // A test runner in the background has SIGINT ignored, and a shell cannot trap that.
    let mut command = sandbox.command("env");
    command.arg("--default-signal").arg(program("trace-under-test"));
    command.args(["record", "-o", "t.fxt", "--", "sh", "-c", script]);
    let recorder = sandbox.spawn(command.stdin(Stdio::piped()).process_group(0));
    recorder.wait_for_text("ready");
    recorder
}

fn kill(sandbox: &Sandbox, signal: &str, target: &str) {
    sandbox
        .run(sandbox.command("sh").args(["-c", &format!("kill -{signal} {target}")]))
        .succeeded();
}

fn await_stopped(pids: &[u32]) {
    let is_stopped = |pid: &u32| procfs::status(*pid, "State").unwrap().starts_with('T');
    wait_for("a stop", || pids.iter().all(is_stopped).then_some(()));
}

#[test]
fn each_signal_to_the_recorder_reaches_the_command_as_often_as_it_is_sent() {
    let sandbox = Sandbox::default();
    let recorder = counting_shell(&sandbox);
    let signals = ["INT", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "QUIT", "INT"];
    for (count, signal) in (1..).zip(signals) {
        recorder.signal(signal);
        recorder.wait_for_text(&format!("{signal} is {count}."));
    }
    writeln!(recorder.child.stdin.as_ref().unwrap(), "end").unwrap();
    recorder.finish().exited_with(4).said("10 in all.");
}

#[test]
fn a_command_survives_any_number_of_ctrl_cs_and_gets_each_once() {
    let sandbox = Sandbox::default();
    let recorder = counting_shell(&sandbox);
    for round in 1..=5 {
        kill(&sandbox, "INT", &format!("-{}", recorder.child.id()));
        recorder.wait_for_text(&format!("INT is {}.", 2 * round - 1));
        // Signals are passed on in order, so a second SIGINT would come before this.
        recorder.signal("USR1");
        recorder.wait_for_text(&format!("USR1 is {}.", 2 * round));
    }
    writeln!(recorder.child.stdin.as_ref().unwrap(), "end").unwrap();
    recorder.finish().exited_with(4).said("10 in all.");
}

#[test]
fn the_recorder_stops_and_continues_with_its_command() {
    let sandbox = Sandbox::default();
    let recorder = counting_shell(&sandbox);
    let shell: u32 = wait_for("its pid", || {
        recorder.stdout().split_once(' ')?.1.split_once('.')?.0.parse().ok()
    });
    let ours = recorder.child.id();
    let (group, alone, command) = (format!("-{ours}"), ours.to_string(), shell.to_string());
    // Ctrl-Z and `fg`, the same with `kill`, and a program that suspends itself.
    let rounds = [(&group, &group), (&alone, &alone), (&command, &group)];
    for (count, (stopped, continued)) in (1..).zip(rounds) {
        kill(&sandbox, "TSTP", stopped);
        await_stopped(&[ours, shell]);
        kill(&sandbox, "CONT", continued);
        // Once this has been passed on, both are running and the recorder is ready for the next stop.
        recorder.signal("USR2");
        recorder.wait_for_text(&format!("USR2 is {count}."));
    }
    // A debugger's stop is no business of the shell's.
    kill(&sandbox, "STOP", &command);
    await_stopped(&[shell]);
    recorder.signal("USR1");
    wait_for("the signal", || (procfs::status(shell, "ShdPnd")?.ends_with("200")).then_some(()));
    kill(&sandbox, "CONT", &command);
    writeln!(recorder.child.stdin.as_ref().unwrap(), "end").unwrap();
    recorder.finish().exited_with(4);
}

#[test]
fn a_command_starts_with_the_signals_limits_and_descriptors_that_it_would_have_had() {
    let show = "grep -E '^(Sig(Blk|Ign)|Umask)|^Max' /proc/self/status /proc/self/limits";
    for (setup, options) in [
        ("env --default-signal", ""),
        (
            "ulimit -Sn 200; env --ignore-signal=PIPE,HUP,INT,TERM,CHLD,TSTP --block-signal=CHLD,USR1,TERM",
            "--sample",
        ),
    ] {
        for command in [show, "ls /proc/self/fd 7</dev/null <&-"] {
            let sandbox = Sandbox::default();
            let output = |recorder: &str| {
                let script = format!("{setup} {recorder} {command}");
                let mut shell = sandbox.command("sh");
                sandbox
                    .run(shell.args(["-c", &script]).arg(program("trace-under-test")))
                    .succeeded()
                    .stdout
            };
            assert_eq!(output(&format!(r#""$0" record {options} -o t.fxt --"#)), output(""));
        }
    }
}

#[test]
fn stop_by_pid_finishes_the_trace_of_a_command_that_will_not_exit() {
    let sandbox = Sandbox::default();
    let mut service = sandbox.serve(&mut sandbox.recorder("-o t.fxt", "work=1 serve"));
    sandbox.run_trace(&format!("stop {}", service.pid())).succeeded().said("t.fxt");
    Judge::Reader.shape(sandbox.path("t.fxt")).is(&[("outer@0", 1), ("inner@1", 1)]);
    service.process.wait_for_text("the command runs on untraced");
    service.send("exit=6");
    service.process.finish().exited_with(6);
}

#[test]
fn a_hang_up_finishes_the_file_of_a_recording_without_a_command() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.command("env");
    command.arg("--default-signal").arg(program("trace-under-test"));
    let recorder =
        sandbox.spawn(command.args("record --buffering-mode circular -o t.fxt".split(' ')));
    recorder.wait_for_text("recording to");
    recorder.signal("HUP");
    recorder.finish().succeeded().said("wrote t.fxt");
}
