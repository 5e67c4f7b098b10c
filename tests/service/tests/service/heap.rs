//! The example service's leak, beside churn that allocates far more.

use crate::incidents::{address_of, service};
use crate::trace;
use fxtrace_tests::Sandbox;

#[test]
fn the_leak_comes_first_in_live_and_the_churn_first_in_alloc() {
    let sandbox = Sandbox::default();
    let mut record = trace(&sandbox, "record --heap=32KiB -o out.fxt --");
    record.arg(service(&sandbox).get_program()).arg("api").env("RUST_LOG", "info");
    let api = sandbox.spawn(record.env("API", "127.0.0.1:0").env("TOKIO_WORKER_THREADS", "2"));
    // With no time to run for, each client makes one request.
    for clients in ["churn:3:0"].into_iter().chain(["leak:40:0"; 10]) {
        sandbox
            .run(service(&sandbox).args(["load", "0", clients]).env("API", address_of(&api)))
            .succeeded();
    }
    api.signal("TERM");
    api.finish();

    for (profile, function) in [("live", "remember_session"), ("alloc", "build_rows")] {
        let line = format!("convert out.fxt --to folded --profile {profile} -o -");
        let folded = sandbox.run(&mut trace(&sandbox, &line)).succeeded().stdout;
        let bytes_in = |function: &str| -> u64 {
            let stacks = folded.lines().filter(|stack| stack.contains(function));
            stacks.map(|stack| stack.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
        };
        assert!(bytes_in(function) > bytes_in("") / 2, "{profile}: {folded}");
    }
}
