//! Where threads waited, on traces where the answer is known.

use crate::convert::{duckdb, sorted_lines};
use crate::explain::explain;
use crate::script::{HELPER, MAIN, Script, US, WORKER, text};
use crate::{assert_says, items, json, numbers, printed, refused};
use fxtrace_format::conventions::TRIGGER;
use fxtrace_format::record::{Thread, ThreadState};
use fxtrace_format::stacks::{Wait, WaitCause, WaitClass};
use std::sync::Arc;

const AUDIT: [&str; 4] =
    ["main", "shop::append_audit_log", "std::fs::File::sync_all", "/lib/libc.so.6!fsync"];
const POOL: [&str; 2] = ["pool_loop", "/lib/libc.so.6!pthread_cond_wait"];
const LOOKUP: [&str; 3] = ["main", "cache_lookup", "/lib/libc.so.6!pthread_mutex_lock"];
const IN_TASK: [&str; 4] = [
    "tokio::runtime::scheduler::multi_thread::worker::run",
    "tokio::runtime::task::raw::poll",
    "shop::append_audit_log",
    "/lib/libc.so.6!fsync",
];
const STATES: [&str; 4] = ["running_ns", "runnable_ns", "blocked_ns", "idle_ns"];

fn on(syscall: &str, class: WaitClass, object: &str) -> Wait {
    let cause = WaitCause { syscall: syscall.to_owned(), class, object: object.to_owned() };
    Wait { cause: Arc::new(cause), ..Wait::default() }
}

fn fsync() -> Wait {
    on("fsync", WaitClass::File, "/var/log/audit.bin")
}

fn futex() -> Wait {
    on("futex", WaitClass::Lock, "")
}

/// In 10 ms, `main` runs for 2, waits for a CPU for 1.5, and is blocked for 6.5, of which 1.5 have
/// no stack. Beside it, 40 threads are idle throughout, and never switch.
fn server() -> Script {
    let mut script = Script::new();
    script
        .switch(0, None)
        .samples(0..1000, &["main", "hash"])
        .off_cpu(1000..2000, ThreadState::RUNNING);
    script.blocked(2000..5000, &AUDIT, fsync()).blocked(5000..7000, &AUDIT, fsync());
    script.switch(7000, Some(ThreadState::BLOCKED)).wakeup(8500, HELPER).switch(9000, None);
    script.wakeup(9500, HELPER).switch(10_000, Some(ThreadState::DEAD));
    for thread in (100..140).map(|tid| Thread { tid, ..MAIN }) {
        script.writer.name_thread(thread, b"pool");
        script.on(thread).wait(0..4000, &POOL, Wait { unfinished: true, ..futex() });
        script.wait(4000..10_000, &POOL, Wait { continued: true, unfinished: true, ..futex() });
    }
    script
}

#[test]
fn time_is_split_by_state_and_an_idle_pool_does_not_drown_the_rest() {
    let sandbox = server().sandbox();
    let report = json(&sandbox, "report t.fxt");
    assert_eq!(report["threads"][0]["thread"], "main");
    assert_eq!(report["trace"]["processes"], 1, "helper only wakes a thread");
    assert_eq!(numbers(&report["threads"][0], STATES), [2000 * US, 1500 * US, 6500 * US, 0]);
    assert_eq!(
        numbers(&report["processes"][0], STATES),
        [2000 * US, 1500 * US, 406_500 * US, 400_000 * US]
    );
    assert_eq!(report["quality"]["blocked_without_stack_ns"], 1500 * US);
    assert_says(
        &printed(&sandbox, "report t.fxt"),
        &[
            "2.00 ms 1.50 ms 406 ms 400 ms server (10), 41 threads",
            "Top waits count total max function and object 2 5.00 ms 3.00 ms shop::append_audit_log: fsync of /var/log/audit.bin server - 1.50 ms - (no stack) Idle",
            "1.50 ms of blocked time has no stack, 23.1% of all that is not idle",
            "40 400 ms 10.0 ms pool_loop on a condition or channel server (40 unfinished)",
        ],
    );
}

