//! What `report`, `convert`, `cut` and Perfetto make of a heap profile.

use crate::support::{Heap, MIB, record, run, with_known};
use fxtrace_format::TraceWriter;
use fxtrace_format::stacks::{Block, Frame, Kind, Sample, Stack};
use fxtrace_tests::{Perfetto, Sandbox};
use std::sync::Arc;

const SECOND_NS: u64 = 1_000_000_000;

/// For 20 s, `leaks` keeps 1 MiB a second and `churns` frees each of its 10 MiB. `fills` takes 30 MiB at
/// the start, and `spikes` has 100 MiB for the tenth second. Each sample stands for four blocks.
fn with_story() -> Sandbox {
    let stack = |function: &str| -> Stack {
        ["main", function]
            .map(|it| Arc::new(Frame { function: it.into(), ..Frame::default() }))
            .into()
    };
    let [leaks, churns, fills, spikes] = ["leaks", "churns", "fills", "spikes"].map(stack);
    let mut blocks =
        vec![(&fills, 0, None, 30), (&spikes, 9 * SECOND_NS + 1, Some(10 * SECOND_NS), 100)];
    for time_ns in (0..20).map(|second| second * SECOND_NS) {
        blocks
            .extend([(&leaks, time_ns, None, 1), (&churns, time_ns + 10, Some(time_ns + 20), 10)]);
    }
    let mut samples = Vec::new();
    for ((stack, time_ns, freed_ns, mib), id) in blocks.into_iter().zip(1..) {
        let block = Some(Box::new(Block { id, size: mib * MIB / 4, ..Block::default() }));
        let (kind, weight, stack) = (Kind::Alloc, mib * MIB, stack.clone());
        let sample = Sample {
            time_ns: SECOND_NS + time_ns,
            pid: 7,
            tid: 7,
            kind,
            weight,
            stack,
            block,
            ..Sample::default()
        };
        samples
            .extend(freed_ns.map(|time_ns| sample.of_same_block(Kind::Free, SECOND_NS + time_ns)));
        samples.push(sample);
    }
    samples.sort_by_key(|sample| sample.time_ns);
    let (sandbox, mut writer) = (Sandbox::default(), TraceWriter::new(None));
    writer.name_process(7, b"story");
    samples.iter().for_each(|sample| writer.write_sample(sample));
    writer.write_completeness(fxtrace_format::conventions::Completeness::Complete);
    writer.flush_to(&mut std::fs::File::create(sandbox.path("story.fxt")).unwrap()).unwrap();
    sandbox
}

