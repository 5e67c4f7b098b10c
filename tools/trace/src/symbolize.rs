//! `trace symbolize`.

use crate::console::say;
use crate::reading::rewrite_stacks;
use anyhow::{Context, Result};
use fxtrace_symbols::{Debuginfod, Findings, LateNamer};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "A debug file is used only if it is from the same build as the binary \
that was recorded. It is looked for in each --debug-dir, in /usr/lib/debug, at the binary's own \
path, and then on the debuginfod servers in DEBUGINFOD_URLS.

Examples:
  trace symbolize out.fxt --debug-dir build/symbols -o named.fxt
  DEBUGINFOD_URLS=https://debuginfod.debian.net trace symbolize out.fxt -o named.fxt")]
pub struct Symbolize {
    /// The trace, plain or compressed, or - for standard input
    file: PathBuf,
    /// A folder with debug files or unstripped binaries, under any names. It can be repeated
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// The file to write, or - for standard output. A name ending in .gz or .zst compresses
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl Symbolize {
    pub fn run(self) -> Result<ExitCode> {
        for dir in &self.debug_dir {
            dir.read_dir().with_context(|| format!("cannot read --debug-dir {}", dir.display()))?;
        }
        let mut namer = LateNamer::new(&self.debug_dir, Debuginfod::from_environment());
        rewrite_stacks(&self.file, &self.output, |stack| namer.rename(stack))?;
        for path in namer.named_binaries() {
            say(format_args!("named the frames of {path}"));
        }
        let Findings { without_symbols, unreadable, .. } = namer.findings();
        for (path, reason) in unreadable {
            say(format_args!("could not read the debug information of {path}: {reason}"));
        }
        for path in without_symbols.iter().filter(|path| !unreadable.contains_key(*path)) {
            say(format_args!("found no debug file for {path}"));
        }
        if namer.named_binaries().is_empty() {
            say("no frame got a new name");
        }
        Ok(ExitCode::SUCCESS)
    }
}
