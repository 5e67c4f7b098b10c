//! What a trace holds, in terms that our reader and Perfetto can both give.

use fxtrace_format::Reader;
use fxtrace_format::compression::decompress;
use fxtrace_format::conventions::{
    COUNT_ARGUMENT, DROPPED_EVENTS, OWN_CATEGORY, UNFINISHED_ARGUMENT,
};
use fxtrace_format::record::{EventKind, Record};
use fxtrace_tests::Perfetto;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Judge {
    Reader,
    Perfetto,
}

#[derive(Debug, Default)]
pub struct Shape {
    /// The program's slices, by `name@depth`, with `!` after unfinished ones. Async spans are at depth 0.
    pub slices: BTreeMap<String, i64>,
    /// Tracing's own slices, by name.
    pub notes: BTreeMap<String, i64>,
    /// The sum of the loss notes.
    pub dropped: i64,
    pub processes: i64,
    pub threads: i64,
}

impl Shape {
    pub fn count(&self, key: &str) -> i64 {
        self.slices.get(key).copied().unwrap_or(0)
    }

    pub fn events(&self) -> i64 {
        self.slices.values().sum()
    }

    /// Asserts that the program's slices are exactly these.
    #[track_caller]
    pub fn is(self, expected: &[(&str, i64)]) -> Self {
        assert_eq!(
            self.slices,
            expected.iter().map(|(key, count)| (key.to_string(), *count)).collect()
        );
        self
    }

    /// Asserts that there are no slices but these.
    #[track_caller]
    pub fn has_only(self, allowed: &[&str]) -> Self {
        assert!(self.slices.keys().all(|key| allowed.contains(&key.as_str())), "{self:?}");
        self
    }
}

impl Judge {
    pub fn shape(self, path: impl AsRef<Path>) -> Shape {
        let file = File::open(&path).unwrap();
        match self {
            Self::Reader => read(decompress(file).unwrap().1),
            Self::Perfetto => query(path.as_ref()),
        }
    }
}

pub fn read(input: impl Read) -> Shape {
    let (mut reader, mut shape) = (Reader::new(input), Shape::default());
    let (mut threads, mut async_spans) = (HashMap::<_, (u64, Vec<_>)>::new(), HashMap::new());
    let (mut writers, mut async_ends) = (BTreeSet::new(), BTreeSet::new());
    let mut add = |(is_own, name): (bool, String), suffix: String| match is_own {
        true => *shape.notes.entry(name).or_default() += 1,
        false => *shape.slices.entry(name + &suffix).or_default() += 1,
    };
    while let Some(entry) = reader.next().unwrap() {
        let (Record::Event(event), tables) = (entry.record, entry.tables) else { continue };
        let named =
            (tables.text(event.category) == OWN_CATEGORY, tables.text(event.name).into_owned());
        let thread = tables.thread(event.thread);
        let (last_time, open) = threads.entry(thread).or_default();
        if !named.0 && matches!(event.kind, EventKind::Begin | EventKind::End | EventKind::Instant)
        {
            assert!(
                std::mem::replace(last_time, event.timestamp) <= event.timestamp,
                "time went backwards"
            );
            writers.insert(thread);
        }
        if named.1 == DROPPED_EVENTS {
            shape.dropped +=
                tables.argument(event.arguments, COUNT_ARGUMENT).unwrap().as_u64().unwrap() as i64;
        }
        let is_unfinished = tables.argument(event.arguments, UNFINISHED_ARGUMENT).is_some();
        let mark = if is_unfinished { "!" } else { "" };
        match event.kind {
            EventKind::Begin => open.push(named),
            EventKind::End => {
                add(open.pop().expect("an end without a begin"), format!("@{}{mark}", open.len()))
            }
            EventKind::Instant => add(named, format!("@{}", open.len())),
            EventKind::AsyncBegin => _ = async_spans.insert(event.detail, named),
            EventKind::AsyncEnd if !is_unfinished => _ = async_ends.insert(event.detail),
            _ => {}
        }
    }
    for (_, open) in threads.into_values() {
        open.into_iter().enumerate().for_each(|(depth, named)| add(named, format!("@{depth}!")));
    }
    async_spans.into_iter().for_each(|(id, named)| {
        add(named, if async_ends.contains(&id) { "@0" } else { "@0!" }.into())
    });
    let processes = writers.iter().map(|thread| thread.pid).collect::<BTreeSet<_>>().len() as i64;
    Shape { processes, threads: writers.len() as i64, ..shape }
}

fn query(path: &Path) -> Shape {
    let of_program = "from slice join thread_track on track_id = thread_track.id join thread using (utid) where category != 'fxtrace'";
    let [slices, notes, totals] = Perfetto::new(path).rows([
        "select name || '@' || depth || iif(dur < 0 or extract_arg(arg_set_id, 'fxtrace.unfinished'), '!', '') as key, count(*) from slice where category != 'fxtrace' group by 1",
        "select name, count(*) from slice where category = 'fxtrace' group by 1",
        &format!(
            "select (select coalesce(sum(extract_arg(arg_set_id, 'count')), 0) from slice where name = '{DROPPED_EVENTS}') as dropped,
                count(distinct upid), count(distinct utid) {of_program}"
        ),
    ]);
    let counts = |rows: Vec<String>| {
        let unquote = |key: &str| key.trim_matches('"').replace("\"\"", "\"");
        rows.iter()
            .map(|row| row.rsplit_once(',').unwrap())
            .map(|(key, count)| (unquote(key), count.parse().unwrap()))
            .collect()
    };
    let totals: Vec<i64> = totals[0].split(',').map(|number| number.parse().unwrap()).collect();
    Shape {
        slices: counts(slices),
        notes: counts(notes),
        dropped: totals[0],
        processes: totals[1],
        threads: totals[2],
    }
}
