//! Many names, many threads, large blobs, and tracks.

use crate::recorded::{FILE, Recorded, fixture};
use fxtrace_tests::Sandbox;
use std::collections::HashSet;
use std::fs;

#[test]
fn a_hundred_thousand_run_time_names_stay_right() {
    let trace = Recorded::scenario("many-names", "");
    let names = trace.items.iter().filter(|it| it.category == "names").map(|it| it.name.clone());
    assert!(names.eq((0..100_000).map(|nth| format!("name {nth}"))));
    assert_eq!(trace.one("a literal").category, "later");
}

#[test]
fn a_hundred_thousand_brief_threads_lose_nothing() {
    let trace = Recorded::scenario("many-threads", "");
    let spans = trace.all("brief");
    let numbers: HashSet<_> = spans.iter().map(|span| span.number("nth")).collect();
    assert_eq!((spans.len(), numbers.len(), trace.dropped()), (100_000, 100_000, 0));
    assert!(spans.iter().all(|span| span.end_ns.is_some() && span.inside.is_none()));
}

/// Its size is no multiple of a word or of a piece.
fn record_blobs() -> (Recorded, Vec<u8>) {
    let sandbox = Sandbox::default();
    let byte = |at: u64| (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
    let payload: Vec<_> = (0..5_000_003).map(byte).collect();
    fs::write(sandbox.path("payload"), &payload).unwrap();
    let command = fixture(&sandbox, "blobs");
    (Recorded::command(sandbox, &command, ""), payload)
}

#[test]
fn a_blob_of_megabytes_comes_back_intact() {
    let (Recorded { sandbox, .. }, payload) = record_blobs();
    sandbox.run(&mut sandbox.trace(&format!("dump {FILE} --blobs saved"))).succeeded();
    let files = fs::read_dir(sandbox.path("saved")).unwrap();
    let saved: HashSet<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(saved == [payload, Vec::new()].into());
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_reads_past_a_blob() {
    let (trace, _) = record_blobs();
    let numbers = trace.perfetto().numbers([
        "select count(*) from slice where name = 'uploaded' and depth = 1",
        "select count(*) from slice where name = 'upload' and dur > 0",
    ]);
    assert_eq!(numbers, [1, 1]);
}

#[test]
fn threads_share_a_named_track() {
    let trace = Recorded::scenario("tracks", "");
    let (batch, completed) = (trace.one("batch"), trace.all("completed"));
    assert_eq!(trace.thread_name(batch), "a queue whose name is longer than a thread's");
    assert_eq!((completed.len(), batch.end_ns.is_some()), (4000, true));
    assert!(completed.iter().all(|it| it.thread == batch.thread && it.inside.is_some()));
}
