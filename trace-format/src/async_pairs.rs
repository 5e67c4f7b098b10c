//! Pairs the begins and ends of async spans, which belong together if they have the same id and name.
//!
//! The halves come in file order. An end on another thread may stand before its begin, so whichever
//! half comes first waits for the other. Spans with the same id and name nest.

use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;

/// A whole span: what the caller gave with each half, and their times.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Pair<B, E> {
    pub begin: B,
    pub begin_ns: u64,
    pub end: E,
    pub end_ns: u64,
}

/// A half that has not met its other half, with its time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Half<B, E> {
    Begin(u64, B),
    End(u64, E),
}

/// The halves that wait under one id and name.
enum Waiting<B, E> {
    One(Half<B, E>),
    /// The program has used the id again.
    Many(Box<Many<B, E>>),
}

/// Both lists are in time order.
struct Many<B, E> {
    begins: VecDeque<(u64, B)>,
    ends: VecDeque<(u64, E)>,
}

/// The halves that wait. `N` stands for a name, and `B` and `E` are kept with a begin and an end.
pub struct AsyncPairs<N, B, E = ()> {
    waiting: FxHashMap<(u64, N), Waiting<B, E>>,
    halves: usize,
    needs_time_order: bool,
}

impl<N, B, E> Default for AsyncPairs<N, B, E> {
    fn default() -> Self {
        Self { waiting: FxHashMap::default(), halves: 0, needs_time_order: false }
    }
}

impl<N: Eq + Hash, B, E> AsyncPairs<N, B, E> {
    /// Takes a begin, and returns the whole span if its end came first.
    #[inline]
    pub fn begin(&mut self, id: u64, name: N, time_ns: u64, begin: B) -> Option<Pair<B, E>> {
        self.add((id, name), Half::Begin(time_ns, begin))
    }

    /// Takes an end, and returns the whole span if its begin came first.
    #[inline]
    pub fn end(&mut self, id: u64, name: N, time_ns: u64, end: E) -> Option<Pair<B, E>> {
        self.add((id, name), Half::End(time_ns, end))
    }

    /// Whether a begin with this id and name waits for its end.
    #[inline]
    pub fn is_open(&self, id: u64, name: N) -> bool {
        self.waiting.get(&(id, name)).is_some_and(|waiting| match waiting {
            Waiting::One(half) => matches!(half, Half::Begin(..)),
            Waiting::Many(many) => !many.begins.is_empty(),
        })
    }

    /// Whether an id and name were used again before they had been paired. The pairs are then sure to be
    /// right only if the halves came in time order.
    pub fn needs_time_order(&self) -> bool {
        self.needs_time_order
    }

    /// How many halves wait.
    pub fn waiting(&self) -> usize {
        self.halves
    }

    /// The begins that wait, in no particular order.
    pub fn open(&self) -> impl Iterator<Item = &B> {
        self.waiting.values().flat_map(|waiting| {
            let (one, many) = match waiting {
                Waiting::One(Half::Begin(_, begin)) => (Some(begin), None),
                Waiting::One(Half::End(..)) => (None, None),
                Waiting::Many(many) => (None, Some(&many.begins)),
            };
            many.into_iter().flatten().map(|(_, begin)| begin).chain(one)
        })
    }

    /// The same, to be changed.
    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut B> {
        self.waiting.values_mut().flat_map(|waiting| {
            let (one, many) = match waiting {
                Waiting::One(Half::Begin(_, begin)) => (Some(begin), None),
                Waiting::One(Half::End(..)) => (None, None),
                Waiting::Many(many) => (None, Some(&mut many.begins)),
            };
            many.into_iter().flatten().map(|(_, begin)| begin).chain(one)
        })
    }

    /// Every half that waits, with its id. The begins of one id and name come outermost first.
    pub fn into_unpaired(self) -> impl Iterator<Item = (u64, Half<B, E>)> {
        self.waiting
            .into_iter()
            .flat_map(|((id, _), waiting)| waiting.into_halves().map(move |half| (id, half)))
    }

