//! What goes through the sort, and its form as words.

use super::node::Node;
use crate::external_sort::{Key, Sorter};
use crate::names::Name;
use crate::timeline::{Ending, Span, SpanKind};
use fxtrace_format::record::Thread;

/// By what other items refer to a span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Id {
    #[default]
    None,
    /// The id of a task or an async span.
    Task(u64),
    /// A number for any other span.
    Serial(u64),
    /// The span that last sent the flow with this id.
    Flow(u64),
}

pub enum Item<'a> {
    /// A span, or a poll that has fields. If it has no `parent`, it may have the one that sent `flow`.
    Span { node: Node, serial: u64, parent: Id, flow: Id },
    /// An instant or a flow event in the span `owner`, as [`crate::events::hold`] writes it.
    Mark { time: u64, owner: Id, event: &'a [u64] },
}

const KINDS: [SpanKind; 3] = [SpanKind::Async, SpanKind::Thread, SpanKind::Poll];
const ENDINGS: [Ending; 4] = [Ending::Seen, Ending::Lost, Ending::Abandoned, Ending::Open];
/// In place of a span's rank, after which a mark therefore comes.
const MARK: u64 = u64::MAX;

impl Id {
    fn to_words(self) -> [u64; 2] {
        match self {
            Self::None => [0, 0],
            Self::Task(id) => [1, id],
            Self::Serial(id) => [2, id],
            Self::Flow(id) => [3, id],
        }
    }

    fn from_words([sort, id]: [u64; 2]) -> Self {
        [Self::None, Self::Task(id), Self::Serial(id), Self::Flow(id)][sort as usize]
    }
}

impl<'a> Item<'a> {
    /// Spans that begin together go from the outside in.
    pub fn write(&self, sorter: &mut Sorter) {
        match self {
            Self::Span { node: Node { span, category, depth, events }, serial, parent, flow } => {
                let rank = if span.kind == SpanKind::Async { *serial } else { 1 << 63 | depth };
                let kind = KINDS.iter().take_while(|kind| **kind != span.kind).count();
                let ending = ENDINGS.iter().take_while(|ending| **ending != span.ending).count();
                let small = [span.name.index(), span.label.index(), category.index(), kind, ending]
                    .map(|it| it as u64);
                let Thread { pid, tid } = span.thread;
                sorter.push([span.start, !span.end, rank], |words| {
                    words.extend([parent, flow].into_iter().flat_map(|id| id.to_words()));
                    words.extend([*serial, span.id, pid, tid, *depth].iter().chain(&small));
                    words.extend(events);
                });
            }
            Self::Mark { time, owner, event } => sorter.push([*time, MARK, MARK], |words| {
                words.extend(owner.to_words().iter().chain(*event));
            }),
        }
    }

    pub fn read([start, inverse_end, rank]: Key, mut words: &'a [u64]) -> Self {
        let owner = Id::from_words(take(&mut words));
        if rank == MARK {
            return Self::Mark { time: start, owner, event: words };
        }
        let flow = Id::from_words(take(&mut words));
        let [serial, id, pid, tid, depth, name, label, category, kind, ending] = take(&mut words);
        let span = Span {
            name: Name::at(name as usize),
            label: Name::at(label as usize),
            kind: KINDS[kind as usize],
            ending: ENDINGS[ending as usize],
            thread: Thread { pid, tid },
            start,
            end: !inverse_end,
            children_ns: 0,
            id,
        };
        let node =
            Node { span, category: Name::at(category as usize), depth, events: words.into() };
        Self::Span { node, serial, parent: owner, flow }
    }
}

fn take<const N: usize>(words: &mut &[u64]) -> [u64; N] {
    let (first, rest) = words.split_first_chunk().expect("`write` wrote these words");
    *words = rest;
    *first
}
