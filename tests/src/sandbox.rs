//! Real processes in a folder, and with a manager, of their own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Only a hung test gets this far.
const PATIENCE: Duration = Duration::from_secs(120);

/// The path of one of this package's binaries.
pub fn program(name: &str) -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.ancestors().nth(2).unwrap().join(name)
}

/// Polls until `condition` gives a value.
pub fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A working folder and a runtime folder for one test.
pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Sandbox {
    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// The folder of this test's manager.
    pub fn runtime_dir(&self) -> PathBuf {
        self.path("run")
    }

    /// Any program, set to run in here.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("FXTRACE_RUNTIME_DIR", self.runtime_dir());
        command.stdin(Stdio::null());
        command
    }

    /// `trace`, with the arguments in `line`, which is split at spaces.
    pub fn trace(&self, line: &str) -> Command {
        let mut command = self.command(program("trace-under-test"));
        command.args(line.split_whitespace());
        command
    }

    /// Starts `command` with its output going to files, so that it never blocks on a pipe.
    pub fn spawn(&self, command: &mut Command) -> Running {
        let log = || tempfile::NamedTempFile::new_in(self.0.path()).unwrap().keep().unwrap();
        let ((stdout, stdout_path), (stderr, stderr_path)): ((File, _), (File, _)) = (log(), log());
        let child = command.stdout(stdout).stderr(stderr).spawn().unwrap();
        Running { child, stdout_path, stderr_path }
    }

    /// Runs `command` to its end.
    pub fn run(&self, command: &mut Command) -> Outcome {
        self.spawn(command).finish()
    }
}

/// A process that is killed if the test ends first.
pub struct Running {
    /// The process.
    pub child: Child,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
}

impl Running {
    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout_path)
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        read_text(&self.stderr_path)
    }

    /// Waits until either output contains `text`.
    pub fn wait_for_text(&self, text: &str) {
        wait_for(text, || (self.stdout() + &self.stderr()).contains(text).then_some(()));
    }

    /// Sends a signal by name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// Closes its standard input and waits for its end.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = wait_for("a process to exit", || self.child.try_wait().unwrap());
        Outcome { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

/// How a process ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Asserts that the status is 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited_with(0)
    }

    /// Asserts the status.
    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    /// Asserts that either output contains `text`.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }
}
