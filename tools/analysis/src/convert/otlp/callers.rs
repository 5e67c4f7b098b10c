//! Finds the caller of a request that came with a trace id but not with its parent's id.

use rustc_hash::FxHashMap;

/// In a trace with more open spans, there is no telling which one made a call.
const MAX_OPEN: usize = 64;

struct Open {
    span: u64,
    parent: Option<u64>,
    pid: u64,
}

/// The open spans of each trace whose id the program gave. A trace that has had too many is `None`.
#[derive(Default)]
pub struct Callers(FxHashMap<u128, (usize, Option<Vec<Open>>)>);

impl Callers {
    pub fn begin(&mut self, trace: u128, span: u64, parent: Option<u64>, pid: u64) {
        let (count, open) = self.0.entry(trace).or_insert((0, Some(Vec::new())));
        *count += 1;
        open.take_if(|_| *count > MAX_OPEN);
        open.iter_mut().for_each(|open| open.push(Open { span, parent, pid }));
    }

    pub fn end(&mut self, trace: u128, span: u64) {
        let Some((count, open)) = self.0.get_mut(&trace) else { return };
        *count -= 1;
        open.iter_mut().for_each(|open| open.retain(|it| it.span != span));
        if *count == 0 {
            self.0.remove(&trace);
        }
    }

    /// The span of `trace` that has no open child, if there is just one and it is not in process `pid`.
    pub fn find(&self, trace: u128, pid: u64) -> Option<u64> {
        let open = self.0.get(&trace)?.1.as_ref()?;
        let mut leaves =
            open.iter().filter(|it| open.iter().all(|other| other.parent != Some(it.span)));
        leaves
            .next()
            .filter(|only| only.pid != pid && leaves.next().is_none())
            .map(|only| only.span)
    }
}
