//! Live progress on the terminal's last row.
//!
//! The command shares the terminal, so a line that is redrawn in place would garble its output. The
//! status line sits outside the scrolling region, and the cursor is put back after each draw.

use rustix::termios::{self, LocalModes};
use std::io::{self, IsTerminal, Write};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Scrolls if the cursor is on the last row, and leaves it in its column above that row.
const MAKE_ROOM: &str = "\x1bD\x1bM";

/// Gives the row back when dropped.
pub struct StatusLine {
    /// The terminal's height while the last row is ours.
    reserved: Option<u16>,
}

/// Whether a program reads the terminal's keys one by one, as a prompt or a full-screen program does.
pub fn is_reading_keys() -> bool {
    termios::tcgetattr(io::stderr())
        .is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

impl StatusLine {
    /// `None` if standard error is not a terminal that can do this.
    pub fn new() -> Option<Self> {
        let is_capable = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        is_capable.then_some(Self { reserved: None })
    }

    pub fn show(&mut self, text: &str) {
        let stderr = io::stderr();
        let is_foreground =
            termios::tcgetpgrp(&stderr).is_ok_and(|group| group == rustix::process::getpgrp());
        // A full-screen program needs every row.
        let size = termios::tcgetwinsize(&stderr)
            .ok()
            .filter(|size| size.ws_row > 2 && is_foreground && !is_reading_keys());
        let Some(size) = size else { return self.hide() };
        let rows = size.ws_row;
        let text: String = text.chars().take(size.ws_col.saturating_sub(1).into()).collect();
        let room = if self.reserved.replace(rows) == Some(rows) { "" } else { MAKE_ROOM };
        draw(&format!(
            "{room}{SAVE_CURSOR}\x1b[1;{}r\x1b[{rows};1H\x1b[0;7m{text}\x1b[0m\x1b[K{RESTORE_CURSOR}",
            rows - 1
        ));
    }

    /// Gives the row back until the next [`Self::show`].
    pub fn hide(&mut self) {
        if let Some(rows) = self.reserved.take() {
            draw(&format!("{SAVE_CURSOR}\x1b[r\x1b[{rows};1H\x1b[2K{RESTORE_CURSOR}"));
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.hide();
    }
}

/// One write, so that the command's output cannot land in the middle.
fn draw(sequence: &str) {
    let _ = io::stderr().write_all(sequence.as_bytes());
}
