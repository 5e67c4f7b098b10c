//! What a profile must get right, for programs without frame pointers, as Perfetto reads it.

use crate::support::{FRAMES, Lab, has_perf, with_workload};
use fxtrace_tests::{Perfetto, Sandbox, program};

const ROOTS: &str =
    "is_root and (name = '_start' or name glob '*clone*' or name glob 'libc.so.6+*')";

fn samples_where(condition: &str) -> String {
    format!("{FRAMES} select count(distinct sample) from frames where {condition}")
}

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn a_known_split_of_cpu_time_is_reproduced() {
    let sandbox = with_workload("");
    let (_, outcome) = sandbox.record("--sample -- ./workload split 2000");
    let spent: Vec<f64> = outcome.stdout.split_whitespace().map(|us| us.parse().unwrap()).collect();
    let queries = ["sixty", "thirty", "ten"].map(|name| samples_where(&format!("name = '{name}'")));
    let counts =
        Perfetto::new(sandbox.path("out.fxt")).numbers(queries.each_ref().map(String::as_str));
    let (all_spent, all_counted) = (spent.iter().sum::<f64>(), counts.iter().sum::<i64>() as f64);
    assert!(all_counted > 1000.0 && spent.len() == 3, "{counts:?}");
    for (count, spent) in counts.into_iter().zip(spent) {
        assert!((count as f64 / all_counted - spent / all_spent).abs() < 0.03, "{counts:?}");
    }
}

#[test]
fn the_weights_reproduce_a_known_split_with_or_without_perf() {
    let sandbox = with_workload("");
    let (profile, outcome) = sandbox.record("--sample -- ./workload split 700");
    profile.assert_stacks(&["_start", "main", "split"]);
    let spent: Vec<f64> = outcome.stdout.split_whitespace().map(|us| us.parse().unwrap()).collect();
    let weight = |name| profile.through(&[name]).iter().map(|it| it.weight as f64).sum::<f64>();
    let weights = ["sixty", "thirty", "ten"].map(weight);
    // Polling takes some 800 samples here, at random moments.
    let tolerance = if has_perf() { 0.03 } else { 0.07 };
    for (weight, part) in weights.iter().zip(&spent) {
        let error = weight / weights.iter().sum::<f64>() - part / spent.iter().sum::<f64>();
        assert!(error.abs() < tolerance, "{weights:?} for {spent:?}");
    }
}

#[test]
#[ignore = "needs perf, gcc and Perfetto"]
fn stacks_200_frames_deep_reach_their_root() {
    let sandbox = with_workload("");
    sandbox.record("--sample -- ./workload deep 600 200");
    let [all, rooted, deep] = Perfetto::new(sandbox.path("out.fxt")).numbers([
        "select count(*) from perf_sample",
        &samples_where(ROOTS),
        &format!(
            "{FRAMES} select count(*) from
             (select 1 from frames where name = 'descend' group by sample having count(*) = 200)"
        ),
    ]);
    assert!(all > 300 && rooted.min(deep) * 100 >= all * 99, "{rooted} and {deep} of {all}");
}

#[test]
#[ignore = "needs perf and Perfetto"]
fn a_tokio_programs_stacks_reach_their_roots() {
    let sandbox = Sandbox::default();
    let (profile, _) = sandbox.record(&format!("--sample -- {:?}", program("sampling-tokio")));
    let [all, rooted, in_tasks] = Perfetto::new(sandbox.path("out.fxt")).numbers([
        "select count(*) from perf_sample",
        &samples_where(ROOTS),
        &samples_where("name = 'sampling_tokio::digest'"),
    ]);
    assert!(all > 300 && rooted * 100 >= all * 99, "{rooted} of {all}\n{profile}");
    assert!(in_tasks * 5 > all, "{in_tasks} of {all}\n{profile}");
}

#[test]
#[ignore = "needs perf and Perfetto"]
fn samples_fall_in_the_right_span() {
    let sandbox = Sandbox::default();
    sandbox.record(&format!("--sample -- {:?}", program("sampling-spans")));
    let marked = "name in ('sampling_spans::tick', 'sampling_spans::tock')";
    let [all, right] = Perfetto::new(sandbox.path("out.fxt")).numbers([
        &samples_where(marked),
        &format!(
            "{FRAMES} select count(*) from (select * from frames where {marked}) f
             join thread_track t using (utid) join slice s on s.track_id = t.id
             where f.ts between s.ts and s.ts + s.dur and f.name = 'sampling_spans::' || s.name"
        ),
    ]);
    assert!(all > 50 && right * 100 >= all * 99, "{right} of {all}");
}

#[test]
#[ignore = "needs root, gcc and Perfetto"]
fn every_one_of_500_threads_is_sampled_within_700_descriptors() {
    let sandbox = with_workload("");
    // How much a recorder loses among 500 threads of its own priority depends on the machine's speed.
    let script = "exec nice -n 19 ./workload threads 12 500";
    let threads = sandbox.start(&mut sandbox.shell_as_nobody(script));
    let script = format!(
        "ulimit -Sn 256; ulimit -Hn 700; exec \"$TRACE\" record --sample -o out.fxt --pid {}",
        threads.child.id()
    );
    let recording = sandbox.attach(&mut sandbox.shell_as_nobody(&script));
    threads.finish().succeeded();
    let outcome = recording.finish().succeeded();
    let [sampled] = Perfetto::new(sandbox.path("out.fxt")).numbers([&format!(
        "{FRAMES} select count(distinct t.name) from frames f join thread t using (utid)
         where f.name = 'burn' and t.name glob 'worker-*'"
    )]);
    assert_eq!(sampled, 500, "{outcome:#?}");
}
