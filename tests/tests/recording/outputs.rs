//! Files, pipes and devices: slow, dead, limited and full.

use crate::shape::{self, Judge};
use crate::stage::Stage;
use fxtrace_format::conventions::WAIT_SPAN;
use fxtrace_tests::{Sandbox, program, wait_for};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::process::Stdio;

const SMALL_BUFFERS: &str = "--buffer-size 256KiB --provider-buffer-size 256KiB";

judged!(
    a_slow_output_drops_exactly_and_visibly,
    a_waiting_program_loses_nothing_and_shows_its_waits,
    max_size_ends_the_recording_cleanly,
    a_write_error_leaves_a_file_that_loads,
    gzip_is_chosen_by_name,
);

/// Makes the FIFO `pipe`, and opens it once `open_writer` has.
fn fifo<T>(sandbox: &Sandbox, open_writer: impl FnOnce() -> T) -> (T, File) {
    sandbox.run(sandbox.command("mkfifo").arg("pipe")).succeeded();
    (open_writer(), File::open(sandbox.path("pipe")).unwrap())
}

fn a_slow_output_drops_exactly_and_visibly(judge: Judge) {
    for clock in ["", "clock_gettime"] {
        let sandbox = Sandbox::default();
        let mut command = sandbox.recorder(
            &format!("-o pipe --when-full drop {SMALL_BUFFERS}"),
            "open=ends-in-gap work=100000 close open=begins-in-gap say=wrote serve",
        );
        let (mut recorder, mut pipe) = fifo(&sandbox, || {
            sandbox.spawn(command.env("FXTRACE_CLOCK", clock).stdin(Stdio::piped()))
        });
        recorder.wait_for_text("wrote");
        let mut file = File::create(sandbox.path("t.fxt")).unwrap();
        let copy = std::thread::spawn(move || io::copy(&mut pipe, &mut file).unwrap());
        // Later spans must get through, and nest as they did.
        let mut later = 0;
        wait_for("the gap to close", || {
            io::Write::write_all(recorder.child.stdin.as_mut().unwrap(), b"instant=later\n")
                .unwrap();
            later += 1;
            fs::read(sandbox.path("t.fxt"))
                .unwrap()
                .windows(5)
                .any(|bytes| bytes == b"later")
                .then_some(())
        });
        recorder.finish().succeeded().said("events were dropped");
        copy.join().unwrap();

        let shape = judge.shape(sandbox.path("t.fxt"));
        assert!(shape.dropped > 0);
        assert_eq!(shape.events() + shape.dropped, 200_002 + later);
        assert_eq!(sandbox.summary().total().dropped as i64, shape.dropped);
        assert!(shape.count(&format!("later@{}", shape.count("begins-in-gap@0"))) > 0);
        // An inner span whose outer one was dropped moves up a level.
        shape.has_only(&[
            "ends-in-gap@0",
            "outer@1",
            "inner@2",
            "inner@1",
            "begins-in-gap@0",
            "later@1",
            "later@0",
        ]);
        assert!(fs::metadata(sandbox.path("pipe")).unwrap().file_type().is_fifo());
    }
}

fn a_waiting_program_loses_nothing_and_shows_its_waits(judge: Judge) {
    let sandbox = Sandbox::default();
    let (recorder, mut pipe) = fifo(&sandbox, || {
        sandbox.spawn(&mut sandbox.recorder(&format!("-o pipe {SMALL_BUFFERS}"), "work=30000"))
    });
    let (mut trace, mut piece) = (Vec::new(), [0; 64]);
    while let length @ 1.. = pipe.read(&mut piece).unwrap() {
        trace.extend(&piece[..length]);
    }
    recorder.finish().succeeded().said("waits for the trace buffer");
    fs::write(sandbox.path("t.fxt"), trace).unwrap();
    let shape = judge.shape(sandbox.path("t.fxt")).is(&[("outer@0", 30_000), ("inner@1", 30_000)]);
    assert_eq!(shape.notes[WAIT_SPAN], sandbox.summary().total().waits as i64);
}

