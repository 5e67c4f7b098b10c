//! `trace open`.

use super::terminal;
use crate::console::say;
use anyhow::Result;
use fxtrace_analysis::serve::{ADDRESS, FileServer, UI_ORIGIN};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

#[derive(clap::Args)]
#[command(
    after_help = "The browser fetches the file from this machine, once, and then the command \
ends. Nothing is uploaded.

Examples:
  trace open out.fxt
  trace open out.fxt --no-browser    # on a server, behind ssh -L 9001:127.0.0.1:9001"
)]
pub struct Open {
    /// The trace, plain or gzipped, or - for standard input
    file: PathBuf,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
}

impl Open {
    pub fn run(self) -> Result<ExitCode> {
        serve(&self.file, !self.no_browser).map(|()| ExitCode::SUCCESS)
    }
}

/// Shows the trace at `path` in the Perfetto UI, and returns when the browser has fetched it.
pub fn open_in_browser(path: &Path) -> Result<()> {
    serve(path, true)
}

fn serve(path: &Path, starts_browser: bool) -> Result<()> {
    let server = FileServer::new(terminal::open(path)?)?;
    let page = server.page();
    say(format_args!("opening {page}"));
    say("if no browser opens, visit that address; from another machine, first run");
    say(format_args!("    ssh -L 9001:{ADDRESS} THIS-HOST"));
    if !fxtrace_analysis::is_standard(path) {
        say(format_args!("or drop {} on {UI_ORIGIN}", std::path::absolute(path)?.display()));
    }
    if starts_browser {
        let mut opener = Command::new("xdg-open");
        opener.arg(&page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // A browser that this starts must outlive a Ctrl-C here.
        std::os::unix::process::CommandExt::process_group(&mut opener, 0);
        if let Err(error) = opener.spawn() {
            say(format_args!("cannot run xdg-open: {error}"));
        }
    }
    say("waiting for the browser; Ctrl-C gives up");
    server.serve()?;
    say("the browser has the trace");
    Ok(())
}
