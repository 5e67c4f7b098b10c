//! What is done for the layer on the SDK's thread, in a forked child, and at `exit`.

use super::hidden::{self, HiddenSpans};
use super::{interest, recorder};
use crate::link::listener::{self, Listener, Outbox};
use crate::lock::Lock;
use crate::os::fork::{self, ForkHandlers};
use crate::states::{SYSTEM, any_recording};
use fxtrace_ipc::control::{ToManager, ToProvider};
use std::sync::Once;

struct LayerListener {
    outbox: Outbox,
    /// The last list that the manager was sent.
    reported: Option<Vec<HiddenSpans>>,
}

impl LayerListener {
    fn new(outbox: Outbox) -> Self {
        Self { outbox, reported: None }
    }

    fn report_hidden_spans(&mut self) {
        // The SDK's thread and `exit` both report. Their lists must not mix, and the newest must come last.
        static REPORTING: Lock = Lock::new();
        let _reporting = REPORTING.lock();
        let hidden = hidden::hidden_spans();
        if self.reported.as_ref() == Some(&hidden) {
            return;
        }
        for HiddenSpans { cause, level, target, name } in hidden.iter().copied() {
            self.outbox.send(&ToManager::HiddenSpans {
                cause,
                level,
                target: target.into(),
                name: name.into(),
            });
        }
        self.outbox.send(&ToManager::EndOfHiddenSpans);
        self.reported = Some(hidden);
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
        // For `trace doctor`. Until a subscriber is set, the program may be about to set the layer's.
        if tracing_core::dispatcher::has_been_set() {
            self.report_hidden_spans();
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