    /// Bounds the memory of a reader that never ends. Once `limit` halves wait, a quarter of them are
    /// forgotten: first the oldest ends, whose begins mostly came before the recording, and then the
    /// newest begins, since the spans that have been open longest matter most.
    #[inline]
    pub fn limit_to(&mut self, limit: usize) {
        if self.halves >= limit {
            self.keep(limit - limit / 4);
        }
    }

    #[cold]
    fn keep(&mut self, count: usize) {
        let rank = |half: &Half<B, E>| match half {
            Half::Begin(time_ns, _) => (false, *time_ns),
            Half::End(time_ns, _) => (true, !time_ns),
        };
        let entries: Vec<_> = self.waiting.drain().collect();
        let (mut keys, mut halves) = (Vec::new(), Vec::new());
        for (key, waiting) in entries {
            halves.extend(waiting.into_halves().map(|half| (keys.len(), half)));
            keys.push((key, None));
        }
        halves.sort_by_key(|(_, half)| rank(half));
        halves.truncate(count);
        self.halves = halves.len();
        for (at, half) in halves {
            match &mut keys[at].1 {
                None => keys[at].1 = Some(Waiting::One(half)),
                Some(waiting) => waiting.as_many().insert(half),
            }
        }
        self.waiting.extend(keys.into_iter().filter_map(|(key, waiting)| Some((key, waiting?))));
    }

    #[inline(always)]
    fn add(&mut self, key: (u64, N), half: Half<B, E>) -> Option<Pair<B, E>> {
        let pair = match self.waiting.entry(key) {
            Entry::Vacant(entry) => {
                entry.insert(Waiting::One(half));
                None
            }
            Entry::Occupied(entry) if entry.get().is_other_half_of(&half) => {
                let Waiting::One(other) = entry.remove() else { return None };
                match (half, other) {
                    (Half::Begin(begin_ns, begin), Half::End(end_ns, end))
                    | (Half::End(end_ns, end), Half::Begin(begin_ns, begin)) => {
                        Some(Pair { begin, begin_ns, end, end_ns })
                    }
                    _ => None,
                }
            }
            Entry::Occupied(mut entry) => {
                self.needs_time_order = true;
                let many = entry.get_mut().as_many();
                let pair = many.pair_or_insert(half);
                if many.begins.is_empty() && many.ends.is_empty() {
                    entry.remove();
                }
                pair
            }
        };
        self.halves = if pair.is_some() { self.halves - 1 } else { self.halves + 1 };
        pair
    }
}

impl<B, E> Waiting<B, E> {
    #[inline(always)]
    fn is_other_half_of(&self, half: &Half<B, E>) -> bool {
        let Self::One(other) = self else { return false };
        matches!((half, other),
            (Half::Begin(begin_ns, _), Half::End(end_ns, _))
            | (Half::End(end_ns, _), Half::Begin(begin_ns, _)) if begin_ns <= end_ns)
    }

    #[cold]
    fn as_many(&mut self) -> &mut Many<B, E> {
        if matches!(self, Self::One(_)) {
            let empty = Many { begins: VecDeque::new(), ends: VecDeque::new() };
            let one = std::mem::replace(self, Self::Many(Box::new(empty)));
            one.into_halves().for_each(|half| self.as_many().insert(half));
        }
        match self {
            Self::Many(many) => many,
            Self::One(_) => unreachable!("replaced above"),
        }
    }

    fn into_halves(self) -> impl Iterator<Item = Half<B, E>> {
        let (one, begins, ends) = match self {
            Self::One(half) => (Some(half), VecDeque::new(), VecDeque::new()),
            Self::Many(many) => (None, many.begins, many.ends),
        };
        let begins = begins.into_iter().map(|(time_ns, begin)| Half::Begin(time_ns, begin));
        begins.chain(ends.into_iter().map(|(time_ns, end)| Half::End(time_ns, end))).chain(one)
    }
}

