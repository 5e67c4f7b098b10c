//! The ways to stop and read an in-process recording.

use fxtrace::{DataSource, Instance, Setup, Track, WhenFull};
use fxtrace_format::Reader;
use fxtrace_format::record::Record;
use fxtrace_manager::{BufferingMode, Config, DecodedValue, in_process};
use std::sync::{Mutex, mpsc};

/// The tests share one provider, and so its buffer.
static ALONE: Mutex<()> = Mutex::new(());

fn config(categories: &str) -> Config {
    Config { categories: categories.into(), timeout_ms: 60_000, ..Config::default() }
}

#[test]
fn requests_run_in_order_and_a_stop_can_call_back() {
    let _alone = ALONE.lock();
    let recording = in_process::client()
        .unwrap()
        .configure(Config { mode: BufferingMode::Oneshot, ..config("batches") });
    let recording = recording.wait().unwrap();
    recording.start(false).wait().unwrap();
    (0..100_000).for_each(|_| fxtrace::instant!("batches", "tick"));
    let (stopped, order) = mpsc::channel();
    for (step, pending) in
        [("flush", recording.flush()), ("stop", recording.stop()), ("again", recording.stop())]
    {
        let stopped = stopped.clone();
        pending.then(move |result| stopped.send((step, result.is_ok())).unwrap());
    }
    assert_eq!(
        order.iter().take(3).collect::<Vec<_>>(),
        [("flush", true), ("stop", true), ("again", true)]
    );

    let batches = recording.into_trace().unwrap().collect::<Result<Vec<_>, _>>().unwrap();
    let bytes = batches.concat();
    let (mut reader, mut events) = (Reader::new(bytes.as_slice()), 0);
    while let Some(entry) = reader.next().unwrap() {
        events += usize::from(matches!(entry.record, Record::Event(_)));
    }
    assert_eq!((events, batches.len() > 1), (100_000, true));
}

#[test]
fn a_listener_hears_a_living_thread_while_the_recording_runs() {
    let _alone = ALONE.lock();
    let recording = in_process::record(config("live")).wait().unwrap();
    fxtrace::instant!("live", "ping", "text" => "hello", "number" => -2);
    let mut heard = 0;
    let listen = recording.read().unwrap().for_each_event(|event| {
        let expected = [
            ("text".into(), DecodedValue::Text("hello".into())),
            ("number".into(), DecodedValue::Signed(-2)),
        ];
        assert_eq!(
            (&*event.name, event.pid, &event.arguments[..]),
            ("ping", std::process::id().into(), &expected[..])
        );
        heard += 1;
        recording.terminate();
    });
    listen.unwrap();
    assert_eq!(heard, 1);
}

#[test]
fn a_source_that_waits_loses_nothing_where_the_recording_would_drop() {
    let _alone = ALONE.lock();
    struct Dump(Track);
    impl Instance for Dump {
        fn start(&mut self) {
            (0..500).for_each(|_| fxtrace::blob!(on: self.0, "dump", "piece", [0; 20_000]));
        }
    }
    DataSource::new("dump", |setup: Setup| Dump(setup.track)).when_full(WhenFull::Wait).register();
    let data_sources = vec!["dump".parse().unwrap()];
    let small = Config { data_sources, provider_buffer_bytes: Some(256 << 10), ..config("none") };
    let recording = in_process::client().unwrap().configure(small).wait().unwrap();
    let mut events = recording.client().events();
    recording.start(false);
    let running = fxtrace_manager::protocol::SourceState::Running;
    assert!(events.any(|event| matches!(event, fxtrace_manager::protocol::Event::SourceState { state, .. } if state == running)));
    let total = recording.terminate().wait().unwrap().total();
    assert_eq!((total.events, total.dropped), (500, 0));
}
