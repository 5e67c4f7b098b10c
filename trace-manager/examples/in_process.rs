//! A program that records itself, with no daemon: once to a file, and once into a listener.
//!
//! `cargo run -p fxtrace-manager --example in_process`

use fxtrace_manager::{Config, in_process};
use std::error::Error;
use std::fs::File;

fn main() -> Result<(), Box<dyn Error>> {
    let to_file = in_process::record(Config::default()).wait()?;
    to_file.write_to(File::create("in-process.fxt")?, false).wait()?;

    let results =
        in_process::record(Config { categories: "result".into(), ..Config::default() }).wait()?;
    let events = results.read()?;
    let listener = std::thread::spawn(|| {
        events.for_each_event(|event| println!("{}: {:?}", event.name, event.arguments))
    });

    for limit in [1_000u64, 10_000, 100_000] {
        fxtrace::duration!("work", "count primes", "limit" => limit);
        let primes = (2..limit)
            .filter(|number| (2..=number.isqrt()).all(|divisor| number % divisor != 0))
            .count();
        fxtrace::instant!("result", "primes", "below" => limit, "count" => primes);
    }

    drop(results);
    listener.join().expect("the listener panicked")?;
    println!("wrote {} events to in-process.fxt", to_file.terminate().wait()?.total().events);
    Ok(())
}
