//! The cast of these tests: `trace`, scripted programs, and a manager in the foreground.

use fxtrace_format::Reader;
use fxtrace_format::conventions::Missing;
use fxtrace_format::record::Record;
use fxtrace_manager::protocol::{Listing, Summary};
use fxtrace_manager::{Client, Config, Recording};
use fxtrace_tests::{Outcome, Running, Sandbox, program, wait_for};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

pub trait Stage {
    /// `trace record OPTIONS -- scripted STEPS`, with its summary in `summary.json`.
    fn recorder(&self, options: &str, steps: &str) -> Command;
    /// Runs that to its end.
    fn record(&self, options: &str, steps: &str) -> Outcome;
    fn run_trace(&self, line: &str) -> Outcome;
    fn summary(&self) -> Summary;
    /// `scripted STEPS serve`, once it is serving.
    fn service(&self, steps: &str) -> Service;
    fn serve(&self, command: &mut Command) -> Service;
    /// `trace record OPTIONS` for running programs, once it is recording.
    fn attach(&self, options: &str) -> Running;
    fn manager(&self) -> Running;
    fn client(&self) -> Client;
    fn listing(&self) -> Listing;
    /// A running recording whose output is the file `name`.
    fn recording(&self, client: &Client, config: Config, name: &str) -> Recording;
    /// The names of the files that end so, in order.
    fn files(&self, ending: &str) -> Vec<String>;
    /// What the trace in the file `name` says that it lacks.
    fn missing(&self, name: &str) -> Vec<Missing>;
}

impl Stage for Sandbox {
    fn recorder(&self, options: &str, steps: &str) -> Command {
        let mut command = self.trace(&format!("record --summary-json summary.json {options} --"));
        command.arg(program("scripted")).args(steps.split_whitespace());
        command
    }

    fn record(&self, options: &str, steps: &str) -> Outcome {
        self.run(&mut self.recorder(options, steps))
    }

    fn run_trace(&self, line: &str) -> Outcome {
        self.run(&mut self.trace(line))
    }

    fn summary(&self) -> Summary {
        serde_json::from_slice(&fs::read(self.path("summary.json")).unwrap()).unwrap()
    }

    fn service(&self, steps: &str) -> Service {
        self.serve(self.command(program("scripted")).args(steps.split_whitespace()).arg("serve"))
    }

    fn serve(&self, command: &mut Command) -> Service {
        let mut service = Service { process: self.spawn(command.stdin(Stdio::piped())), steps: 0 };
        service.run("say=serving");
        service
    }

    fn attach(&self, options: &str) -> Running {
        let recorder =
            self.spawn(&mut self.trace(&format!("record --summary-json summary.json {options}")));
        recorder.wait_for_text("recording to");
        recorder
    }

    fn manager(&self) -> Running {
        let manager = self.spawn(&mut self.trace("manager"));
        manager.wait_for_text("listening");
        manager
    }

    fn client(&self) -> Client {
        let (client, greeting) =
            Client::over(UnixStream::connect(self.runtime_dir().join("consumer.sock")).unwrap())
                .unwrap();
        greeting.wait().unwrap();
        client
    }

    fn listing(&self) -> Listing {
        serde_json::from_str(&self.run_trace("list --json").succeeded().stdout).unwrap()
    }

    fn recording(&self, client: &Client, config: Config, name: &str) -> Recording {
        let recording = client.record(patient(config)).wait().unwrap();
        recording.write_to(File::create(self.path(name)).unwrap(), false).wait().unwrap();
        recording
    }

    fn files(&self, ending: &str) -> Vec<String> {
        let names = fs::read_dir(self.path("."))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(ending)).collect();
        names.sort();
        names
    }

    fn missing(&self, name: &str) -> Vec<Missing> {
        let (mut reader, mut missing) =
            (Reader::new(File::open(self.path(name)).unwrap()), Vec::new());
        while let Some(entry) = reader.next().unwrap() {
            if let Record::Event(event) = entry.record {
                missing.extend(Missing::from_event(&event, entry.tables));
            }
        }
        missing
    }
}

/// On a loaded machine a healthy provider may miss the default timeout.
pub fn patient(config: Config) -> Config {
    match config.timeout_ms == Config::default().timeout_ms {
        true => Config { timeout_ms: 60_000, ..config },
        false => config,
    }
}

pub fn await_providers(client: &Client, count: usize) {
    wait_for("providers to join", || {
        (client.list().wait().unwrap().providers.len() == count).then_some(())
    });
}

/// A scripted program that takes its steps from the test.
pub struct Service {
    pub process: Running,
    steps: usize,
}

impl Service {
    /// Has it take each step, and waits until it has.
    pub fn run(&mut self, steps: &str) {
        self.send(steps);
        self.process.wait_for_text(&format!("done {}.", self.steps));
    }

    pub fn send(&mut self, steps: &str) {
        for step in steps.split_whitespace() {
            writeln!(self.process.child.stdin.as_ref().unwrap(), "{step}").unwrap();
            self.steps += 1;
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    /// How many events its last flood emitted.
    pub fn flooded(&self) -> i64 {
        let output = self.process.stdout();
        output.rsplit_once("flooded ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }
}

/// Ends `trace record` as Ctrl-C does.
pub fn interrupt(recorder: Running) -> Outcome {
    recorder.signal("INT");
    recorder.finish()
}

/// Stops a process, and waits until all of its threads are.
pub fn freeze(process: &Running) {
    process.signal("STOP");
    let is_stopped = |tid: &u32| {
        fxtrace_ipc::procfs::status(*tid, "State").is_none_or(|state| state.starts_with('T'))
    };
    wait_for("a stop", || {
        fxtrace_ipc::procfs::threads(process.child.id()).iter().all(is_stopped).then_some(())
    });
}
