//! Refuses a plan whose outputs would destroy each other, or the command.

use crate::destination::Destination;
use crate::error::Error;
use crate::plan::Plan;
use crate::program::candidates;
use fxtrace_format::file::{self, is_same};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn check(plan: &Plan) -> Result<(), Error> {
    if plan.on_file.is_some() && plan.destination.regular_file().is_none() {
        return Err(Error::FileCommandNeedsFile);
    }
    let trace = match &plan.destination {
        Destination::File(path) => Some(path.as_path()),
        Destination::Stdout => Some(Path::new("/dev/stdout")),
        Destination::NewFile(_) | Destination::Unix(_) | Destination::Tcp(_) => None,
    };
    if let Some(trace) = trace {
        spare_command(plan, trace, ".fxt").map_err(|cause| plan.destination.error(cause))?;
    }
    let Some(summary) = &plan.summary_file else { return Ok(()) };
    let checked = if trace.is_some_and(|trace| is_same(trace, summary)) {
        Err(io::Error::other("it is both the trace and --summary-json"))
    } else if file::open_unfinished(summary).is_some() {
        Err(file::in_use())
    } else {
        spare_command(plan, summary, ".json")
    };
    checked.map_err(|cause| Destination::File(summary.clone()).error(cause))
}

/// Refuses an `output` that is the command, or one of its arguments, as in `-o app.py -- python app.py`.
/// An argument with the output's usual `extension` is taken to be meant as the output.
fn spare_command(plan: &Plan, output: &Path, extension: &str) -> io::Result<()> {
    let Some((program, arguments)) = plan.command.split_first().filter(|_| output.is_file()) else {
        return Ok(());
    };
    let is_usual = file::split_name(output).1.as_bytes().starts_with(extension.as_bytes());
    if candidates(program).iter().any(|path| is_same(path, output)) {
        Err(io::Error::other("it is the command to run"))
    } else if !is_usual && arguments.iter().any(|argument| is_same(argument.as_ref(), output)) {
        Err(io::Error::other("it is an argument of the command"))
    } else {
        Ok(())
    }
}