fn folded(sandbox: &Sandbox, profile: &str) -> Vec<String> {
    let text = run(
        sandbox,
        &format!(r#""$TRACE" convert story.fxt --to folded --profile {profile} -o - | sort"#),
    )
    .stdout;
    text.lines().map(str::to_owned).collect()
}

#[test]
fn the_report_tells_a_leak_from_churn_a_cache_and_a_spike() {
    let sandbox = with_story();
    let heap = Heap::of(&sandbox, "story.fxt");
    let firsts = ["growth_bytes_per_second", "allocated_bytes", "live_bytes", "peak_bytes"]
        .map(|it| heap.first_by(it));
    assert_eq!(firsts, ["leaks", "churns", "fills", "spikes"]);
    assert_eq!(
        heap.rows("sites").iter().filter(|it| !it["growth_bytes_per_second"].is_null()).count(),
        1
    );
    assert!(heap.site("leaks", "growth_bytes_per_second").abs_diff(MIB) < MIB / 10);
    let process = &heap.rows("processes")[0];
    let figures = ["live_bytes", "peak_bytes", "peak_at_ns", "allocated_blocks"]
        .map(|it| process[it].as_u64().unwrap());
    assert_eq!(figures, [50 * MIB, 150 * MIB, 9 * SECOND_NS + 10, 168]);
    let text = run(&sandbox, r#""$TRACE" report story.fxt"#);
    text.said("Keeps growing")
        .said("Live at the end")
        .said("Live at the peak")
        .said("Most blocks allocated");
}

#[test]
fn profiles_weigh_bytes() {
    let sandbox = with_story();
    let lines = |rows: &[(&str, u64)]| {
        rows.iter()
            .map(|(name, mib)| format!("story;main;{name} {}", mib * MIB))
            .collect::<Vec<_>>()
    };
    assert_eq!(folded(&sandbox, "live"), lines(&[("fills", 30), ("leaks", 20)]));
    assert_eq!(
        folded(&sandbox, "alloc"),
        lines(&[("churns", 200), ("fills", 30), ("leaks", 20), ("spikes", 100)])
    );
    run(&sandbox, r#""$TRACE" convert story.fxt --to svg --profile live -o -"#).said("50.0 MiB");
}

#[test]
fn a_cut_keeps_the_blocks_that_were_live_at_its_start() {
    let sandbox = with_story();
    run(&sandbox, r#""$TRACE" cut story.fxt --from 9.5s --to 12.5s -o cut.fxt"#);
    let heap = Heap::of(&sandbox, "cut.fxt");
    let expected = [[0, 30 * MIB], [3 * MIB, 13 * MIB], [0, 0], [30 * MIB, 0]];
    assert_eq!(["fills", "leaks", "spikes", "churns"].map(|it| heap.bytes(it)), expected);
    assert_eq!(heap.site("spikes", "peak_bytes"), 100 * MIB);
}

#[test]
#[ignore = "needs Go and DuckDB"]
fn pprof_and_parquet_have_blocks_and_bytes() {
    let sandbox = with_story();
    for (profile, kind, function, blocks, mib) in
        [("alloc", "alloc", "churns", 80, 200), ("live", "inuse", "leaks", 80, 20)]
    {
        run(
            &sandbox,
            &format!(
                r#""$TRACE" convert story.fxt --to pprof --profile {profile} -o {profile}.pb.gz"#
            ),
        );
        for (what, figure) in [("objects", format!(" {blocks} ")), ("space", format!(" {mib}MB "))]
        {
            let top = run(
                &sandbox,
                &format!("go tool pprof -top -sample_index={kind}_{what} {profile}.pb.gz"),
            )
            .stdout;
            assert!(
                top.lines().any(|line| line.ends_with(function) && line.contains(&figure)),
                "{top}"
            );
        }
    }
    let query = "select sum(bytes) // 1048576, sum(blocks), max(lifetime_ns) from 'tables/heap.parquet' group by live order by live";
    run(&sandbox, &format!(r#""$TRACE" convert story.fxt --to parquet -o tables; python3 -c "import duckdb; print(duckdb.sql(\"{query}\").fetchall())""#))
        .said("[(300, 84.0, 999999999), (50, 84.0, None)]");
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_has_the_heap_profile_and_its_counter() {
    let bytes_of = |function: &str, rows: &str| {
        format!(
            "select sum(size) from heap_profile_allocation join stack_profile_callsite c on c.id = callsite_id
            join stack_profile_frame f on f.id = frame_id where f.name = '{function}' and {rows}"
        )
    };
    let story = with_story();
    let queries = [bytes_of("churns", "size > 0"), bytes_of("churns", "1"), bytes_of("leaks", "1")];
    let found =
        Perfetto::new(story.path("story.fxt")).numbers(queries.each_ref().map(String::as_str));
    assert_eq!(found.map(|it| it as u64), [200 * MIB, 0, 20 * MIB]);

    let sandbox = with_known();
    let (heap, _) = record(&sandbox, "--heap=4KiB --sample -- ./known family");
    let live: u64 =
        heap.rows("processes").iter().map(|it| it["live_bytes"].as_u64().unwrap()).sum();
    let found = Perfetto::new(sandbox.path("out.fxt")).numbers([
        &bytes_of("by_calloc", "1"),
        "select sum(size) from heap_profile_allocation",
        "select sum(value) from (select cast(value as int) as value, max(ts) from counter
            join counter_track t on t.id = track_id where t.name glob 'heap*live*' group by track_id)",
    ]);
    assert_eq!(found.map(|it| it as u64), [MIB, live, live]);
}
