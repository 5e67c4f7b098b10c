//! C and C++, against a library that was installed as a user would.

use crate::cargo::{build, building, source};
use crate::recorded::{FILE, Recorded};
use fxtrace_format::conventions::ALERT_SCOPE;
use fxtrace_format::record::EventKind;
use fxtrace_tests::Sandbox;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const WARNINGS: &str = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror";
const SHARED: &str = "-I\"$PREFIX/include\" -L\"$PREFIX/lib\" -lfxtrace -Wl,-rpath,\"$PREFIX/lib\"";
/// This library is built without LTO, to save time, so the linker must drop what C never uses.
const ARCHIVE: &str =
    "-I\"$PREFIX/include\" \"$PREFIX/lib/libfxtrace.a\" -ldl -lm -Wl,--gc-sections";
const BY_PKG_CONFIG: [&str; 2] = [
    "$(pkg-config --cflags --libs fxtrace) -Wl,-rpath,\"$PREFIX/lib\"",
    "-static $(pkg-config --static --cflags --libs fxtrace)",
];

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdk-prefix");
    let mut install = Command::new(source("provider-sdk/c/install.sh"));
    building(install.arg(&prefix).env("CARGO_PROFILE_RELEASE_LTO", "false"), |_| ());
    prefix
});

/// Compiles `file` of the repository to `output` in the sandbox.
fn compile(sandbox: &Sandbox, compiler: &str, file: &str, options: &str, output: &str) -> Command {
    let script = format!("{compiler} {WARNINGS} -pthread \"$0\" {options} -o {output}");
    let mut shell = sandbox.command("sh");
    shell.args(["-c", &script]).arg(source(file)).env("PREFIX", &*PREFIX);
    sandbox.run(shell.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))).succeeded();
    sandbox.command(sandbox.path(output))
}

/// Compiles a C file with the static library.
pub fn compile_static(sandbox: &Sandbox, file: &str, output: &str) {
    compile(sandbox, "cc -std=c11 -O1", file, ARCHIVE, output);
}

fn record(compiler: &str, file: &str, options: &str, arguments: &[&str]) -> Recorded {
    let sandbox = Sandbox::default();
    let mut program = compile(&sandbox, compiler, file, options, "program");
    Recorded::command(sandbox, program.args(arguments), "--categories=-off")
}

#[test]
fn the_c_example_is_recorded_through_either_library() {
    assert_records_the_c_example([SHARED, ARCHIVE]);
}

#[test]
#[ignore = "needs pkg-config and a static glibc"]
fn pkg_config_gives_either_library() {
    assert_records_the_c_example(BY_PKG_CONFIG);
}