#[test]
fn wait_and_wall_profiles_weigh_nanoseconds() {
    let sandbox = server().sandbox();
    let folded = |options| printed(&sandbox, &format!("convert t.fxt --to folded -o - {options}"));
    let (unknown, idle) = (
        "server;[blocked, no stack] 1500000",
        "server;[idle];pool_loop;pthread_cond_wait;[futex: a condition or channel] 400000000",
    );
    let audit = "server;main;shop::append_audit_log;std::fs::File::sync_all;fsync;[fsync: /var/log/audit.bin] 5000000";
    assert_eq!(sorted_lines(&folded("--profile wait")), [unknown, idle, audit]);
    assert_eq!(
        sorted_lines(&folded("--profile wall --no-idle")),
        [
            unknown,
            "server;[running, no stack] 1000000",
            "server;[waiting for a CPU] 1500000",
            "server;main;hash 1000000",
            audit,
        ]
    );
    assert_eq!(folded(""), "server;main;hash 10\n");
    assert_says(
        &printed(&sandbox, "convert t.fxt --to svg -o - --profile wait --no-idle"),
        &["6.50ms of wait time"],
    );
    refused(
        &Script::new().span(0..1, "a").sandbox(),
        "convert t.fxt --to svg --profile wait",
        "no wait samples; record with --sample",
    );
}

#[test]
fn a_cut_keeps_its_part_of_a_wait_and_a_merge_counts_that_once() {
    let sandbox = server().sandbox();
    let totals = |file: &str| {
        let report = json(&sandbox, &format!("report {file}"));
        items(&report["waits"])
            .map(|wait| wait["total_ns"].as_u64().unwrap() / US)
            .collect::<Vec<_>>()
    };
    for line in ["cut t.fxt --to 6ms -o a", "cut t.fxt --from 3ms -o b", "merge b a -o both"] {
        printed(&sandbox, line);
    }
    assert_eq!(["a", "b", "both"].map(totals), [[4000, 240_000], [4000, 280_000], [5000, 400_000]]);
}

#[test]
#[ignore = "needs DuckDB for Python"]
fn parquet_has_a_table_of_waits() {
    let sandbox = server().sandbox();
    printed(&sandbox, "convert t.fxt --to parquet");
    let query = "select function, class, object, sum(weight) from 't-parquet/waits.parquet' where not idle group by all";
    assert_eq!(duckdb(&sandbox, query), "shop::append_audit_log|file|/var/log/audit.bin|5000000");
    assert_eq!(duckdb(&sandbox, "select count(*) from 't-parquet/samples.parquet'"), "10");
}

#[test]
fn an_explanation_names_the_function_and_the_object() {
    let mut script = Script::new();
    script.switch(0, None).span(100..10_000, "request").blocked(200..8200, &AUDIT, fsync());
    assert_says(
        &explain(script.off_cpu(8300..9300, ThreadState::BLOCKED)).1,
        &[
            "Cause: blocked in append_audit_log: fsync of audit.bin Where",
            "1.00 ms 10.1% blocked in request",
            "Stack of the wait, innermost first shop::append_audit_log main",
        ],
    );
}

#[test]
fn a_lock_is_followed_to_its_holder_where_the_trace_shows_one() {
    let held =
        "on a lock, held by worker (11), which was computing in rebuild_index, mostly in sort";
    let deduced = "on a lock, held by the only thread that could have, worker (11), which was";
    for (holder_tid, has_wakeup, has_bystander, expected) in [
        (Some(11), false, true, held),
        (None, true, true, held),
        (None, false, false, deduced),
        (None, false, true, "on a lock Where"),
    ] {
        let mut script = Script::new();
        if has_bystander {
            let bystander = Thread { tid: 12, ..MAIN };
            script.writer.name_thread(bystander, b"bystander");
            script.on(bystander).switch(0, None);
        }
        script
            .on(WORKER)
            .switch(0, None)
            .span(50..9000, "rebuild_index")
            .samples(100..9000, &["main", "sort"]);
        script
            .on(MAIN)
            .switch(0, None)
            .span(100..10_000, "request")
            .switch(200, Some(ThreadState::BLOCKED));
        if has_wakeup {
            script.wakeup(8990, WORKER);
        }
        script.switch(9000, None).wait(
            200..9000,
            &LOOKUP,
            Wait { holder_tid, lock: Some(64), ..futex() },
        );
        assert_says(
            &explain(&mut script).1,
            &[&format!("Cause: blocked in cache_lookup {expected}")],
        );
    }
}

