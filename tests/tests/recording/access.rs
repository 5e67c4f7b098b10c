//! Users, containers and the system's manager.

use crate::shape::Judge;
use crate::stage::{Stage, await_providers, interrupt};
use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_ipc::procfs;
use fxtrace_manager::protocol::Listing;
use fxtrace_tests::{Sandbox, program};
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const ALICE: u32 = 61001;
const BOB: u32 = 61002;
const TRACERS: u32 = 61003;

/// A sandbox that every user can work in, with copies of the binaries, whose own folder may be private.
fn shared_sandbox() -> Sandbox {
    let sandbox = Sandbox::default();
    fs::set_permissions(sandbox.path("."), Permissions::from_mode(0o777)).unwrap();
    // Not `fs::copy`: a child that another test forks would keep the file open for writing.
    sandbox
        .run(sandbox.command("cp").args([
            program("trace-under-test"),
            program("scripted"),
            ".".into(),
        ]))
        .succeeded();
    sandbox
}

fn as_user(sandbox: &Sandbox, uid: u32, group: u32, line: &str) -> Command {
    let mut command = sandbox.command("setpriv");
    command
        .args([format!("--reuid={uid}"), format!("--regid={uid}"), format!("--groups={group}")])
        .args(line.split_whitespace());
    command
}

#[test]
fn the_sockets_are_private_and_a_folder_that_others_can_write_is_refused() {
    let sandbox = Sandbox::default();
    let manager = sandbox.manager();
    let mode = |name: &str| {
        fs::metadata(sandbox.runtime_dir().join(name)).unwrap().permissions().mode() & 0o777
    };
    assert_eq!([mode("."), mode("consumer.sock"), mode("provider.sock")], [0o700, 0o600, 0o600]);
    sandbox.run_trace("manager").exited_with(1).said("already running");

    let descriptors = fs::read_dir(format!("/proc/{}/fd", manager.child.id())).unwrap();
    let links = descriptors.filter_map(|entry| {
        fs::read_link(entry.unwrap().path()).ok()?.into_os_string().into_string().ok()
    });
    let unix_sockets = fs::read_to_string("/proc/net/unix").unwrap();
    for inode in links
        .filter_map(|link| Some(link.strip_prefix("socket:[")?.trim_end_matches(']').to_owned()))
    {
        assert!(
            unix_sockets.split_whitespace().any(|field| field == inode),
            "socket {inode} is not a Unix socket"
        );
    }

    fs::set_permissions(sandbox.runtime_dir(), Permissions::from_mode(0o777)).unwrap();
    sandbox.run_trace("list").exited_with(1).said("other users have access");
}

#[test]
#[ignore = "needs root, to act as other users"]
fn another_users_folder_and_manager_are_refused() {
    let sandbox = shared_sandbox();
    let recording = "./trace-under-test record -o t.fxt -- ./scripted work=1";
    let manager = sandbox.spawn(&mut as_user(&sandbox, ALICE, ALICE, "./trace-under-test manager"));
    manager.wait_for_text("listening");
    sandbox.run(&mut as_user(&sandbox, ALICE, ALICE, recording)).succeeded();
    assert_eq!(Judge::Reader.shape(sandbox.path("t.fxt")).events(), 2);
    let owned = format!("belongs to another user (uid {ALICE})");
    sandbox
        .run(&mut as_user(&sandbox, BOB, BOB, "./trace-under-test list"))
        .exited_with(1)
        .said(&owned);
    sandbox.run_trace("list").exited_with(1).said(&owned);

    let bobs = sandbox.serve(&mut as_user(&sandbox, BOB, BOB, "./scripted serve"));
    let doctor = format!("./trace-under-test doctor --pid {}", bobs.pid());
    sandbox
        .run(&mut as_user(&sandbox, ALICE, ALICE, &doctor))
        .exited_with(1)
        .said(&format!("runs as another user (uid {BOB})"));
}

#[test]
#[ignore = "needs root, to act as other users"]
fn a_system_manager_shows_each_user_their_own() {
    let sandbox = shared_sandbox();
    let manager = sandbox.spawn(&mut sandbox.trace(&format!("manager --system --group {TRACERS}")));
    manager.wait_for_text("listening");
    let mut services =
        [ALICE, BOB].map(|uid| sandbox.serve(&mut as_user(&sandbox, uid, uid, "./scripted serve")));
    await_providers(&sandbox.client(), 2);
    let seen_by = |uid, group| {
        let output = sandbox
            .run(&mut as_user(&sandbox, uid, group, "./trace-under-test list --json"))
            .succeeded()
            .stdout;
        let listing: Listing = serde_json::from_str(&output).unwrap();
        (
            listing.providers.iter().map(|it| it.uid).collect::<BTreeSet<_>>(),
            listing.recordings.len(),
        )
    };
    sandbox
        .run(&mut as_user(&sandbox, ALICE, ALICE, "./trace-under-test start mine -o alice.fxt"))
        .succeeded();
    assert_eq!(
        [seen_by(ALICE, ALICE), seen_by(BOB, BOB), seen_by(BOB, TRACERS)],
        [([ALICE].into(), 1), ([BOB].into(), 0), ([ALICE, BOB].into(), 0)]
    );
    services[0].run("instant=alice");
    services[1].run("instant=bob");
    sandbox
        .run(&mut as_user(&sandbox, BOB, TRACERS, "./trace-under-test stop mine"))
        .exited_with(1);
    sandbox.run(&mut as_user(&sandbox, ALICE, ALICE, "./trace-under-test stop mine")).succeeded();
    Judge::Reader.shape(sandbox.path("alice.fxt")).is(&[("alice@0", 1)]);
    sandbox
        .run(&mut as_user(&sandbox, BOB, BOB, "./trace-under-test manager --system"))
        .exited_with(1)
        .said("must run as root");
}