impl<B, E> Many<B, E> {
    /// An end takes the latest begin before it, and a begin the earliest end after it.
    fn pair_or_insert(&mut self, half: Half<B, E>) -> Option<Pair<B, E>> {
        match half {
            Half::Begin(begin_ns, begin) => {
                let first = self.ends.partition_point(|(end_ns, _)| *end_ns < begin_ns);
                match self.ends.remove(first) {
                    Some((end_ns, end)) => return Some(Pair { begin, begin_ns, end, end_ns }),
                    None => self.insert(Half::Begin(begin_ns, begin)),
                }
            }
            Half::End(end_ns, end) => {
                let earlier = self.begins.partition_point(|(begin_ns, _)| *begin_ns <= end_ns);
                match earlier.checked_sub(1).and_then(|last| self.begins.remove(last)) {
                    Some((begin_ns, begin)) => return Some(Pair { begin, begin_ns, end, end_ns }),
                    None => self.insert(Half::End(end_ns, end)),
                }
            }
        }
        None
    }

    fn insert(&mut self, half: Half<B, E>) {
        fn in_order<T>(list: &mut VecDeque<(u64, T)>, time_ns: u64, value: T) {
            list.insert(
                list.partition_point(|(other_ns, _)| *other_ns <= time_ns),
                (time_ns, value),
            );
        }
        match half {
            Half::Begin(time_ns, begin) => in_order(&mut self.begins, time_ns, begin),
            Half::End(time_ns, end) => in_order(&mut self.ends, time_ns, end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Positive times are begins and negative ones ends, all with one id and name.
    fn pairs_of(times: &[i64]) -> (Vec<(u64, u64)>, AsyncPairs<(), ()>) {
        let mut pairs = AsyncPairs::default();
        let paired = times.iter().filter_map(|time| match *time > 0 {
            true => pairs.begin(1, (), time.unsigned_abs(), ()),
            false => pairs.end(1, (), time.unsigned_abs(), ()),
        });
        (paired.map(|pair| (pair.begin_ns, pair.end_ns)).collect(), pairs)
    }

    #[test]
    fn either_half_may_come_first() {
        let (paired, pairs) = pairs_of(&[1, -2, -4, 3]);
        assert_eq!(paired, [(1, 2), (3, 4)]);
        assert!(!pairs.needs_time_order() && pairs.waiting() == 0);
    }

    #[test]
    fn an_id_that_is_used_again_pairs_by_time() {
        assert_eq!(pairs_of(&[1, 3, -2, -4]).0, [(1, 2), (3, 4)]);
        assert_eq!(pairs_of(&[-2, -4, 1, 3]).0, [(1, 2), (3, 4)]);
        let (nested, pairs) = pairs_of(&[1, 2, -3, -4]);
        assert_eq!(nested, [(2, 3), (1, 4)]);
        assert!(pairs.needs_time_order() && !pairs.is_open(1, ()));
    }

    #[test]
    fn an_end_does_not_take_a_later_begin() {
        let (paired, pairs) = pairs_of(&[-1, 2]);
        assert!(paired.is_empty() && pairs.is_open(1, ()));
        let unpaired: Vec<_> = pairs.into_unpaired().collect();
        assert_eq!(unpaired, [(1, Half::Begin(2, ())), (1, Half::End(1, ()))]);
    }

    #[test]
    fn names_keep_spans_with_one_id_apart() {
        let mut pairs = AsyncPairs::<&str, u8>::default();
        pairs.begin(1, "outer", 1, 10);
        pairs.begin(1, "inner", 2, 20);
        assert_eq!(pairs.end(1, "outer", 3, ()).map(|pair| pair.begin), Some(10));
        assert_eq!(pairs.open().collect::<Vec<_>>(), [&20]);
    }

    #[test]
    fn a_limit_keeps_the_oldest_begins_and_the_newest_ends() {
        let mut pairs = AsyncPairs::<(), ()>::default();
        pairs.begin(0, (), 0, ());
        for id in 1..=1000 {
            pairs.limit_to(16);
            pairs.end(id, (), id, ());
        }
        assert!(pairs.waiting() <= 16 && pairs.is_open(0, ()));
        assert!(pairs.begin(999, (), 1, ()).is_some() && pairs.begin(1, (), 1, ()).is_none());
    }
}