#[test]
fn a_deadlock_is_followed_once_around() {
    let mut script = Script::new();
    let held_by = |tid| Wait { holder_tid: Some(tid), unfinished: true, ..futex() };
    script.begin(0, "request").wait(10..9000, &LOOKUP, held_by(11));
    script.on(WORKER).wait(20..9000, &["main", "evict"], held_by(10));
    assert_says(
        &explain(&mut script).1,
        &["held by worker (11), which was blocked in evict on a lock, held by main (10) Where"],
    );
}

#[test]
fn a_pipe_is_followed_to_the_thread_that_answers() {
    let (mut script, ticker) = (Script::new(), Thread { tid: 21, ..HELPER });
    let read = |peer_pid| Wait { peer_pid: Some(peer_pid), ..on("read", WaitClass::Pipe, "") };
    script.switch(0, None).span(100..10_000, "request").blocked(
        200..7000,
        &["main", "ask"],
        read(20),
    );
    script.blocked(7000..9900, &["main", "ask_outsider"], read(99));
    script.on(HELPER).switch(300, None).blocked(400..6900, &AUDIT, fsync()).blocked(
        6990..10_000,
        &["main"],
        read(10),
    );
    script.writer.name_thread(ticker, b"ticker");
    for at in [0, 5000] {
        script.on(ticker).blocked(at..at + 4999, &["tick"], on("nanosleep", WaitClass::Timer, ""));
    }
    assert_says(
        &explain(&mut script).1,
        &[
            "Cause: blocked in ask: read of a pipe, waiting for helper (20), which was blocked in append_audit_log: fsync of audit.bin",
            "blocked in ask_outsider: read of a pipe, waiting for pid 99 200 us",
        ],
    );
}

#[test]
fn a_task_without_a_span_that_blocks_its_worker_is_a_stall() {
    let mut script = Script::new();
    script.on(WORKER).switch(0, None).poll(0..10, "request", 1).blocked(
        20..120_000,
        &IN_TASK,
        fsync(),
    );
    script.wake(120_050, 1, &["tokio::runtime::io::driver::Driver::turn"]);
    script.poll(120_100..120_110, "request", 1).life(0..120_110, "request", 1);
    // `spawn_blocking` has no scheduler below it.
    script.on(MAIN).blocked(0..130_000, &IN_TASK[1..], fsync()).note(
        50_000,
        TRIGGER,
        &[text("cause", "stall:50ms")],
    );
    let sandbox = script.sandbox();
    assert_eq!(items(&json(&sandbox, "report t.fxt")["stalls"]).count(), 1);
    assert_says(
        &printed(&sandbox, "report t.fxt --span request"),
        &[
            "stall:50ms at 0.050000s in server (10) worker (11) of server was blocked in append_audit_log: fsync of audit.bin",
            "blocked their worker worker (11) of server was blocked in append_audit_log: fsync of audit.bin for 120 ms from 0.000020s; 1 such wait, 120 ms in all shop::append_audit_log",
            "Cause: waiting for a worker to notice I/O: a task held worker (11), blocked in append_audit_log: fsync of audit.bin",
        ],
    );
}

#[test]
fn the_sdks_thread_is_idle_and_a_futex_without_a_stack_is_not_called_a_lock() {
    let mut script = Script::new();
    script.wait(
        0..900,
        &["std::thread::start", "fxtrace::link::search", "fxtrace_ipc::futex::wait"],
        futex(),
    );
    script.on(WORKER).wait(0..500, &[], futex());
    let report = json(&script.sandbox(), "report t.fxt");
    let waits = items(&report["waits"]).map(|wait| format!("{} {}", wait["object"], wait["idle"]));
    assert_eq!(waits.collect::<Vec<_>>(), ["\"a lock or condition\" false", "\"a lock\" true"]);
}