#[test]
#[ignore = "needs root, to act as other users"]
fn a_denied_profile_is_named_in_the_summary_and_in_the_file() {
    let sandbox = shared_sandbox();
    for mode in ["streaming", "circular"] {
        let ours = std::process::id();
        let line = format!(
            "./trace-under-test record --sample --pid {ours} -d 10ms --buffering-mode {mode} -o {mode}"
        );
        sandbox
            .run(&mut as_user(&sandbox, ALICE, ALICE, &line))
            .succeeded()
            .said("may not be profiled");
        let missing = sandbox.missing(mode);
        assert!(missing.iter().any(|it| it.cause.contains("may not be profiled")), "{missing:?}");
    }
}

#[test]
#[ignore = "needs root, to make pid namespaces"]
fn two_processes_that_are_both_pid_1_get_the_hosts_ids() {
    let sandbox = Sandbox::default();
    let _manager = sandbox.manager();
    let contained = || {
        sandbox.serve(
            sandbox
                .command("unshare")
                .args(["--pid", "--fork", "--kill-child"])
                .arg(program("scripted"))
                .arg("serve"),
        )
    };
    let mut services = [contained(), contained()];
    await_providers(&sandbox.client(), 2);
    let recorder = sandbox.attach("-o t.fxt");
    services.iter_mut().for_each(|service| service.run("instant=main parked-threads=2"));
    interrupt(recorder).succeeded();

    let (mut reader, mut threads) =
        (Reader::new(File::open(sandbox.path("t.fxt")).unwrap()), BTreeSet::new());
    while let Some(entry) = reader.next().unwrap() {
        if let Record::Event(event) = entry.record {
            threads.insert(entry.tables.thread(event.thread));
        }
    }
    assert_eq!(threads.len(), 6);
    for thread in threads {
        assert!(procfs::status(thread.pid as u32, "NSpid").unwrap().ends_with("\t1"));
        assert!(procfs::threads(thread.pid as u32).contains(&(thread.tid as u32)), "{thread:?}");
    }
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_systemd_units_verify() {
    let sandbox = Sandbox::default();
    for unit in [
        include_str!("../../../packaging/fxtrace.service"),
        include_str!("../../../packaging/always-on.service"),
    ] {
        // The unit is checked with a binary that exists here.
        let installed =
            unit.replace("/usr/local/bin/trace", program("trace-under-test").to_str().unwrap());
        fs::write(sandbox.path("fxtrace.service"), installed).unwrap();
        let outcome = sandbox
            .run(sandbox.command("systemd-analyze").args(["verify", "./fxtrace.service"]))
            .succeeded();
        assert!(!outcome.stderr.contains("fxtrace"), "{outcome:?}");
    }
}

#[test]
#[ignore = "needs root, to mount overlayfs as a container has"]
fn programs_are_followed_in_a_runtime_folder_on_overlayfs() {
    // The mount stays in a namespace of its own, so the test runs there as a script.
    const SCRIPT: &str = r#"
        mkdir layers run; mount -t tmpfs tmpfs layers; mkdir -m 700 layers/lower layers/upper layers/work
        mount -t overlay overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work run
        mkfifo steps
        "$scripted" say=ready serve <steps >said & exec 3>steps
        until grep -q ready said; do sleep 0.01; done
        "$trace" list
        "$trace" start all -o t.fxt 3>&-
        echo work=5 >&3
        echo exec=cat >&3
        while "$trace" list | grep -q scripted; do sleep 0.01; done
        "$trace" stop all
        while ls run/pages | grep -q -- -; do "$trace" list; sleep 0.01; done"#;
    let sandbox = Sandbox::default();
    let mut shell = sandbox.command("unshare");
    shell.args(["--mount", "sh", "-ec", SCRIPT]);
    shell.env("trace", program("trace-under-test")).env("scripted", program("scripted"));
    sandbox.run(&mut shell).succeeded().said("scripted (pid");
    assert_eq!(Judge::Reader.shape(sandbox.path("t.fxt")).events(), 10);
}
