//! What the reading commands share: opening inputs, progress, warnings and standard output.

use crate::console::say;
use crate::text::printable;
use anyhow::{Result, bail};
use fxtrace_analysis::{Input, Scan, is_standard, without_controls};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::cell::RefCell;

use std::io::{self, IsTerminal};

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Work that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(300);
const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} ({eta} left)";
const COUNTER: &str = "{msg} {bytes} ({bytes_per_sec})";

/// Opens a trace without showing progress.
pub fn open_silently(path: &Path) -> Result<Input> {
    if is_standard(path) && io::stdin().is_terminal() {
        bail!("standard input is a terminal; name a trace, or pipe one in");
    }
    Ok(Input::open(path)?)
}

/// Opens a trace whose passes show their progress on a terminal, until it is dropped.
pub fn open(path: &Path) -> Result<Input> {
    let input = open_silently(path)?;
    let (with_size, without) =
        (ProgressStyle::with_template(BAR)?, ProgressStyle::with_template(COUNTER)?);
    let message = format!("reading {}", printable(input.name()));
    let pass = RefCell::new(None::<ProgressBar>);
    let opened = Instant::now();
    Ok(input.with_progress(Rc::new(move |done, size| {
        let mut pass = pass.borrow_mut();
        if Some(done) == size {
            *pass = None;
        } else if opened.elapsed() > QUIET_TIME {
            let bar = pass.get_or_insert_with(|| {
                let (bar, style) = match size {
                    Some(size) => (ProgressBar::new(size), &with_size),
                    None => (ProgressBar::no_length(), &without),
                };
                let bar = bar.with_style(style.clone()).with_message(message.clone());
                bar.with_finish(ProgressFinish::AndClear)
            });
            bar.set_position(done);
        }
    })))
}

/// A sentence for each damaged place.
pub fn damage_lines(scan: &Scan) -> Vec<String> {
    let listed = scan.damage.iter();
    let listed = listed.map(|damage| format!("damage at byte {}: {}", damage.offset, damage.cause));
    let unlisted = scan.damaged_places - scan.damage.len() as u64;
    listed.chain((unlisted > 0).then(|| format!("damage in {unlisted} more places"))).collect()
}

/// Says on standard error where a trace is damaged.
pub fn warn_of_damage(scan: &Scan) {
    for line in damage_lines(scan) {
        say(format_args!("{}: {line}", scan.name));
    }
}

/// Prints a result as JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    crate::console::print(&without_controls(&(serde_json::to_string_pretty(value)? + "\n")))
}
