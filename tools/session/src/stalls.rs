//! Brings the stalls that the profiler sees to the session, as triggers that have fired.

use crate::error::Error;
use crate::plan::Plan;
use fxtrace_manager::protocol::{Cause, Trigger};
use fxtrace_profiler::{Stall, StallWatch};
use std::sync::Arc;
use tokio::sync::mpsc;

/// Has the plan's profiler watch for the shortest stall among its triggers, if there is any.
pub fn watch(plan: &mut Plan, sender: mpsc::Sender<Cause>) -> Result<(), Error> {
    let thresholds = plan.config.triggers.iter().filter_map(|trigger| match trigger {
        Trigger::Stall(threshold) => Some(*threshold),
        _ => None,
    });
    let Some(threshold) = thresholds.min() else { return Ok(()) };
    let options = plan.profiler.as_mut().filter(|it| it.sampling.is_some() && it.thread_states);
    let report = Arc::new(move |Stall { pid, begin_ns, time_ns }| {
        let (trigger, pid, begin_ns) = (Trigger::Stall(threshold), pid.into(), Some(begin_ns));
        let _ = sender.try_send(Cause { trigger, pid, time_ns, begin_ns });
    });
    options.ok_or(Error::StallsNeedWaits)?.stalls = Some(StallWatch { threshold, report });
    Ok(())
}
