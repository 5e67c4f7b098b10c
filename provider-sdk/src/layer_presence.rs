//! Notices a program that uses the `tracing` crate, but calls only `init`.
//!
//! Such a program has no thread of the SDK's, so it can tell the manager only at exit.

use crate::link::listener::Outbox;
use crate::states::{Category, SYSTEM};
use fxtrace_format::categories::Level;
use fxtrace_ipc::control::{HiddenBy, ToManager};
use std::sync::OnceLock;
use tracing_core::dispatcher;

/// Set when the first layer is made, to whether the program had already used another subscriber.
pub(crate) static LAYER_CAME_LATE: OnceLock<bool> = OnceLock::new();

pub(crate) extern "C" fn report_at_exit() {
    let is_missing = LAYER_CAME_LATE.get().is_none() && dispatcher::has_been_set();
    if is_missing && Category::OWN.current_backends().is_some() {
        let (cause, level, outbox) = (HiddenBy::NoLayer, Level::Error, Outbox::of(SYSTEM));
        outbox.send(&ToManager::HiddenSpans { cause, level, target: "".into(), name: "".into() });
        outbox.send(&ToManager::EndOfHiddenSpans);
    }
}