fn assert_records_the_c_example(libraries: [&str; 2]) {
    for library in libraries {
        let file = "provider-sdk/c/examples/word_count.c";
        let trace = record("cc -std=c99 -O2", file, library, &["one two", ""]);
        assert_eq!(trace.one("all lines").fields(), "lines=I32(2) words=U32(2)");
        assert_eq!(trace.all("count")[0].fields(), r#"text="one two""#);
        assert_eq!(trace.one("empty line").inside.as_deref(), Some("count"));
    }
}

#[test]
#[ignore = "needs a C++ compiler and Perfetto"]
fn the_cpp_example_is_recorded() {
    let trace = record("c++ -std=c++11 -O2", "provider-sdk/c/examples/pipeline.cpp", SHARED, &[]);
    let mut jobs = trace.all("compress");
    jobs.sort_by_key(|job| trace.thread_name(job));
    assert_eq!(jobs[1].fields(), r#"bytes=U64(2000) file="part-1""#);
    assert_eq!((trace.thread_name(jobs[2]), jobs[2].end_ns.is_some()), ("worker 2", true));
    assert_eq!(trace.thread_name(trace.one("failed")), "errors");
    assert_eq!(trace.perfetto().numbers(["select count(*) from flow"]), [3]);
}

#[test]
fn every_event_and_argument_type_is_recorded() {
    assert_records_every_event(&["cc -std=c99"]);
}

#[test]
#[ignore = "needs GCC and Clang for C and C++"]
fn other_compilers_record_every_event() {
    assert_records_every_event(&[
        "gcc -std=c11 -O2",
        "clang -std=c11 -O2",
        "g++ -xc++ -O2",
        "clang++ -xc++",
    ]);
}

fn assert_records_every_event(compilers: &[&str]) {
    for compiler in compilers {
        let trace = record(compiler, "tests/fixtures/sdk/c/every_event.c", SHARED, &[]);
        assert_eq!(trace.stdout, "on=1 off=0 evaluated=0\n");
        let expected = "a=Null b=I32(-1) c=U32(2) d=I64(-3) e=U64(18446744073709551615) \
            f=Double(0.5) g=\"text\" h=\"cu\" i=Pointer(16) j=Koid(7) k=Bool(true) l=Blob([1, 2]) m=Null";
        assert_eq!(trace.one("typed").fields(), expected);
        assert_eq!(trace.one("typed").inside.as_deref(), Some("scope"));
        assert_eq!(trace.one("after the scope").inside, None);
        assert_eq!(trace.one("ended twice").inside.as_deref(), Some("outer"));
        assert_eq!(trace.one("still inside").inside.as_deref(), Some("outer"));
        assert!(["first", "second", "third"].iter().all(|name| trace.one(name).end_ns.is_some()));
        assert_eq!(trace.one("too many").arguments.len(), 15);

        let counter = trace.one("counter");
        assert_eq!((counter.kind, &*counter.fields()), (EventKind::Counter, "n=I32(4)"));
        assert_eq!(trace.one("alert").detail, ALERT_SCOPE);
        let flows: Vec<_> = trace.all("flow").iter().map(|it| (it.kind, it.detail)).collect();
        let id = trace.async_span("async").detail;
        let kinds = [EventKind::FlowBegin, EventKind::FlowStep, EventKind::FlowEnd];
        assert_eq!(flows, kinds.map(|kind| (kind, id)));
        assert_eq!(trace.async_span("async").fields(), "status=I32(200)");
        assert_eq!(trace.one("async").kind, EventKind::AsyncInstant);
        assert_eq!(trace.thread_name(trace.one("on a track")), "device");
        assert_eq!(trace.one("interrupt").inside.as_deref(), Some("on a track"));
        assert_eq!(trace.thread_name(trace.one("scope")), "the main thread");
        assert_ne!(trace.one("forked").thread.pid, trace.one("scope").thread.pid);

        let sandbox = &trace.sandbox;
        sandbox.run(&mut sandbox.trace(&format!("dump {FILE} --blobs saved"))).succeeded();
        let saved = std::fs::read_dir(sandbox.path("saved")).unwrap().next().unwrap().unwrap();
        assert!(std::fs::read(saved.path()).unwrap() == [b'x'; 100_000]);
    }
}

#[test]
fn a_disabled_program_needs_no_library() {
    let sandbox = Sandbox::default();
    let options = "-DFXTRACE_DISABLED -I\"$PREFIX/include\"";
    let mut program = compile(&sandbox, "cc", "tests/fixtures/sdk/c/every_event.c", options, "off");
    sandbox.run(&mut program).succeeded().said("on=0 off=0 evaluated=0");
}

#[test]
#[ignore = "needs time for release builds"]
fn rust_and_c_are_one_provider_and_nest() {
    let sandbox = Sandbox::default();
    let built = build("-p fxtrace-mixed-example", "", "release/mixed", sandbox.path("mixed"));
    let command = sandbox.command(built);
    let trace = Recorded::command(sandbox, &command, "");
    let (play, decode, shown) = (trace.one("play"), trace.one("decode"), trace.all("show"));
    assert_eq!((decode.provider, decode.inside.as_deref()), (play.provider, Some("play")));
    assert_eq!(
        shown.iter().map(|it| it.inside.as_deref()).collect::<Vec<_>>(),
        [Some("decode"); 2]
    );
}

/// Compiles two C plugins that differ only in their names, so that their sites share addresses.
fn compile_plugins(sandbox: &Sandbox) {
    for name in ["alpha", "omega"] {
        let options = format!("-shared -fPIC -DNAME='\"{name}\"' {SHARED}");
        compile(sandbox, "cc", "tests/fixtures/sdk/c/plugin.c", &options, &format!("{name}.so"));
    }
}

/// A host that runs these plugins in turn. `rust.so` has its own SDK, and the C plugins share one.
fn plugin_host(plugins: &str) -> (Sandbox, Command) {
    let sandbox = Sandbox::default();
    compile_plugins(&sandbox);
    let rust = "-p sdk-programs --example plugin";
    build(rust, "", "release/examples/libplugin.so", sandbox.path("rust.so"));
    let mut host = compile(&sandbox, "cc", "tests/fixtures/sdk/c/host.c", "-ldl", "host");
    host.args(plugins.split(' '));
    (sandbox, host)
}

#[test]
fn two_copies_of_the_sdk_are_one_process() {
    let (mut sandbox, host) = plugin_host("./alpha.so ./rust.so");
    // The manager sometimes hears of the exit before it has read the second copy.
    for _ in 0..30 {
        let trace = Recorded::command(sandbox, &host, "");
        let (first, second) = (trace.one("alpha"), trace.one("rust"));
        assert_ne!(first.provider, second.provider);
        assert_eq!(first.thread.pid, second.thread.pid);
        sandbox = trace.sandbox;
    }
}

#[test]
fn names_stay_right_after_plugins_are_unloaded() {
    let (sandbox, host) = plugin_host("./alpha.so ./omega.so ./rust.so ./alpha.so ./rust.so");
    let trace = Recorded::command(sandbox, &host, "");
    assert!(trace.stdout.starts_with("./alpha.so unloaded\n./omega.so unloaded\n"));
    for (name, calls) in [("alpha", 2), ("omega", 1), ("rust", 2)] {
        let spans = trace.all(name);
        assert_eq!(spans.len(), calls, "{name}");
        assert!(spans.iter().all(|it| it.category == name && it.arguments.contains_key(name)));
    }
}

#[test]
#[ignore = "needs time for release builds"]
fn a_rust_program_lends_its_sdk_to_a_c_plugin() {
    let sandbox = Sandbox::default();
    compile_plugins(&sandbox);
    let line =
        "-p sdk-programs --example host -- -C link-arg=-Wl,--export-dynamic-symbol=fxtrace_*";
    let command = sandbox.command(build(line, "", "release/examples/host", sandbox.path("host")));
    let trace = Recorded::command(sandbox, &command, "");
    let (host, plugin) = (trace.one("host"), trace.one("alpha"));
    assert_eq!((plugin.provider, plugin.inside.as_deref()), (host.provider, Some("host")));
}
