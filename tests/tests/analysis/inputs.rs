//! Files as they come: gzipped, piped, damaged, foreign, and with awkward names.

use crate::script::{Script, number, text};
use crate::{HOSTILE_NAME, json, numbers, refused, span};
use flate2::{Compression, write::GzEncoder};
use fxtrace_format::conventions::{BLOB_DATA_ARGUMENT, BLOB_OFFSET_ARGUMENT, BLOB_SIZE_ARGUMENT};
use fxtrace_format::record::{Argument, EventKind, Value};
use fxtrace_format::stacks::{Frame, Module, Sample};
use fxtrace_tests::{Sandbox, program};
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

const EVERY_COMMAND: [&str; 11] = [
    "check {}",
    "dump {}",
    "report {}",
    "report {} --slowest 2",
    "cut {} --from 0s -o out",
    "merge {} -o out",
    "convert {} --to json -o out",
    "convert {} --to folded -o out",
    "convert {} --to svg -o out",
    "convert {} --to pprof -o out",
    "convert {} --to parquet -o tables",
];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn shell(sandbox: &Sandbox, script: &str) -> fxtrace_tests::Outcome {
    sandbox
        .run(sandbox.command("sh").args(["-c", script]).env("TRACE", program("trace-under-test")))
}

fn many_spans(count: u64) -> Script {
    let mut script = Script::new();
    (0..count).for_each(|at| _ = script.span(at * 10..at * 10 + 5, "step"));
    script
}

