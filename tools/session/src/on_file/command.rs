//! The command as the user wrote it, and how a path gets into it: as a whole argument, with no shell.

use crate::error::Error;
use crate::{inherited, program};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The word that stands for the file.
const PLACEHOLDER: &str = "{}";
const SHELL_WORDS: [&str; 11] = ["|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1", "$1", "$@"];

/// What to run on each finished file.
#[derive(Clone, Debug)]
pub struct FileCommand {
    program: String,
    arguments: Vec<String>,
    /// The file that takes the command's output, in place of standard error.
    pub log: Option<PathBuf>,
}

impl FileCommand {
    /// Takes a program and its arguments. Refuses words that only a shell would understand.
    pub fn new(words: &[String]) -> Result<Self, String> {
        const SHELL: &str = r#"for a shell, write sh -c '... "$1" ...' sh"#;
        let (program, arguments) = words.split_first().ok_or("name a program")?;
        if let Some(word) = words.iter().find(|word| SHELL_WORDS.contains(&word.as_str())) {
            return Err(format!(
                "no shell runs the command, so `{word}` would be plain text; {SHELL}"
            ));
        }
        let is_spliced = |word: &&String| word.contains(PLACEHOLDER) && *word != PLACEHOLDER;
        if let Some(word) = arguments.iter().find(is_spliced) {
            return Err(format!("{{}} must be a word of its own, not a part of `{word}`; {SHELL}"));
        }
        Ok(Self { program: program.clone(), arguments: arguments.to_vec(), log: None })
    }

    /// Refuses a program that is not there, before anything has been recorded.
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_executable = |path: PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        match program::candidates(self.program.as_ref()).into_iter().any(is_executable) {
            true => Ok(()),
            false => Err(Error::NoFileCommand(self.program.clone())),
        }
    }

    /// Runs the command on `path`, to its end.
    pub(super) fn run(&self, path: &Path) -> io::Result<()> {
        let mut command = Command::new(&self.program);
        for word in &self.arguments {
            command.arg(if word == PLACEHOLDER { path.as_os_str() } else { OsStr::new(word) });
        }
        if !self.arguments.iter().any(|word| word == PLACEHOLDER) {
            command.arg(path);
        }
        let output = match &self.log {
            Some(log) => File::options().append(true).create(true).mode(0o600).open(log)?,
            None => io::stderr().as_fd().try_clone_to_owned()?.into(),
        };
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        inherited::restore_in(&mut command, &[0, 1, 2]);
        let status = command.status()?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}
