//! Standard output, and messages on standard error.

use crate::text;
use std::io::{self, Write};

/// One of our own messages, as a line.
pub fn line(message: impl std::fmt::Display) -> String {
    format!("trace: {}\n", text::printable(&message.to_string()))
}

pub fn say(message: impl std::fmt::Display) {
    say_lines(&line(message));
}

/// Writes to standard error, if anyone is there to read it.
pub fn say_lines(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Writes to standard output, and takes `| head` quietly.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write standard output"))
        }
        _ => Ok(()),
    }
}
