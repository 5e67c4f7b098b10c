//! Different functions have different names, and the copies of one function have one name.

use crate::lab::{built, callers, functions};
use crate::support::Lab;

#[test]
#[ignore = "needs perf and gcc"]
fn static_functions_get_their_files_and_c_names_stay_as_they_are() {
    for flags in ["-g", "-g -flto", "-g0"] {
        let sandbox = built(&format!("gcc -O2 {flags} same-names.c same-names-too.c -o program"));
        let (profile, _) = sandbox.record("--sample -- ./program");
        profile.assert_stacks(&["main", "f"]);
        profile.assert_stacks(&["main", "Ss"]);
        if !flags.contains("lto") {
            profile.assert_stacks(&["main", "recurse", "recurse", "helper (same-names.c)"]);
            profile.assert_stacks(&["main", "other_file", "helper (same-names-too.c)"]);
        }
        if flags != "-g0" {
            assert_eq!(functions(&profile, "helper").len(), 4, "{profile}");
            assert_eq!(functions(&profile, "in_header"), ["in_header"]);
            assert_eq!(callers(&profile, "in_header"), ["main", "other_file"]);
        }
    }
}

#[test]
#[ignore = "needs perf and g++"]
fn cpp_methods_and_lambdas_get_their_scopes() {
    let (profile, _) = built("g++ -O2 -g scopes.cc -o program").record("--sample -- ./program");
    for (part, count) in [
        ("(anonymous namespace)::Parser::run", 1),
        ("(anonymous namespace)::Writer::run", 1),
        ("(anonymous namespace)::Reader::run", 1),
        ("::operator()", 3),
        ("load()::{lambda", 1),
    ] {
        let found = functions(&profile, part).into_iter().filter(|name| !name.contains("call<"));
        assert_eq!(found.count(), count, "{part} in {profile}");
    }
}

#[test]
#[ignore = "needs perf"]
fn inlined_rust_functions_get_their_files() {
    let build = "mkdir src; mv *.rs src; rustc -O --edition 2024 src/inlined.rs -C";
    let sandbox = built(&format!("{build} debuginfo=line-tables-only"));
    let (profile, _) = sandbox.record("--sample -- ./inlined");
    let expected =
        ["poll (src/inlined.rs)", "poll (src/inlined.rs:21)", "poll (src/inlined_too.rs)"];
    assert_eq!(functions(&profile, "poll ("), expected, "{profile}");
}

#[test]
#[ignore = "needs perf, clang and lld"]
fn folded_code_says_that_it_has_several_names() {
    for debug in ["-g", "-g0"] {
        let flags = "-O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all";
        let sandbox = built(&format!("clang {flags} {debug} folded.c -o program"));
        let (profile, _) = sandbox.record("--sample -- ./program");
        profile.assert_stacks(&["main", "really_hot [or never_called]"]);
    }
}

#[test]
#[ignore = "needs perf, gcc and lld"]
fn time_in_the_plt_goes_to_its_stub() {
    for flags in ["", "-Wl,-z,now,-z,ibtplt", "-fuse-ld=lld"] {
        let sandbox = built(&format!(
            "gcc -O2 -DLIBRARY -shared -fPIC plt.c -o libtiny.so; \
             gcc -O2 -g {flags} plt.c -L. -ltiny -Wl,-rpath,$PWD -o program"
        ));
        let (profile, _) = sandbox.record("--sample=4999 -- ./program");
        assert_eq!(callers(&profile, "tiny@plt"), ["main"], "{profile}");
        for section in ["_init", "_fini"] {
            assert!(profile.through(&["main", section]).is_empty(), "{profile}");
        }
    }
}
