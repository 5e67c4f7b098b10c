//! Builds the C fixtures, records them, and reads profiles back.

use fxtrace_format::Reader;
use fxtrace_format::conventions::{
    CAUSE_ARGUMENT, COUNT_ARGUMENT, LOST_SAMPLES, Missing, SAMPLING_COVERAGE, coverage,
};
use fxtrace_format::record::{Record, Value};
use fxtrace_format::schedule::ScheduleEvent;
use fxtrace_format::stacks::{CUT_STACK_PREFIX, Kind, Kinds, Sample, SampleDecoder};
use fxtrace_tests::{Outcome, Running, Sandbox, program, wait_for};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

pub const NOBODY: u32 = 65534;

/// Defines `frames(sample, ts, utid, name, is_root)`, with a row for each frame of each sample.
pub const FRAMES: &str = "with recursive walk(sample, ts, utid, callsite) as (
        select id, ts, utid, callsite_id from perf_sample union all
        select sample, ts, utid, parent_id from walk join stack_profile_callsite c on c.id = callsite),
    frames as materialized (select sample, ts, utid, name, parent_id is null as is_root from walk
        join stack_profile_callsite c on c.id = callsite join stack_profile_frame f on f.id = frame_id)";

/// What these tests do in a [`Sandbox`].
pub trait Lab {
    /// Runs a shell script, in which `$TRACE` is the `trace` binary and `$FIXTURES` their folder.
    fn shell(&self, script: &str) -> Command;
    /// Compiles a fixture, without frame pointers unless `line` asks for them.
    fn compile(&self, line: &str);
    /// Runs `trace record` into `out.fxt`.
    fn record(&self, line: &str) -> (Profile, Outcome);
    /// Starts a program that says "ready" and then waits for input.
    fn start(&self, command: &mut Command) -> Running;
    /// Starts a recording and waits until it runs.
    fn attach(&self, command: &mut Command) -> Running;
    /// Starts `trace record` on a running program.
    fn attach_to(&self, program: &Running, line: &str) -> Running {
        self.attach(
            &mut self.shell(&format!("exec \"$TRACE\" record {line} --pid {}", program.child.id())),
        )
    }
    /// Like [`Self::shell`], for a user without privilege, to whom it gives the sandbox.
    fn shell_as_nobody(&self, script: &str) -> Command {
        self.shell_as_nobody_after(&[], script)
    }
    /// The same, through a `wrapper` command that still has privilege.
    fn shell_as_nobody_after(&self, wrapper: &[&str], script: &str) -> Command;
    fn profile(&self, name: &str) -> Profile;
}

/// Whether `--sample` uses perf events here, and does not fall back on polling.
pub fn has_perf() -> bool {
    fxtrace_profiler::diagnose().is_ok()
}

/// A sandbox with `./workload` in it, compiled with `flags`.
pub fn with_workload(flags: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.compile(&format!("workload.c -o workload {flags}"));
    sandbox
}

impl Lab for Sandbox {
    fn shell(&self, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-ec", script]).env("TRACE", program("trace-under-test"));
        // Polling takes a fraction of perf's samples, so the same tests need more CPU time.
        command.env("WORKLOAD_SLOWDOWN", if has_perf() { "1" } else { "6" });
        command.env("FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sampling"));
        command
    }

    fn compile(&self, line: &str) {
        let script = format!("gcc -O2 -g -pthread -fomit-frame-pointer \"$FIXTURES\"/{line}");
        self.run(&mut self.shell(&script)).succeeded();
    }

    fn record(&self, line: &str) -> (Profile, Outcome) {
        let outcome =
            self.run(&mut self.shell(&format!("exec \"$TRACE\" record -o out.fxt {line}")));
        let outcome = outcome.succeeded();
        (self.profile("out.fxt"), outcome)
    }

    fn start(&self, command: &mut Command) -> Running {
        let running = self.spawn(command.stdin(Stdio::piped()));
        running.wait_for_text("ready");
        running
    }

    fn attach(&self, command: &mut Command) -> Running {
        let running = self.spawn(command);
        running.wait_for_text("recording to");
        running
    }

    fn shell_as_nobody_after(&self, wrapper: &[&str], script: &str) -> Command {
        // The build folder may be closed to other users.
        let prepare = format!("[ -e trace ] || cp \"$TRACE\" trace; chown -R {NOBODY}:{NOBODY} .");
        self.run(&mut self.shell(&prepare)).succeeded();
        let setpriv = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups sh -ec");
        let mut command = self.command("env");
        command.args(wrapper).args(setpriv.split(' ')).arg(script).env("TRACE", self.path("trace"));
        command
    }

    fn profile(&self, name: &str) -> Profile {
        Profile::read(std::fs::File::open(self.path(name)).unwrap())
    }
}

