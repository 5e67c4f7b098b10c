//! How Perfetto shows each kind of sample.

use fxtrace_format::TraceWriter;
use fxtrace_format::record::Thread;
use fxtrace_format::stacks::{Frame, Kind, Module, Sample, Stack, Wait, WaitCause, WaitClass};
use fxtrace_tests::{Perfetto, Sandbox};
use std::sync::Arc;

fn stack(functions: &[&str]) -> Stack {
    let module = Arc::new(Module { path: "/app".to_owned(), ..Module::default() });
    let frame = |(address, function): (u64, &&str)| {
        let (function, module) = (function.to_string(), module.clone());
        Arc::new(Frame { function, module, address, ..Frame::default() })
    };
    (0..).zip(functions).map(frame).collect()
}

#[test]
#[ignore = "needs Perfetto"]
fn perfetto_knows_what_was_sampled_and_keeps_waits_out_of_the_flame_graph() {
    let (sandbox, mut writer) = (Sandbox::default(), TraceWriter::new(None));
    writer.name_process(7, b"app");
    writer.name_thread(Thread { pid: 7, tid: 8 }, b"worker");
    let (syscall, object) = ("fsync".to_owned(), "/audit.bin".to_owned());
    let cause = Arc::new(WaitCause { syscall, class: WaitClass::File, object });
    let (faulting, syncing) = (stack(&["main", "touch"]), stack(&["main", "append", "fsync"]));
    for (time_ns, length_ns) in [(1_000, 500), (10_000, 30_000_000), (30_010_000, 20_000_000)] {
        let sample = Sample { time_ns, pid: 7, tid: 8, weight: length_ns, ..Sample::default() };
        writer.write_sample(&Sample {
            kind: Kind::PageFaults,
            stack: faulting.clone(),
            ..sample.clone()
        });
        let wait = Some(Wait { length_ns, cause: cause.clone(), ..Wait::default() });
        writer.write_sample(&Sample { kind: Kind::Wait, stack: syncing.clone(), wait, ..sample });
    }
    writer.flush_to(&mut std::fs::File::create(sandbox.path("out.fxt")).unwrap()).unwrap();
    let [sampled, leaves, waits] = Perfetto::new(sandbox.path("out.fxt")).rows([
        "select name from perf_counter_track",
        "include perfetto module linux.perf.samples;
         select name, self_count from linux_perf_samples_summary_tree where self_count > 0",
        "select thread.name as thread, t.name as track, s.name, dur,
             replace(extract_arg(s.arg_set_id, 'debug.stack'), char(10), ' < ') as stack
         from slice s join thread_track t on t.id = track_id join thread using (utid) order by ts",
    ]);
    assert_eq!((sampled, leaves), (vec!["page-faults".to_owned()], vec!["touch,3".to_owned()]));
    let expected = [30_000_000, 20_000_000]
        .map(|dur| format!("worker,waits,fsync: /audit.bin,{dur},fsync < append < main"));
    assert_eq!(waits, expected);
}
