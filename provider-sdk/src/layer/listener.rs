//! What is done for the layer on the SDK's thread, in a forked child, and at `exit`.

use super::hidden::{self, HiddenSpans};
use super::{interest, recorder};
use crate::link::listener::{self, Listener, Outbox};
use crate::os::fork::{self, ForkHandlers};
use crate::states::{SYSTEM, any_recording};
use fxtrace_ipc::control::{ToManager, ToProvider};
use std::sync::Once;

struct LayerListener {
    outbox: Outbox,
    /// What the manager has been told of.
    reported: Vec<HiddenSpans>,
}

impl LayerListener {
    fn new(outbox: Outbox) -> Self {
        Self { outbox, reported: Vec::new() }
    }

    fn report_hidden_spans(&mut self) {
        let hidden = hidden::hidden_spans();
        for HiddenSpans { cause, level, target, name } in
            hidden.iter().filter(|it| !self.reported.contains(it)).copied()
        {
            self.outbox.send(&ToManager::HiddenSpans {
                cause,
                level,
                target: target.into(),
                name: name.into(),
            });
        }
        self.reported = hidden;
    }

    fn flush(&mut self) {
        recorder::begin_open_spans();
        self.report_hidden_spans();
    }
}

impl Listener for LayerListener {
    fn recordings_changed(&mut self) {
        interest::recordings_changed();
    }

    fn hear(&mut self, message: &ToProvider) {
        if matches!(message, ToProvider::Flush { .. }) {
            self.flush();
        }
    }

    fn tick(&mut self, is_recorded: bool) {
        interest::correct_late_answers();
        if is_recorded {
            recorder::sweep();
        }
    }
}

pub(super) fn start() {
    extern "C" fn in_child() {
        interest::after_fork_in_child();
    }
    extern "C" fn at_exit() {
        if any_recording() {
            LayerListener::new(Outbox::of(SYSTEM)).flush();
        }
    }
    static AT_FORK: ForkHandlers = ForkHandlers::in_child(in_child);
    static STARTED: Once = Once::new();
    if !cfg!(feature = "disabled") {
        AT_FORK.install();
        STARTED.call_once(|| fork::at_exit(at_exit));
        listener::add(|outbox| Box::new(LayerListener::new(outbox)));
    }
}
