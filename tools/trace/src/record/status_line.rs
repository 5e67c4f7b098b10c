//! Live progress on the terminal's last row.
//!
//! The command shares the terminal, so a line that is redrawn in place would garble its output. This
//! one sits outside the scrolling region, and the cursor is put back after each draw.

use rustix::termios::{self, LocalModes};
use signal_hook::consts::{SIGQUIT, SIGTSTP};
use signal_hook::{iterator::Signals, low_level::emulate_default_handler};
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Scrolls if the cursor is on the last row, and leaves it in its column above that row.
const MAKE_ROOM: &str = "\x1bD\x1bM";

/// The terminal's height while the last row is ours.
static RESERVED: Mutex<Option<u16>> = Mutex::new(None);

/// Gives the row back when dropped.
pub struct StatusLine(());

impl StatusLine {
    /// `None` if standard error is not a terminal that can do this.
    pub fn new() -> Option<Self> {
        let is_capable = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        is_capable.then_some(Self(()))
    }

    pub fn show(&mut self, text: &str) {
        let stderr = io::stderr();
        let is_foreground =
            termios::tcgetpgrp(&stderr).is_ok_and(|group| group == rustix::process::getpgrp());
        // A full-screen program reads keys one by one, and needs every row.
        let is_line_based = termios::tcgetattr(&stderr)
            .is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        let size = termios::tcgetwinsize(&stderr)
            .ok()
            .filter(|size| size.ws_row > 2 && is_foreground && is_line_based);
        let Some(size) = size else { return drop(hide()) };
        let (rows, text) = (
            size.ws_row,
            text.chars().take(size.ws_col.saturating_sub(1).into()).collect::<String>(),
        );
        static WATCHER: Once = Once::new();
        WATCHER.call_once(hide_at_signals);
        let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
        let room = if reserved.replace(rows) == Some(rows) { "" } else { MAKE_ROOM };
        draw(&format!(
            "{room}{SAVE_CURSOR}\x1b[1;{}r\x1b[{rows};1H\x1b[0;7m{text}\x1b[0m\x1b[K{RESTORE_CURSOR}",
            rows - 1
        ));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        drop(hide());
    }
}

/// Nothing is drawn while the guard lives.
fn hide() -> MutexGuard<'static, Option<u16>> {
    let mut reserved = RESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(rows) = reserved.take() {
        draw(&format!("{SAVE_CURSOR}\x1b[r\x1b[{rows};1H\x1b[2K{RESTORE_CURSOR}"));
    }
    reserved
}

/// Ctrl-Z and Ctrl-\ must not hand the shell a terminal with a row missing.
fn hide_at_signals() {
    let Ok(mut signals) = Signals::new([SIGTSTP, SIGQUIT]) else { return };
    std::thread::spawn(move || {
        for signal in &mut signals {
            let _hidden = hide();
            let _ = emulate_default_handler(signal);
        }
    });
}

/// One write, so that the command's output cannot land in the middle.
fn draw(sequence: &str) {
    let _ = io::stderr().write_all(sequence.as_bytes());
}
