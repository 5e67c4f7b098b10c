//! What sets slow instances apart from typical ones.

use crate::script::{Script, number, text};
use crate::{assert_says, items, json, printed};
use fxtrace_format::record::EventKind::Begin;
use fxtrace_format::record::ThreadState;

/// Each request parses, and queries once for each item. The `slow` ones are one tenant's, and have more items.
fn requests(is_slow: fn(u64) -> bool) -> Script {
    let mut script = Script::new();
    script.switch(0, None);
    for id in 1..=1000 {
        let (tenant, count) =
            if is_slow(id) { ("acme", 30 + id % 7) } else { (["ann", "bo"][id as usize % 2], 1) };
        let method = text("method", if id % 3 == 0 { "GET" } else { "PUT" });
        let (at, fields) = (
            id * 100_000,
            [text("tenant", tenant), number("items", count), number("id", id), method],
        );
        script.event(Begin, at, "request", 0, &fields).span(at..at + 500, "parse");
        for start in (0..count).map(|item| at + 500 + item * 1000) {
            script
                .begin(start, "query")
                .off_cpu(start..start + 990, ThreadState::BLOCKED)
                .end(start + 1000);
        }
        script.end(at + 500 + count * 1000);
    }
    script
}

#[test]
fn the_field_the_child_and_the_cause_of_slow_requests_are_named() {
    let sandbox = requests(|id| id % 50 == 7).sandbox();
    let contrast = json(&sandbox, "report t.fxt --span request")["contrast"].take();
    let column = |table: &str, path| {
        items(&contrast[table]).map(|it| it.pointer(path).unwrap().clone()).collect::<Vec<_>>()
    };
    assert_eq!(column("fields", "/condition"), ["items>=32", "tenant=acme"]);
    assert_eq!(column("children", "/name"), ["query"]);
    assert_eq!(column("causes", "/example/cause"), ["blocked"]);
    assert_eq!(contrast["duration_ns"]["typical"], 1_500_000);
    let lines = [
        "12 of 12 0 of 12 tenant=acme",
        "1.00 ms 100.0% query (34 of them, against 1)",
        "99.0% blocked in query",
    ];
    assert_says(&printed(&sandbox, "report t.fxt --span request"), &lines);
}

#[test]
fn requests_that_are_all_alike_have_no_contrast() {
    assert!(
        json(&requests(|_| false).sandbox(), "report t.fxt --span request")["contrast"].is_null()
    );
}
