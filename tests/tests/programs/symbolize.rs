//! `trace symbolize` names the frames of stripped binaries after the recording.

use crate::lab::{NESTED, built, functions, run};
use crate::support::Lab;
use fxtrace_tests::{Perfetto, Sandbox};

/// Records a stripped program into `out.fxt`, and deletes the program. `kept/` has its debug file.
fn recorded(flags: &str, before_stripping: &str) -> Sandbox {
    let sandbox = built(&format!(
        "gcc -O2 -g {flags} nested.c -o program; mkdir kept; {before_stripping}; \
         objcopy --only-keep-debug program p.debug; strip program; \
         objcopy --add-gnu-debuglink=p.debug program; mv p.debug kept"
    ));
    let (profile, _) = sandbox.record("--sample -- ./program");
    assert_eq!(functions(&profile, "middle"), [""; 0]);
    run(&sandbox, "rm program");
    sandbox
}

#[track_caller]
fn assert_named(sandbox: &Sandbox) {
    let (before, after) = (sandbox.profile("out.fxt"), sandbox.profile("named.fxt"));
    after.assert_stacks(&NESTED);
    assert_eq!(before.samples.len(), after.samples.len());
    let mix =
        after.through(&["mix"])[0].stack.iter().find(|frame| frame.function == "mix").unwrap();
    assert!(mix.file.ends_with("nested.c") && mix.line == 4, "{mix:?}");
}

#[test]
#[ignore = "needs perf, gcc and binutils"]
fn a_debug_file_is_found_by_its_build_id_or_its_link() {
    for (flags, then) in [
        ("-Wl,--build-id", "mkdir kept/deep; mv kept/p.debug 'kept/deep/any name'"),
        ("-Wl,--build-id=none", "true"),
    ] {
        let sandbox = recorded(flags, "true");
        let script = format!("{then}; \"$TRACE\" symbolize out.fxt --debug-dir kept -o named.fxt");
        run(&sandbox, &script).said("named the frames of");
        assert_named(&sandbox);
    }
}

#[test]
#[ignore = "needs perf, gcc, binutils and Perfetto"]
fn perfetto_shows_the_new_names() {
    let sandbox = recorded("", "true");
    run(&sandbox, "\"$TRACE\" symbolize out.fxt --debug-dir kept -o named.fxt");
    let [samples, frames] = Perfetto::new(sandbox.path("named.fxt")).numbers([
        "select count(*) from perf_sample",
        "select count(distinct name) from stack_profile_frame where name in ('middle', 'mix')",
    ]);
    assert_eq!((samples as usize, frames), (sandbox.profile("out.fxt").samples.len(), 2));
}

#[test]
#[ignore = "needs perf, gcc and binutils"]
fn another_builds_debug_file_gives_no_names_and_bad_input_is_refused() {
    let sandbox = recorded("", "true");
    let script = "gcc -O1 -g nested.c -o kept/p.debug; \"$TRACE\" symbolize out.fxt --debug-dir kept -o named.fxt";
    run(&sandbox, script).said("found no debug file for");
    assert_eq!(functions(&sandbox.profile("named.fxt"), "middle"), [""; 0]);

    let refused =
        |line| sandbox.run(sandbox.trace(line).env_remove("DEBUGINFOD_URLS")).exited_with(1);
    refused("symbolize out.fxt --debug-dir nowhere -o x.fxt").said("--debug-dir nowhere");
    refused("symbolize out.fxt -o out.fxt");
    assert!(!sandbox.profile("out.fxt").samples.is_empty());
}

/// debuginfod listens on every interface, so it runs in a network namespace that has only loopback.
#[test]
#[ignore = "needs root, gcc, binutils, dwz, iproute2, curl and debuginfod"]
fn debuginfod_serves_debug_files_to_symbolize_and_is_never_asked_by_record() {
    let sandbox =
        recorded("", "cp program other; dwz -m kept/common -M /gone/common program other");
    let script = r#"
        ip link set lo up
        unset http_proxy HTTP_PROXY all_proxy ALL_PROXY
        server=http://127.0.0.1:8002
        export DEBUGINFOD_CACHE_PATH=$PWD/cache
        DEBUGINFOD_URLS=$server "$TRACE" symbolize out.fxt -o named.fxt 2>unreachable.txt
        debuginfod -p 8002 -d :memory: -F kept 2>server.txt &
        pid=$!
        trap "kill $pid" EXIT
        until curl -s $server/metrics | grep -q '^found_debuginfo_total.* 2$'; do kill -0 $pid; sleep 0.1; done
        strip other
        DEBUGINFOD_URLS=$server "$TRACE" record --sample -o other.fxt -- ./other
        if grep /buildid/ server.txt; then exit 1; fi
        DEBUGINFOD_URLS=" $server/ " "$TRACE" symbolize out.fxt -o named.fxt
    "#;
    std::fs::write(sandbox.path("script"), script).unwrap();
    run(&sandbox, "unshare --net sh -e script");
    assert_named(&sandbox);
    let unreachable = std::fs::read_to_string(sandbox.path("unreachable.txt")).unwrap();
    assert!(unreachable.contains("/program: debuginfod: "), "{unreachable}");
}