#[test]
fn check_counts_and_dump_prints() {
    let sandbox = Script::new().add_requests().sandbox();
    let census = json(&sandbox, "check t.fxt");
    assert_eq!(numbers(&census, ["events", "samples", "damaged_places"]), [122, 20, 0]);
    assert_eq!(numbers(&census["kinds"], ["begin", "flow-end", "scheduling"]), [31, 10, 21]);
    assert_eq!(census["bytes"], fs::metadata(sandbox.path("t.fxt")).unwrap().len());
    let dump = sandbox.run(&mut sandbox.trace("dump t.fxt")).succeeded();
    assert_eq!(dump.stdout.lines().count() as u64, census["records"].as_u64().unwrap() + 20);
    dump.said(r#"begin         0.003000000 10/10 "http" "request" id=3"#)
        .said(r#"cpu=0 "main" (main.rs:1) > "query" (main.rs:2)"#);
}

#[test]
fn dump_prints_what_is_known_of_each_frame() {
    let module = Arc::new(Module { path: "/lib/libz.so".to_owned(), ..Module::default() });
    let frames = [
        Frame { function: "main".to_owned(), file: "a\nb.c".to_owned(), ..Frame::default() },
        Frame { module, address: 0x2f0, ..Frame::default() },
    ];
    let (mut script, stack) = (Script::new(), frames.map(Arc::new).into());
    script.writer.write_sample(&Sample {
        time_ns: 1,
        pid: 10,
        tid: 10,
        stack,
        ..Sample::default()
    });
    let sandbox = script.sandbox();
    let dump = sandbox.run(&mut sandbox.trace("dump t.fxt")).succeeded().stdout;
    assert!(dump.trim_end().ends_with(r#""main" (a\nb.c) > "libz.so+0x2f0""#), "{dump}");
}

#[test]
fn gzip_and_pipes_give_the_same_answers() {
    let sandbox = Script::new().add_requests().sandbox();
    let plain = fs::read(sandbox.path("t.fxt")).unwrap();
    let (first, second) = plain.split_at(plain.len() / 2 + 3);
    fs::write(sandbox.path("two members"), [gzip(first), gzip(second)].concat()).unwrap();
    for command in ["check", "dump", "report --span request", "convert --to folded --spans -o -"] {
        let expected = shell(&sandbox, &format!("$TRACE {command} t.fxt")).succeeded().stdout;
        for source in
            ["$TRACE {} 'two members'", "$TRACE {} - <t.fxt", "cat 'two members' | $TRACE {} -"]
        {
            assert_eq!(
                shell(&sandbox, &source.replace("{}", command)).succeeded().stdout,
                expected
            );
        }
    }
}

#[test]
fn damage_leaves_everything_before_it() {
    let (sandbox, whole) = (Sandbox::default(), many_spans(1000).bytes());
    let offset = whole.len() - 100 * 32;
    let zeroed = [&whole[..offset], &[0; 8], &whole[offset..]].concat();
    for (damaged, cause) in [
        (&whole[..offset + 11], "the last record is cut short"),
        (&zeroed, "a record has a length of zero"),
    ] {
        fs::write(sandbox.path("t.fxt"), damaged).unwrap();
        assert_eq!(span(&json(&sandbox, "report t.fxt"), "step")["count"], 900);
        for command in EVERY_COMMAND {
            let outcome = sandbox.run(&mut sandbox.trace(&command.replace("{}", "t.fxt")));
            outcome
                .exited_with(command.starts_with("check").into())
                .said(&format!("damage at byte {offset}: {cause}"));
        }
    }
    let packed = gzip(&whole);
    fs::write(sandbox.path("t.gz"), &packed[..packed.len() * 3 / 4]).unwrap();
    let report = json(&sandbox, "report t.gz");
    assert!((500..1000).contains(&span(&report, "step")["count"].as_u64().unwrap()));
    assert!(report["trace"]["damage"][0]["cause"].as_str().unwrap().contains("gzip"));
}

#[test]
fn scrambled_traces_never_crash_a_command() {
    let (sandbox, whole) = (Sandbox::default(), Script::new().add_requests().bytes());
    let mut state = 1u64;
    for round in 0..12 {
        let mut bytes = whole.clone();
        for _ in 0..60 {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            // The top of a word holds references and the high bits of times, but no length.
            let word = 30 + (state >> 33) as usize % (bytes.len() / 8 - 30);
            bytes[word * 8 + [7, 2, 4][round % 3]] =
                if round % 2 == 0 { 0xff } else { (state >> 20) as u8 };
        }
        fs::write(sandbox.path("t.fxt"), bytes).unwrap();
        for command in
            EVERY_COMMAND.into_iter().chain(["merge {} {} -o out", "report {} --slowest 50"])
        {
            let outcome = sandbox.run(&mut sandbox.trace(&command.replace("{}", "t.fxt")));
            assert!(
                matches!(outcome.status.code(), Some(0 | 1)),
                "round {round}, {command}: {}",
                outcome.stderr
            );
        }
    }
}

#[test]
fn other_files_are_named_and_nothing_is_lost() {
    let sandbox = Sandbox::default();
    fs::write(sandbox.path("out"), "earlier").unwrap();
    let cases: [(&[u8], &str); 4] = [
        (b"", "x is empty"),
        (b"{\"traceEvents\": []}", "x is not an FXT trace: it looks like JSON"),
        (&gzip(b"PERFILE2........"), "it is a perf.data file"),
        (b"hello", "x is not an FXT trace"),
    ];
    for (contents, message) in cases {
        fs::write(sandbox.path("x"), contents).unwrap();
        for command in
            EVERY_COMMAND.into_iter().chain(["open {} --no-browser", "dump {} --blobs blobs"])
        {
            refused(&sandbox, &command.replace("{}", "x"), message);
        }
    }
    sandbox
        .run(&mut sandbox.trace("report missing.fxt"))
        .said("cannot read missing.fxt: No such file");
    assert_eq!(fs::read_to_string(sandbox.path("out")).unwrap(), "earlier");
    assert!(!sandbox.path("tables").exists() && !sandbox.path("blobs").exists());
}

#[test]
fn outputs_are_private_and_never_replace_an_input() {
    let sandbox = Script::new().add_requests().sandbox();
    let original = fs::read(sandbox.path("t.fxt")).unwrap();
    std::os::unix::fs::symlink("t.fxt", sandbox.path("link")).unwrap();
    for line in
        ["cut t.fxt --to 1s -o ./t.fxt", "merge t.fxt -o link", "convert link --to svg -o t.fxt"]
    {
        refused(&sandbox, line, "is an input too");
    }
    assert_eq!(fs::read(sandbox.path("t.fxt")).unwrap(), original);
    sandbox.run(&mut sandbox.trace("convert t.fxt --to svg")).succeeded().said("wrote t.svg");
    assert_eq!(fs::metadata(sandbox.path("t.svg")).unwrap().permissions().mode() & 0o777, 0o600);
    refused(&sandbox, "convert t.fxt --to svg", "t.svg exists");
    refused(&sandbox, "merge t.fxt -o /dev/full", "No space left");
}

#[test]
fn an_output_replaces_what_its_link_points_to_and_is_compressed_by_its_name() {
    let sandbox = Script::new().add_requests().sandbox();
    std::os::unix::fs::symlink("target", sandbox.path("link.GZ")).unwrap();
    for _ in 0..2 {
        sandbox.run(&mut sandbox.trace("merge t.fxt -o link.GZ")).succeeded();
        assert!(sandbox.path("link.GZ").is_symlink());
        assert!(fs::read(sandbox.path("target")).unwrap().starts_with(&[0x1f, 0x8b]));
    }
    sandbox.run(&mut sandbox.trace("merge t.fxt -o folder/")).exited_with(1);
    assert!(!sandbox.path("folder").exists() && !sandbox.path("target.partial").exists());
}

#[test]
fn head_ends_every_command_quietly() {
    let mut script = many_spans(20_000);
    (0..20_000).for_each(|at| {
        _ = script.span(1_000_000 + at * 2..1_000_001 + at * 2, &format!("name {at}"))
    });
    let sandbox = script.sandbox();
    for command in [
        "dump",
        "report --json",
        "report --top 99999",
        "convert --to json -o -",
        "convert --to folded -o -",
        "merge -o -",
    ] {
        let outcome =
            shell(&sandbox, &format!("($TRACE {command} t.fxt; echo $? >&2) | head -c 1"));
        assert_eq!(outcome.stderr, "0\n", "{command}");
    }
}

#[test]
fn names_cannot_command_a_terminal() {
    let mut script = Script::new();
    script.writer.name_process(10, HOSTILE_NAME.as_bytes());
    script
        .event(EventKind::Begin, 0, HOSTILE_NAME, 0, &[text(HOSTILE_NAME, HOSTILE_NAME)])
        .span(1..400, HOSTILE_NAME)
        .end(500);
    script
        .event(EventKind::Counter, 600, HOSTILE_NAME, 0, &[number(HOSTILE_NAME, 1)])
        .samples(10..300, &[HOSTILE_NAME]);
    let sandbox = script.sandbox();
    for line in [
        "dump t.fxt",
        "report t.fxt",
        "report t.fxt --slowest 1",
        "report t.fxt --slowest 1 --json",
        "report t.fxt --against t.fxt",
        "report t.fxt --span other",
        "cut t.fxt --process other -o out",
        "convert t.fxt --to json -o -",
        "convert t.fxt --to folded -o -",
        "convert t.fxt --to svg -o -",
    ] {
        let outcome = sandbox.run(&mut sandbox.trace(line)).said("alert(1)");
        let printed = outcome.stdout + &outcome.stderr;
        assert!(
            !printed.contains(|c: char| c.is_control() && c != '\n') && !printed.contains("c\nd"),
            "{line}: {printed:?}"
        );
    }
    assert_eq!(span(&json(&sandbox, "report t.fxt"), HOSTILE_NAME)["count"], 2);
}

#[test]
fn blobs_are_saved_whole_inside_their_folder() {
    let payload: Vec<u8> = (0..100_000u32).map(|index| (index % 251) as u8).collect();
    let mut script = Script::new();
    for (name, lost_piece) in [("../shader", None), ("broken", Some(2))] {
        for (index, piece) in
            payload.chunks(30_000).enumerate().filter(|(index, _)| Some(*index) != lost_piece)
        {
            let data = Argument::new(BLOB_DATA_ARGUMENT, Value::Blob(piece));
            let (offset, size) = (
                number(BLOB_OFFSET_ARGUMENT, index as u64 * 30_000),
                number(BLOB_SIZE_ARGUMENT, 100_000),
            );
            script.event(EventKind::Instant, 1, name, 0, &[data, offset, size]);
        }
    }
    let sandbox = script.sandbox();
    sandbox
        .run(&mut sandbox.trace("dump t.fxt --blobs saved"))
        .succeeded()
        .said("0002-broken  60000 of 100000 bytes");
    assert_eq!(fs::read(sandbox.path("saved/0001-.._shader")).unwrap(), payload);
    refused(&sandbox, "dump t.fxt --blobs saved", "exists");
}

#[test]
#[ignore = "needs script from util-linux"]
fn long_work_shows_progress_on_a_terminal() {
    let sandbox = many_spans(100).sandbox();
    // The input goes on until the progress is on the screen. The pattern must not match this command,
    // which `script` writes there too.
    let feed = "(cat t.fxt; until grep -qs 'readin[g]' screen; do head -c 8 t.fxt; sleep 0.05; done) | $TRACE check -";
    let mut terminal = sandbox.command("script");
    terminal
        .args(["-qfec", feed, "screen"])
        .env("TRACE", program("trace-under-test"))
        .env("TERM", "xterm");
    sandbox.run(&mut terminal).succeeded().said("reading standard input").said("valid:");
}