/// Has a program in its `requests` mode do its work once, and waits until it has.
pub fn request_work(program: &mut Running) {
    let done = |program: &Running| program.stdout().matches("done").count();
    let before = done(program);
    program.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    wait_for("the work", || (done(program) > before).then_some(()));
}

/// Ends a recording as Ctrl-C does.
pub fn interrupt(recording: Running) -> Outcome {
    recording.signal("INT");
    recording.finish().succeeded()
}

/// The samples of a trace, and how many it says are missing, by cause.
#[derive(Default)]
pub struct Profile {
    pub samples: Vec<Sample>,
    pub missing: BTreeMap<String, u64>,
    /// The waits, which `samples` leaves out.
    pub waits: Vec<Sample>,
    pub schedule: Vec<ScheduleEvent>,
    /// What the trace says that it lacks.
    pub lacks: Vec<Missing>,
    /// The CPU time that the trace says the profiled threads used.
    pub cpu_ns: u64,
    /// The last name of each process and thread.
    pub names: BTreeMap<u64, String>,
}

impl Profile {
    pub fn read(input: impl Read) -> Self {
        let (mut reader, mut decoder) = (Reader::new(input), SampleDecoder::new(Kinds::ALL));
        let mut profile = Self::default();
        while let Some(entry) = reader.next().unwrap() {
            match entry.record {
                Record::Blob(blob) => decoder.decode(&blob, |it| profile.samples.push(it)).unwrap(),
                Record::Event(event) if entry.tables.text(event.name) == LOST_SAMPLES => {
                    let argument = |name| entry.tables.argument(event.arguments, name).unwrap();
                    let Value::String(cause) = argument(CAUSE_ARGUMENT) else { panic!("no cause") };
                    *profile.missing.entry(entry.tables.text(cause).into_owned()).or_default() +=
                        argument(COUNT_ARGUMENT).as_u64().unwrap();
                }
                Record::Event(event) if entry.tables.text(event.name) == SAMPLING_COVERAGE => {
                    let cpu_ns = entry.tables.argument(event.arguments, coverage::CPU_NS);
                    profile.cpu_ns = cpu_ns.unwrap().as_u64().unwrap();
                }
                Record::Event(event) => {
                    profile.lacks.extend(Missing::from_event(&event, entry.tables))
                }
                Record::Scheduling(record) => {
                    profile.schedule.push(ScheduleEvent::new(&record, entry.tables))
                }
                Record::KernelObject(object) if object.kind != 0 => {
                    profile.names.insert(object.koid, entry.tables.text(object.name).into_owned());
                }
                _ => {}
            }
        }
        profile.waits = profile.samples.extract_if(.., |it| it.kind == Kind::Wait).collect();
        profile
    }

    /// The samples whose stacks have these functions in this order, with or without others between.
    pub fn through(&self, functions: &[&str]) -> Vec<&Sample> {
        let has_all = |sample: &&Sample| {
            let mut frames = sample.stack.iter();
            functions.iter().all(|wanted| frames.any(|frame| frame.function == *wanted))
        };
        self.samples.iter().filter(has_all).collect()
    }

    /// Asserts that the last function was sampled, and nearly always in a complete stack with the rest.
    #[track_caller]
    pub fn assert_stacks(&self, functions: &[&str]) {
        let all = self.through(&functions[functions.len() - 1..]).len();
        let whole = self.through(functions).into_iter().filter(|it| cut(it).is_none()).count();
        assert!(all >= 20 && whole * 100 >= all * 97, "{whole} of {all} in {functions:?}\n{self}");
    }
}

/// The root frame of an incomplete stack.
pub fn cut(sample: &Sample) -> Option<&str> {
    Some(sample.stack[0].function.as_str()).filter(|root| root.starts_with(CUT_STACK_PREFIX))
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut counts = BTreeMap::<String, u64>::new();
        for sample in &self.samples {
            let mut names: Vec<_> = sample.stack.iter().map(|it| it.function.as_str()).collect();
            names.dedup();
            *counts.entry(names.join(";")).or_default() += 1;
        }
        let mut counts: Vec<_> = counts.into_iter().map(|(stack, count)| (count, stack)).collect();
        counts.sort();
        counts
            .iter()
            .rev()
            .take(20)
            .try_for_each(|(count, stack)| writeln!(f, "{count} {stack}"))?;
        write!(f, "missing: {:?}", self.missing)
    }
}
