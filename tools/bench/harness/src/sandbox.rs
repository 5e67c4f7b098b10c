//! Runs programs, away from the user's own manager and files, and says what they used.

use crate::os;
use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(10);

/// A temporary working folder with a private runtime folder in it.
pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// An empty one, with no manager.
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Any program, set to run in here.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("FXTRACE_RUNTIME_DIR", self.path("run"));
        command.stdin(Stdio::null());
        command
    }

    /// The same. With `drops_privilege`, root gives up its capabilities, and so gets no kernel frames or wake-ups.
    pub fn command_for(&self, program: impl AsRef<OsStr>, drops_privilege: bool) -> Command {
        if !drops_privilege {
            return self.command(program);
        }
        let mut command = self.command("setpriv");
        command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(program);
        command
    }

    /// Runs `trace manager` as a child, so that its CPU time can be read, and waits until it listens.
    pub fn start_manager(&self, trace: &Path) -> Result<Running> {
        let manager = Running::start(self.command(trace).arg("manager"))?;
        self.wait_for_file("run/consumer.sock")?;
        Ok(manager)
    }

    /// Waits until something has made the file `name` in the working folder.
    pub fn wait_for_file(&self, name: &str) -> Result<()> {
        let started = Instant::now();
        while !self.path(name).exists() {
            ensure!(started.elapsed() < PATIENCE, "{name} did not appear");
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

/// What a program that has ended used and printed. It includes the children that the program waited for.
#[derive(Clone, Debug)]
pub struct Usage {
    /// From its start to its end.
    pub wall: Duration,
    /// In the kernel and outside it.
    pub cpu: Duration,
    /// The largest resident size of any one process.
    pub peak_bytes: u64,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs `command` to its end, which must be a success.
pub fn run(command: &mut Command) -> Result<Usage> {
    Running::start(command)?.finish()
}

/// A child whose output goes to temporary files. Dropping it sends SIGTERM and waits.
pub struct Running {
    pid: u32,
    is_reaped: bool,
    description: String,
    started: Instant,
    outputs: [File; 2],
}

impl Running {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        command.stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?);
        let (description, started) = (format!("{command:?}"), Instant::now());
        let pid = command.spawn().with_context(|| format!("cannot run {description}"))?.id();
        Ok(Self { pid, is_reaped: false, description, started, outputs })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its CPU time so far, without its children's.
    pub fn cpu(&self) -> Result<Duration> {
        Ok(os::process_cpu(self.pid)?)
    }

    /// A size in `/proc/PID/status`, such as `RssAnon`, in bytes.
    pub fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let size = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1));
        Ok(size.with_context(|| format!("{} has ended", self.description))?.parse::<f64>()?
            * 1024.0)
    }

    /// Sends SIGTERM, and then does what [`Self::finish`] does.
    pub fn stop(self) -> Result<Usage> {
        os::terminate(self.pid);
        self.finish()
    }

    /// Waits for its end, which must be a success.
    pub fn finish(mut self) -> Result<Usage> {
        let (status, cpu, peak_bytes) = os::reap(self.pid)?;
        let wall = self.started.elapsed();
        self.is_reaped = true;
        let (stdout, stderr) = (read_text(&self.outputs[0])?, read_text(&self.outputs[1])?);
        ensure!(status.success(), "{} ended with {status}\n{stderr}", self.description);
        Ok(Usage { wall, cpu, peak_bytes, stdout, stderr })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_reaped {
            os::terminate(self.pid);
            let _ = os::reap(self.pid);
        }
    }
}

fn read_text(mut file: &File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
