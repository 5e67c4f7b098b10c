//! `trace open`.

use super::terminal;
use crate::console::{say, say_lines};
use crate::units::{duration, moment, parse_size};
use anyhow::Result;
use bytesize::ByteSize;
use fxtrace_analysis::serve::{ADDRESS, FileServer, PUBLIC_UI, Ui};
use fxtrace_analysis::viewer::{Part, SlowSpan, Viewable, nested_copy};
use fxtrace_analysis::{Input, is_standard};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

/// Perfetto takes 12 times the size of a trace of tasks, and a browser may give a tab only 2 GB.
const DEFAULT_MAX_SIZE: &str = "150MB";

#[derive(clap::Parser)]
#[command(
    after_help = "The browser fetches the file from this machine, once, and then the command \
ends. Nothing is uploaded.

Examples:
  trace open out.fxt
  trace open out.fxt --no-browser    # on a server, behind ssh -L 9001:127.0.0.1:9001
  trace open day.fxt --span request  # only the part around the slowest request"
)]
pub struct Open {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// Only print the page's address
    #[arg(long)]
    no_browser: bool,
    /// Of a trace that is too large, show the part around the slowest span of this name
    #[arg(long, value_name = "NAME")]
    span: Option<String>,
    /// Offer a part of a trace that is larger than this, before compression
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = DEFAULT_MAX_SIZE)]
    max_size: u64,
    /// Where the Perfetto UI is served
    #[arg(long, value_name = "URL", default_value = PUBLIC_UI)]
    ui: Ui,
}

/// Shows the trace at `path` in the Perfetto UI, and returns when the browser has fetched it.
pub fn open_in_browser(path: &Path) -> Result<()> {
    let words = ["open".as_ref(), "--".as_ref(), path.as_os_str()];
    <Open as clap::Parser>::try_parse_from(words)?.run().map(drop)
}

impl Open {
    pub fn run(self) -> Result<ExitCode> {
        let input = self.choose(Viewable::read(terminal::open(&self.file)?)?)?;
        let server = FileServer::new(&input, self.ui)?;
        let (copy, scan) = nested_copy(input)?;
        terminal::warn_of_damage(&scan);
        let page = server.page();
        say(format_args!("opening {page}"));
        say("if no browser opens, visit that address; from another machine, first run");
        say(format_args!("    ssh -L 9001:{ADDRESS} THIS-HOST"));
        if !self.no_browser {
            start_browser(&page);
        }
        say("when Chrome asks to \"access other apps and services on this device\", click Allow");
        say(
            "if it was refused before, the page stays empty: click the icon left of the address, open",
        );
        say("    Site settings, allow \"Apps on device\" or \"Local network access\", and reload");
        say("waiting for the browser; Ctrl-C gives up");
        server.serve(copy)?;
        say("the browser has the trace");
        Ok(ExitCode::SUCCESS)
    }

    /// The whole trace if it fits the UI, or if the user wants to try.
    fn choose(&self, trace: Viewable) -> Result<Input> {
        let part = trace.part(self.span.as_deref(), self.max_size)?;
        if trace.bytes <= self.max_size {
            return Ok(trace.into_whole());
        }
        let (size, limit) =
            (ByteSize(trace.bytes).display().si(), ByteSize(self.max_size).display().si());
        say(format_args!(
            "the trace has {size}, which is too large for the UI (--max-size is {limit})"
        ));
        describe(&part);
        if self.span.is_none() && !is_standard(&self.file) && io::stdin().is_terminal() {
            say_lines("trace: open that part? n opens the whole trace [Y/n] ");
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if answer.trim().starts_with(['n', 'N']) {
                return Ok(trace.into_whole());
            }
        }
        Ok(trace.into_part(&part)?)
    }
}

fn describe(Part { window_ns, inside, outside }: &Part) {
    let (from, to) = (moment(window_ns.start), moment(window_ns.end));
    let slowest = |SlowSpan { name, at_ns, duration_ns }: &SlowSpan| {
        format!("the slowest {name} ({} at {})", duration(*duration_ns), moment(*at_ns))
    };
    say(format_args!("the part from {from} to {to} fits"));
    inside.iter().for_each(|span| say(format_args!("    it has {}", slowest(span))));
    for span in outside {
        say(format_args!("    --span {} gives {}", shell_words::quote(&span.name), slowest(span)));
    }
}

fn start_browser(page: &str) {
    let mut opener = Command::new("xdg-open");
    opener.arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // A browser that this starts must outlive a Ctrl-C here.
    std::os::unix::process::CommandExt::process_group(&mut opener, 0);
    if let Err(error) = opener.spawn() {
        say(format_args!("cannot run xdg-open: {error}"));
    }
}
