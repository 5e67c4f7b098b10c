//! Data sources that behave as their names say.

use fxtrace::{DataSource, Instance, Setup, StopToken, Track};

pub fn register(name: &str) {
    let behaviour = name.to_owned();
    let source = DataSource::new(name, move |setup: Setup| {
        fxtrace::instant!(on: setup.track, "source", format!("setup {}", setup.config));
        Logging { track: setup.track, behaviour: behaviour.clone() }
    });
    source.register();
    source.register();
}

struct Logging {
    track: Track,
    behaviour: String,
}

impl Instance for Logging {
    fn start(&mut self) {
        match self.behaviour.as_str() {
            "panics" => panic!("as asked"),
            "hangs" => loop {
                std::thread::park();
            },
            _ => fxtrace::instant!(on: self.track, "source", "start"),
        }
        // The program's own descriptors work here.
        println!("source started");
    }

    fn flush(&mut self) {
        fxtrace::instant!(on: self.track, "source", "flush");
    }

    fn clear_incremental_state(&mut self) {
        fxtrace::instant!(on: self.track, "source", "clear");
        println!("source cleared");
    }

    fn stop(&mut self, done: StopToken) {
        let track = self.track.clone();
        std::thread::spawn(move || {
            fxtrace::instant!(on: track, "source", "late stop");
            done.finish();
            done.finish();
            fxtrace::instant!(on: track, "source", "too late");
        });
    }
}