#[test]
fn a_stalled_output_holds_a_waiting_program_only_briefly() {
    let sandbox = Sandbox::default();
    let mut command =
        sandbox.recorder(&format!("-o pipe {SMALL_BUFFERS}"), "work=100000 say=wrote");
    let (recorder, pipe) = fifo(&sandbox, || sandbox.spawn(&mut command));
    recorder.wait_for_text("wrote");
    let shape = shape::read(pipe);
    assert!(shape.dropped > 0 && shape.events() + shape.dropped == 200_000, "{shape:?}");
    recorder.finish().succeeded();
}

#[test]
fn standard_output_carries_only_the_trace() {
    let sandbox = Sandbox::default();
    let output = sandbox.recorder("-o -", "say=hello work=2").output().unwrap();
    shape::read(output.stdout.as_slice()).is(&[("outer@0", 2), ("inner@1", 2)]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).starts_with("hello\n")
    );
}

#[test]
fn devices_and_links_stay_what_they_are() {
    let sandbox = Sandbox::default();
    sandbox.record("-o /dev/null", "work=2").succeeded().said("to /dev/null");
    assert!(fs::metadata("/dev/null").unwrap().file_type().is_char_device());
    std::os::unix::fs::symlink("real.fxt", sandbox.path("link.fxt")).unwrap();
    sandbox.record("-o link.fxt", "work=2").succeeded();
    assert!(sandbox.path("link.fxt").is_symlink());
    assert_eq!(Judge::Reader.shape(sandbox.path("real.fxt")).events(), 4);
}

#[test]
fn a_dead_receiver_and_a_write_error_have_their_own_messages() {
    let sandbox = Sandbox::default();
    let (recorder, pipe) = fifo(&sandbox, || {
        sandbox.spawn(sandbox.recorder("-o pipe", "serve").stdin(Stdio::piped()))
    });
    drop(pipe);
    recorder.wait_for_text("the receiver closed its end; the command runs on untraced");
    recorder.finish().exited_with(1);
    sandbox
        .record("-o /dev/full", "work=1")
        .exited_with(1)
        .said("cannot write the trace: No space left on device");
}

fn max_size_ends_the_recording_cleanly(judge: Judge) {
    let sandbox = Sandbox::default();
    sandbox
        .record("-o t.fxt --max-size 100KB", "work=100000 say=finished")
        .succeeded()
        .said("--max-size")
        .said("finished");
    assert!((95_000..=100_000).contains(&fs::metadata(sandbox.path("t.fxt")).unwrap().len()));
    assert_eq!(
        judge.shape(sandbox.path("t.fxt")).events() as u64,
        sandbox.summary().total().events
    );
}

fn a_write_error_leaves_a_file_that_loads(judge: Judge) {
    for name in ["t.fxt", "t.fxt.gz"] {
        // Only the manager gets the limit.
        let sandbox = Sandbox::default();
        let mut limited = sandbox.command("sh");
        let manager = sandbox.spawn(
            limited
                .args(["-c", r#"ulimit -f 6000; exec "$0" manager"#])
                .arg(program("trace-under-test")),
        );
        manager.wait_for_text("listening");
        sandbox
            .record(&format!("-o {name}"), "work=2000000")
            .exited_with(1)
            .said("File too large")
            .said("could not be written");
        assert!(judge.shape(sandbox.path(name)).events() > 0);
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn recording_stops_before_the_disk_is_full() {
    let sandbox = Sandbox::default();
    let script = r#"mkdir disk; mount -t tmpfs -o size=8m none disk; "$0" record -o disk/t.fxt -- "$1" work=1000000
        echo status $?; cp disk/t.fxt .; echo room > disk/more && cat disk/more"#;
    let mut command = sandbox.command("unshare");
    command
        .args(["--mount", "sh", "-c", script])
        .arg(program("trace-under-test"))
        .arg(program("scripted"));
    sandbox.run(&mut command).succeeded().said("the disk is almost full").said("status 1\nroom");
    assert!(Judge::Reader.shape(sandbox.path("t.fxt")).events() > 0);
}

fn gzip_is_chosen_by_name(judge: Judge) {
    let sandbox = Sandbox::default();
    sandbox.record("-o t.fxt.gz", "work=50000").succeeded();
    judge.shape(sandbox.path("t.fxt.gz")).is(&[("outer@0", 50_000), ("inner@1", 50_000)]);
    assert!(
        fs::metadata(sandbox.path("t.fxt.gz")).unwrap().len() < sandbox.summary().total().bytes / 2
    );
}
