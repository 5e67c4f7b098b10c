//! What the manager knows of one of a provider's threads or tracks.

use crate::check::ThreadSpans;
use crate::names::Names;
use fxtrace_format::conventions::ids::{self, MAX_TASK_ID};
use fxtrace_format::writer::{Run, RunSummary};
use fxtrace_ipc::buffer::handover::Owner;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::*};

/// Translates a thread id from the provider's pid namespace to the manager's.
pub type TidResolver = Box<dyn FnMut(u32) -> Option<u32> + Send>;

pub(super) struct Writer {
    tid: u64,
    pub name: Arc<[u8]>,
    pub addressee: Option<u32>,
    pub spans: ThreadSpans,
}

impl Writer {
    pub fn new(owner: Owner, resolve_tid: &mut TidResolver) -> Self {
        let real =
            Some(owner.tid).filter(|tid| (1..=MAX_TASK_ID).contains(tid)).and_then(resolve_tid);
        Self {
            tid: real.map_or_else(made_up_tid, u64::from),
            name: Arc::default(),
            addressee: Some(owner.recording).filter(|recording| *recording != 0),
            spans: ThreadSpans::default(),
        }
    }

    pub fn empty_run(&self, names: &Names) -> Run<'static> {
        Run {
            provider: names.provider().clone(),
            tid: self.tid,
            thread_name: self.name.clone(),
            open_before: self.spans.begins.clone(),
            open_after: self.spans.begins.clone(),
            records: Cow::Borrowed(&[]),
            summary: RunSummary::default(),
            is_last: false,
        }
    }
}

fn made_up_tid() -> u64 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    ids::made_up_tid(NEXT.fetch_add(1, Relaxed).into())
}
