//! Every kind of event, from a producer and a consumer thread.
//!
//! ```sh
//! cargo build -p fxtrace --example macros
//! trace record -o macros.fxt -- target/debug/examples/macros
//! trace dump macros.fxt --blobs frames/
//! ```

use std::sync::mpsc;
use std::time::Duration;

fn work(microseconds: u64) {
    std::thread::sleep(Duration::from_micros(microseconds));
}

fn main() {
    fxtrace::init();
    let (frames, queue) = mpsc::channel();
    let renderer = std::thread::spawn(move || {
        fxtrace::set_thread_name("renderer");
        let gpu = fxtrace::Track::new("GPU queue");
        for (number, flow, _latency) in queue {
            fxtrace::duration!("render", "submit", "frame" => number);
            fxtrace::flow_end!("render", "frame", flow);
            let _drawing = fxtrace::span!(on: gpu, "render", "draw");
            work(700);
            if number == 9 {
                fxtrace::blob!("render", "last frame", vec![0x80; 2 << 20]);
                fxtrace::alert!("render", "finished");
            }
        }
    });
    for number in 0..10 {
        let latency = fxtrace::async_span!("game", "frame latency", "frame" => number);
        let mut phase = fxtrace::span!("game", "input");
        work(100);
        phase.next("physics");
        work(400);
        fxtrace::instant!("game", "collision", "with" => "wall");
        fxtrace::counter!("game", "world", "entities" => 100 + 7 * number);
        let flow = fxtrace::new_id();
        fxtrace::flow_begin!("render", "frame", flow);
        frames.send((number, flow, latency)).unwrap();
    }
    drop(frames);
    renderer.join().unwrap();
}
